#pragma once

#include <string>

#include "pjrt_c_api.h"

namespace tpucheck {

// PJRT errors are opaque and belong to the plugin that made them, so the bridge
// keeps a register of its own and forwards the rest.
void InstallErrorEntries(const PJRT_Api* plugin, PJRT_Api* bridge);

// The message starts with a marker, by which the runner tells our faults from
// TorchTPU's.
PJRT_Error* BridgeError(const std::string& message);

// Frees an error that the bridge has handled. Returns whether there was one.
bool Discard(PJRT_Error* error);

}  // namespace tpucheck
