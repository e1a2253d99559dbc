#include "pinned.h"

#include <cstdlib>

#include "errors.h"

namespace tpucheck {
namespace {

// From XLA's host_memory_allocator_extension.h, which the CPU plugin's wheel does not ship.
constexpr int kHostMemoryAllocator = 23;
// PyTorch's own, for memory of the host.
constexpr size_t kAlignment = 64;

struct AllocateArgs {
  size_t struct_size;
  void* extensions;
  PJRT_Client* client;
  size_t size;
  int numa_node;
  void* memory;
  void (*free)(void* memory, void* unused);
};

struct Extension {
  PJRT_Extension_Base base;
  PJRT_Error* (*allocate)(AllocateArgs*);
};

PJRT_Error* Allocate(AllocateArgs* args) {
  args->free = [](void* memory, void*) { std::free(memory); };
  const bool failed = posix_memalign(&args->memory, kAlignment, args->size) != 0;
  return failed ? OwnError("Cannot allocate memory") : nullptr;
}

}  // namespace

void InstallPinnedMemoryExtension(PJRT_Api* bridge) {
  const auto type = static_cast<PJRT_Extension_Type>(kHostMemoryAllocator);
  auto* extension = new Extension{{sizeof(Extension), type, bridge->extension_start}, Allocate};
  bridge->extension_start = &extension->base;
}

}  // namespace tpucheck
