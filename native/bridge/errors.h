#pragma once

#include <exception>
#include <string>

#include "pjrt_c_api.h"

namespace tpucheck {

// PJRT errors are opaque and belong to the plugin that made them, so the bridge
// keeps a register of its own and forwards the rest.
void InstallErrorEntries(const PJRT_Api* plugin, PJRT_Api* bridge);

// For an exchange with the rewriter that failed. The journal is told why.
PJRT_Error* RewriterError(const std::exception& cause);

PJRT_Error* OwnError(const std::string& message);

std::string MessageOf(PJRT_Error* error);

// Frees an error that the bridge has handled. Returns whether there was one.
bool Discard(PJRT_Error* error);

}  // namespace tpucheck
