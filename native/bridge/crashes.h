#pragma once

namespace tpucheck {

// Tells the journal when a fatal signal comes from another process, or from inside the library that
// holds `address`, so that neither is charged to TorchTPU.
void ReportCrashesInLibraryOf(const void* address);

}  // namespace tpucheck
