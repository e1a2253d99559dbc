#include "ranks.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <string_view>
#include <system_error>
#include <vector>

#include "calls.h"
#include "collectives.h"
#include "journal.h"

namespace tpucheck {
namespace {

const PJRT_Api* plugin_api = nullptr;
int rank = 0;
// By the id that they show. Every rank computes on the plugin's first device, so that all can use
// the same compiled programs. Empty in a process that is alone, and never destroyed.
auto* devices = new std::vector<PJRT_Device*>;

int Swapped(int id) { return id == 0 ? rank : id == rank ? 0 : id; }

int NumberIn(const char* variable) {
  const char* text = std::getenv(variable);
  return text == nullptr ? 0 : std::atoi(text);
}

PJRT_Error* ClientCreate(PJRT_Client_Create_Args* args) {
  // The plugin is loaded before the fork that makes a rank, so this is the first chance to ask.
  if (std::getenv(kHub.variable) == nullptr) return plugin_api->PJRT_Client_Create(args);
  rank = NumberIn("TPUCHECK_RANK");
  static constexpr std::string_view kOption = "cpu_device_count";
  PJRT_NamedValue count{PJRT_NamedValue_STRUCT_SIZE, nullptr, kOption.data(), kOption.size(),
                        PJRT_NamedValue_kInt64};
  count.int64_value = NumberIn("TPUCHECK_RANKS");
  count.value_size = 1;
  try {
    args->client = Call(plugin_api->PJRT_Client_Create, {0, nullptr, &count, 1}).client;
    const auto all = Call(plugin_api->PJRT_Client_Devices, {0, nullptr, args->client});
    for (size_t id = 0; id < all.num_devices; id++) devices->push_back(all.devices[Swapped(id)]);
    RegisterCollectives();
    return nullptr;
  } catch (const std::exception& cause) {
    return RewriterError(cause);
  }
}

PJRT_Error* Devices(PJRT_Client_Devices_Args* args) {
  if (devices->empty()) return plugin_api->PJRT_Client_Devices(args);
  args->devices = devices->data();
  args->num_devices = devices->size();
  return nullptr;
}

PJRT_Error* AddressableDevices(PJRT_Client_AddressableDevices_Args* args) {
  PJRT_Error* error = plugin_api->PJRT_Client_AddressableDevices(args);
  if (!devices->empty()) args->num_addressable_devices = 1;
  return error;
}

PJRT_Error* IsAddressable(PJRT_Device_IsAddressable_Args* args) {
  args->is_addressable = devices->empty() || args->device == (*devices)[rank];
  return nullptr;
}

PJRT_Error* DeviceId(PJRT_DeviceDescription_Id_Args* args) {
  PJRT_Error* error = plugin_api->PJRT_DeviceDescription_Id(args);
  args->id = Swapped(args->id);
  return error;
}

PJRT_Error* LookupDevice(PJRT_Client_LookupDevice_Args* args) {
  args->id = Swapped(args->id);
  PJRT_Error* error = plugin_api->PJRT_Client_LookupDevice(args);
  args->id = Swapped(args->id);
  return error;
}

// Repeats a read or a write until all is done.
template <typename Step>
void InFull(size_t size, Step step) {
  for (size_t done = 0; done < size;) {
    const ssize_t more = TEMP_FAILURE_RETRY(step(done));
    if (more <= 0) throw std::system_error(errno, std::generic_category(), "passing values on");
    done += more;
  }
}

}  // namespace

void InstallRankEntries(const PJRT_Api* plugin, PJRT_Api* bridge) {
  plugin_api = plugin;
  bridge->PJRT_Client_Create = ClientCreate;
  bridge->PJRT_Client_Devices = Devices;
  bridge->PJRT_Client_AddressableDevices = AddressableDevices;
  bridge->PJRT_Client_LookupDevice = LookupDevice;
  bridge->PJRT_Device_IsAddressable = IsAddressable;
  bridge->PJRT_DeviceDescription_Id = DeviceId;
}

int Rank() { return rank; }

std::string AskHub(Connection& hub, const std::string& type, const std::string& fields) {
  hub.Send(Tag::kToHub,
           R"({"type":")" + type + R"(","rank":)" + std::to_string(rank) + "," + fields + "}");
  return hub.Receive().payload;
}

Parcel::Parcel(const void* data, size_t size) : file_(memfd_create("parcel", MFD_CLOEXEC)) {
  const char* bytes = static_cast<const char*>(data);
  InFull(size, [&](size_t done) { return write(file_, bytes + done, size - done); });
}

Parcel::~Parcel() { close(file_); }

std::string Parcel::Field() const {
  return R"("parcel":"/proc/)" + std::to_string(getpid()) + "/fd/" + std::to_string(file_) + '"';
}

void Parcel::Read(const std::string& path, size_t part, size_t parts, void* data, size_t room) {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  const size_t each = lseek(file, 0, SEEK_END) / parts;
  const size_t offset = part * each, size = std::min(each, room);
  char* bytes = static_cast<char*>(data);
  InFull(size, [&](size_t done) { return pread(file, bytes + done, size - done, offset + done); });
  close(file);
}

void GiveUp(const std::exception& cause) {
  Note("rewriter-broke", cause.what());
  _exit(1);
}

}  // namespace tpucheck
