#pragma once

#include "pjrt_c_api.h"

namespace tpucheck {

// Gives `pin_memory`, which DDP and data loaders use, plain memory of the host.
void InstallPinnedMemoryExtension(PJRT_Api* bridge);

}  // namespace tpucheck
