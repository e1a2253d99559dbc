#include "collectives.h"

#include <cstdint>
#include <mutex>
#include <set>
#include <sstream>
#include <string>
#include <string_view>

#include "calls.h"
#include "custom_calls.h"
#include "ranks.h"

namespace tpucheck {
namespace {

const PJRT_Api* plugin_api = nullptr;
PJRT_LoadedExecutable_Execute* next_execute = nullptr;
std::mutex mutex;
// Never destroyed: TorchTPU's threads may still work while the process exits.
auto* with_collectives = new std::set<PJRT_LoadedExecutable*>;

// Gives each rank of a group a part of what every one of them offers, or the whole of it.
// `note` is the size of the offer, its parts, the room for each row, and then fields for the hub.
void Exchange(void* result, const void* offer, std::string_view note) {
  try {
    std::istringstream given{std::string(note)};
    size_t offered = 0, parts = 1, room = 0, place = 0;
    std::string fields;
    std::getline(given >> offered >> parts >> room, fields);
    const Parcel own(offer, offered);
    // The hub keeps every parcel until all of the group have closed their connections.
    Connection hub(kHub);
    std::istringstream answer(AskHub(hub, "collective", own.Field() + "," + fields));
    answer >> place;
    char* next = static_cast<char*>(result);
    for (std::string path; answer >> path; next += room) {
      Parcel::Read(path, place % parts, parts, next, room);
    }
  } catch (const std::exception& cause) {
    GiveUp(cause);
  }
}

void OwnRank(void* result, const void*, std::string_view) {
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
  PJRT_Event* own = nullptr;
  PJRT_Event** const asked = args->device_complete_events;
  PJRT_Event** const events = args->device_complete_events = asked != nullptr ? asked : &own;
  PJRT_Error* error = next_execute(args);
  args->device_complete_events = asked;
  if (error != nullptr) return error;
  // The caller hears of an error through the results.
  PJRT_Event_Await_Args done{sizeof(done), nullptr, events[0]};
  Discard(plugin_api->PJRT_Event_Await(&done));
  PJRT_Event_Destroy_Args destroy{sizeof(destroy), nullptr, own};
  if (own != nullptr) Discard(plugin_api->PJRT_Event_Destroy(&destroy));
  return nullptr;
}

}  // namespace

void InstallCollectiveEntries(const PJRT_Api* plugin, PJRT_Api* bridge) {
  plugin_api = plugin;
  next_execute = bridge->PJRT_LoadedExecutable_Execute;
  bridge->PJRT_LoadedExecutable_Execute = Execute;
}

void RegisterCollectives() {
  RegisterCustomCall<Exchange>(plugin_api, "tpucheck_exchange");
  RegisterCustomCall<OwnRank>(plugin_api, "tpucheck_rank");
}

void NoteCollectives(PJRT_LoadedExecutable* executable, bool has_any) {
  const std::lock_guard lock(mutex);
  with_collectives->erase(executable);
  if (has_any) with_collectives->insert(executable);
}

}  // namespace tpucheck
