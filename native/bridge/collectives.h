#pragma once

#include "pjrt_c_api.h"

namespace tpucheck {

// The calls that runners/tpucheck_rewriter/collectives.py puts in the place of each collective.
// Must be installed after every other entry that replaces an execution.
void InstallCollectiveEntries(const PJRT_Api* plugin, PJRT_Api* bridge);
void RegisterCollectives();

void NoteCollectives(PJRT_LoadedExecutable* executable, bool has_any);

}  // namespace tpucheck
