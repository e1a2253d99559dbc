#pragma once

#include <string_view>

#include "pjrt_c_api.h"

namespace tpucheck {

// A TPU takes a buffer of any size within an argument's bounds. The CPU plugin takes only one that
// is as long as the bounds and ends with the real sizes, so each shorter one is copied into such.
void InstallBoundsEntries(const PJRT_Api* plugin, PJRT_Api* bridge);

// `bounds` is the rewriter's: for each argument the most values that it holds, or zero.
void NoteBounds(PJRT_Client* client, PJRT_LoadedExecutable* executable, std::string_view bounds);

}  // namespace tpucheck
