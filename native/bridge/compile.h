#pragma once

#include "pjrt_c_api.h"

namespace tpucheck {

// Sends every program through the rewriter before the CPU plugin compiles it.
void InstallCompileEntries(const PJRT_Api* plugin, PJRT_Api* bridge);

}  // namespace tpucheck
