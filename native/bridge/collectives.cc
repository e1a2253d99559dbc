#include "collectives.h"

#include <cstdint>
#include <cstring>
#include <mutex>
#include <set>
#include <sstream>
#include <string>
#include <string_view>

#include "calls.h"
#include "ranks.h"

namespace tpucheck {
namespace {

// From XLA's pjrt_c_api_ffi_extension.h, which the CPU plugin's wheel does not ship.
struct RegisterArgs {
  size_t struct_size;
  const char* target;
  size_t target_size;
  // Zero, for a handler that takes plain pointers.
  int api_version;
  void* handler;
  const char* platform;
  size_t platform_size;
  int traits;
};

struct FfiExtension {
  PJRT_Extension_Base base;
  void* other_entries[2];
  PJRT_Error* (*register_handler)(RegisterArgs*);
};

const PJRT_Api* plugin_api = nullptr;
PJRT_LoadedExecutable_Execute* next_execute = nullptr;
std::mutex mutex;
// Never destroyed: TorchTPU's threads may still work while the process exits.
auto* with_collectives = new std::set<PJRT_LoadedExecutable*>;

// Gives each rank of a group a part of what every one of them offers, or the whole of it.
// `note` is the size of the offer, that of a part, and then fields for the hub.
void Exchange(void* result, const void** operands, const char* note, size_t note_size, void*) {
  try {
    std::istringstream given(std::string(note, note_size));
    size_t offered = 0, part = 0, place = 0;
    std::string fields;
    std::getline(given >> offered >> part, fields);
    const Parcel own(operands[0], offered);
    // The hub keeps every parcel until all of the group have closed their connections.
    Connection hub(kHub);
    std::istringstream answer(AskHub(hub, "collective", own.Field() + "," + fields));
    answer >> place;
    char* next = static_cast<char*>(result);
    for (std::string path; answer >> path; next += part) {
      Parcel::Read(path, part < offered ? place * part : 0, next, part);
    }
  } catch (const std::exception& cause) {
    GiveUp(cause);
  }
}

void OwnRank(void* result, const void**, const char*, size_t, void*) {
  *static_cast<int32_t*>(result) = Rank();
}

// A TPU runs its programs in order, and the plugin only once their inputs are there.
PJRT_Error* Execute(PJRT_LoadedExecutable_Execute_Args* args) {
  std::unique_lock lock(mutex);
  const bool has_any = with_collectives->count(args->executable) > 0;
  lock.unlock();
  if (!has_any) return next_execute(args);

  static std::mutex one_at_a_time;
  const std::lock_guard turn(one_at_a_time);
  if (PJRT_Error* error = next_execute(args)) return error;
  if (args->device_complete_events == nullptr) return nullptr;
  PJRT_Event_Await_Args done{sizeof(done), nullptr, args->device_complete_events[0]};
  // The caller has the same event, and will hear of an error through it.
  Discard(plugin_api->PJRT_Event_Await(&done));
  return nullptr;
}

}  // namespace

void InstallCollectiveEntries(const PJRT_Api* plugin, PJRT_Api* bridge) {
  plugin_api = plugin;
  next_execute = bridge->PJRT_LoadedExecutable_Execute;
  bridge->PJRT_LoadedExecutable_Execute = Execute;
}

void RegisterCollectives() {
  const PJRT_Extension_Base* found = plugin_api->extension_start;
  while (found != nullptr && found->type != PJRT_Extension_Type_FFI) found = found->next;
  if (found == nullptr) throw std::runtime_error("the CPU plugin takes no custom calls");
  const auto add = [found](std::string_view target, decltype(&Exchange) handler) {
    constexpr std::string_view kPlatform = "Host";
    Call(reinterpret_cast<const FfiExtension*>(found)->register_handler,
         {0, target.data(), target.size(), 0, reinterpret_cast<void*>(handler), kPlatform.data(),
          kPlatform.size()});
  };
  add("tpucheck_exchange", Exchange);
  add("tpucheck_rank", OwnRank);
}

void NoteCollectives(PJRT_LoadedExecutable* executable, bool has_any) {
  const std::lock_guard lock(mutex);
  with_collectives->erase(executable);
  if (has_any) with_collectives->insert(executable);
}

}  // namespace tpucheck
