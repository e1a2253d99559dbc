#include "topology.h"

#include <algorithm>
#include <cstdint>
#include <iterator>

#include "errors.h"

namespace tpucheck {
namespace {

// From XLA's pjrt_c_api_tpu_topology_extension.h, which the CPU plugin's wheel does not ship.
constexpr int kTpuTopology = 16, kChipCountEntry = 10, kEntries = 64;

struct CountArgs {
  size_t struct_size;
  const void* topology;
  int32_t count;
};

struct Extension {
  PJRT_Extension_Base base;
  PJRT_Error* (*entries[kEntries])(CountArgs*);
};

PJRT_Error* OneChip(CountArgs* args) {
  args->count = 1;
  return nullptr;
}

PJRT_Error* Unanswered(CountArgs*) {
  return OwnError("This question about a TPU's topology is not supported by the PJRT C API.");
}

}  // namespace

void InstallTopologyExtension(PJRT_Api* bridge) {
  auto* extension = new Extension{
      {sizeof(Extension), static_cast<PJRT_Extension_Type>(kTpuTopology), bridge->extension_start},
      {}};
  std::fill(std::begin(extension->entries), std::end(extension->entries), Unanswered);
  extension->entries[kChipCountEntry] = OneChip;
  bridge->extension_start = &extension->base;
}

}  // namespace tpucheck
