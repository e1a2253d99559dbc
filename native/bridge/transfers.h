#pragma once

#include "pjrt_c_api.h"

namespace tpucheck {

// PjRT's transfers between hosts, on which TorchTPU builds `send` and `recv`.
// The bridge's table must have room for entries that the plugin is too old to have.
void InstallTransfersExtension(const PJRT_Api* plugin, PJRT_Api* bridge);

}  // namespace tpucheck
