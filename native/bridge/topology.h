#pragma once

#include "pjrt_c_api.h"

namespace tpucheck {

// TorchTPU asks how many chips there are before it lowers a Pallas kernel. The answer is one.
void InstallTopologyExtension(PJRT_Api* bridge);

}  // namespace tpucheck
