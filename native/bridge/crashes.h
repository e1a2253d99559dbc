#pragma once

namespace tpucheck {

// Says on standard error when a fatal signal comes from inside the library that holds `address`,
// so that a crash of the CPU plugin is not charged to TorchTPU.
void ReportCrashesInLibraryOf(const void* address);

}  // namespace tpucheck
