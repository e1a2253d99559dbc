#include "bounds.h"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <map>
#include <mutex>
#include <stdexcept>
#include <string>
#include <vector>

#include "calls.h"
#include "errors.h"
#include "journal.h"

namespace tpucheck {
namespace {

const PJRT_Api* plugin_api = nullptr;
std::mutex mutex;
// Never destroyed: TorchTPU's threads may still free executables while the process exits.
auto* bounds_of = new std::map<PJRT_LoadedExecutable*, std::vector<int64_t>>;

bool IsBounded(PJRT_Buffer* buffer) {
  const auto dynamic = Call(plugin_api->PJRT_Buffer_DynamicDimensionIndices, {0, nullptr, buffer});
  return dynamic.num_dynamic_dims > 0;
}

// Null for a buffer that needs no copy: the result of another bounded program, or an empty one.
PJRT_Buffer* Padded(PJRT_Client* client, PJRT_Buffer* buffer, int64_t bound) {
  const auto shape = Call(plugin_api->PJRT_Buffer_Dimensions, {0, nullptr, buffer});
  const size_t bytes = Call(plugin_api->PJRT_Buffer_OnDeviceSizeInBytes, {0, nullptr, buffer})
                           .on_device_size_in_bytes;
  const std::vector<int32_t> sizes(shape.dims, shape.dims + shape.num_dims);
  int64_t count = 1;
  for (const int32_t size : sizes) count *= size;
  if (IsBounded(buffer) || count == 0 || count > bound) return nullptr;

  const size_t data_bytes = bytes / count * bound;
  // The padding reads as NaN, so that a program which uses it shows.
  std::vector<char> host(data_bytes + sizes.size() * sizeof(int32_t), '\xff');
  Await(plugin_api, Call(plugin_api->PJRT_Buffer_ToHostBuffer,
                         {0, nullptr, buffer, nullptr, host.data(), bytes})
                        .event);
  std::memcpy(host.data() + data_bytes, sizes.data(), sizes.size() * sizeof(int32_t));

  const int64_t length = host.size();
  PJRT_Client_BufferFromHostBuffer_Args upload{
      0, nullptr, client, host.data(), PJRT_Buffer_Type_U8, &length, 1};
  upload.host_buffer_semantics = PJRT_HostBufferSemantics_kImmutableOnlyDuringCall;
  upload.device = Call(plugin_api->PJRT_Buffer_Device, {0, nullptr, buffer}).device;
  upload = Call(plugin_api->PJRT_Client_BufferFromHostBuffer, upload);
  Await(plugin_api, upload.done_with_host_buffer);
  return upload.buffer;
}

PJRT_Client* the_client = nullptr;

PJRT_Error* Execute(PJRT_LoadedExecutable_Execute_Args* args) {
  std::unique_lock lock(mutex);
  const auto found = bounds_of->find(args->executable);
  const std::vector<int64_t> bounds =
      found == bounds_of->end() ? std::vector<int64_t>() : found->second;
  lock.unlock();

  const auto given = args->argument_lists;
  std::vector<PJRT_Buffer*> arguments(given[0], given[0] + args->num_args), copies;
  PJRT_Error* error = nullptr;
  try {
    if (!bounds.empty() || std::any_of(arguments.begin(), arguments.end(), IsBounded)) {
      Note("bounded");
    }
    if (bounds.empty()) return plugin_api->PJRT_LoadedExecutable_Execute(args);
    for (size_t i = 0; i < arguments.size(); i++) {
      PJRT_Buffer* copy = bounds.at(i) ? Padded(the_client, arguments[i], bounds[i]) : nullptr;
      if (copy != nullptr) copies.push_back(arguments[i] = copy);
    }
    PJRT_Buffer* const* list = arguments.data();
    args->argument_lists = &list;
    error = plugin_api->PJRT_LoadedExecutable_Execute(args);
    args->argument_lists = given;
    for (PJRT_Buffer* copy : copies) Call(plugin_api->PJRT_Buffer_Destroy, {0, nullptr, copy});
  } catch (const std::exception& cause) {
    return RewriterError(cause);
  }
  return error;
}

PJRT_Error* Destroy(PJRT_LoadedExecutable_Destroy_Args* args) {
  NoteBounds(nullptr, args->executable, {});
  return plugin_api->PJRT_LoadedExecutable_Destroy(args);
}

}  // namespace

void NoteBounds(PJRT_Client* client, PJRT_LoadedExecutable* executable, std::string_view bounds) {
  const std::lock_guard lock(mutex);
  bounds_of->erase(executable);
  if (bounds.empty()) return;
  the_client = client;
  std::vector<int64_t>& counts = (*bounds_of)[executable];
  counts.resize(bounds.size() / sizeof(int64_t));
  std::memcpy(counts.data(), bounds.data(), bounds.size());
}

void InstallBoundsEntries(const PJRT_Api* plugin, PJRT_Api* bridge) {
  plugin_api = plugin;
  bridge->PJRT_LoadedExecutable_Execute = Execute;
  bridge->PJRT_LoadedExecutable_Destroy = Destroy;
}

}  // namespace tpucheck
