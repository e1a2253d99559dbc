#pragma once

#include "pjrt_c_api.h"

namespace tpucheck {

// TorchTPU frees buffers from the callbacks of events, on the plugin's own threads. To free one
// that was donated, the plugin waits for the program that took it, which may need that very thread.
// So those buffers are freed on a thread of ours.
void InstallBufferEntries(const PJRT_Api* plugin, PJRT_Api* bridge);

}  // namespace tpucheck
