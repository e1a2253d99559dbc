#include "transfers.h"

#include <atomic>
#include <cstdint>
#include <future>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "calls.h"
#include "ranks.h"

namespace tpucheck {
namespace {

// These layouts are those of XLA's pjrt_c_api_cross_host_transfers_extension.h, and of a newer
// pjrt_c_api.h than the CPU plugin's.
constexpr int kEntriesBeforeEvents = 8;

struct EventArgs {
  size_t struct_size;
  void* extensions;
  std::promise<void>* event;
};

struct NewerEntries {
  void* others[kEntriesBeforeEvents];
  PJRT_Error* (*create_event)(EventArgs*);
  PJRT_Error* (*set_event)(EventArgs*);
};

struct ReceiveArgs {
  size_t struct_size;
  void* extensions;
  PJRT_Client* client;
  size_t count;
  size_t* ranks;
  const int64_t** dimensions;
  PJRT_Buffer_Type* element_types;
  PJRT_Buffer_MemoryLayout** layouts;
  PJRT_Device* device;
  void* listener;
  void (*announce)(PJRT_Error*, const char** addresses, size_t* sizes, size_t count, void* listener,
                   void* cancel, void* canceller);
  PJRT_Buffer** buffers;
  size_t buffer_count;
};

struct SendArgs {
  size_t struct_size;
  void* extensions;
  PJRT_Buffer* buffer;
  // Set once the address is there, which is then ours to free.
  std::promise<void>* event;
  char** address;
  size_t* address_size;
  void* listener;
  void (*on_done)(PJRT_Error*, bool were_enqueued, void* listener);
  void (*free_address)(char**, size_t*);
};

struct Extension {
  PJRT_Extension_Base base;
  PJRT_Error* (*receive)(ReceiveArgs*);
  void (*send)(SendArgs*);
  void* unused_by_torchtpu[2];
};

const PJRT_Api* plugin_api = nullptr;

template <typename Work>
void InBackground(Work work) {
  std::thread([work = std::move(work)]() mutable {
    try {
      work();
    } catch (const std::exception& cause) {
      GiveUp(cause);
    }
  }).detach();
}

std::string FieldsOf(const std::string& address, size_t bytes) {
  return R"("address":")" + address + R"(","bytes":)" + std::to_string(bytes);
}

// A buffer that is filled when something is sent to the address.
PJRT_Buffer* Expect(const ReceiveArgs& args, size_t index, const std::string& address) {
  PJRT_ShapeSpec shape{sizeof(shape), nullptr, args.dimensions[index], args.ranks[index],
                       args.element_types[index]};
  PJRT_Memory* memory =
      Call(plugin_api->PJRT_Device_DefaultMemory, {0, nullptr, args.device}).memory;
  auto* filler = Call(plugin_api->PJRT_Client_CreateBuffersForAsyncHostToDevice,
                      {0, nullptr, args.client, &shape, 1, nullptr, 0, memory})
                     .transfer_manager;
  PJRT_Buffer* buffer =
      Call(plugin_api->PJRT_AsyncHostToDeviceTransferManager_RetrieveBuffer, {0, nullptr, filler})
          .buffer_out;
  const size_t bytes =
      Call(plugin_api->PJRT_AsyncHostToDeviceTransferManager_BufferSize, {0, nullptr, filler})
          .buffer_size;
  InBackground([=] {
    std::vector<char> values(bytes);
    Connection hub(kHub);
    Parcel::Read(AskHub(hub, "receive", FieldsOf(address, bytes)), 0, 1, values.data(), bytes);
    const auto filling = Call(plugin_api->PJRT_AsyncHostToDeviceTransferManager_TransferData,
                              {0, nullptr, filler, 0, values.data(), 0, int64_t(bytes), true});
    Await(plugin_api, filling.done_with_h2d_transfer);
    Call(plugin_api->PJRT_AsyncHostToDeviceTransferManager_Destroy, {0, nullptr, filler});
  });
  return buffer;
}

PJRT_Error* Receive(ReceiveArgs* args) {
  static std::atomic<int> expected{0};
  std::vector<std::string> addresses(args->count);
  std::vector<const char*> texts;
  std::vector<size_t> sizes;
  try {
    for (size_t i = 0; i < args->count; i++) {
      addresses[i] = std::to_string(Rank()) + ":" + std::to_string(expected++);
      args->buffers[i] = Expect(*args, i, addresses[i]);
      texts.push_back(addresses[i].data());
      sizes.push_back(addresses[i].size());
    }
  } catch (const std::exception& cause) {
    return RewriterError(cause);
  }
  args->buffer_count = args->count;
  args->announce(nullptr, texts.data(), sizes.data(), args->count, args->listener, nullptr,
                 nullptr);
  return nullptr;
}

void Send(SendArgs* given) try {
  const SendArgs args = *given;
  std::vector<char> values(
      Call(plugin_api->PJRT_Buffer_OnDeviceSizeInBytes, {0, nullptr, args.buffer})
          .on_device_size_in_bytes);
  // Begun here, since the caller may free the buffer as soon as we return.
  PJRT_Event* copied = Call(plugin_api->PJRT_Buffer_ToHostBuffer,
                            {0, nullptr, args.buffer, nullptr, values.data(), values.size()})
                           .event;
  InBackground([args, copied, values = std::move(values), known = args.event->get_future()] {
    known.wait();
    const std::string address(*args.address, *args.address_size);
    args.free_address(args.address, args.address_size);
    if (!values.empty()) Await(plugin_api, copied);
    const Parcel parcel(values.data(), values.size());
    Connection hub(kHub);
    AskHub(hub, "send", parcel.Field() + "," + FieldsOf(address, values.size()));
    args.on_done(nullptr, true, args.listener);
  });
} catch (const std::exception& cause) {
  GiveUp(cause);
}

PJRT_Error* CreateEvent(EventArgs* args) {
  args->event = new std::promise<void>;
  return nullptr;
}

PJRT_Error* SetEvent(EventArgs* args) {
  std::unique_ptr<std::promise<void>>(args->event)->set_value();
  return nullptr;
}

}  // namespace

void InstallTransfersExtension(const PJRT_Api* plugin, PJRT_Api* bridge) {
  plugin_api = plugin;
  auto* newer = reinterpret_cast<NewerEntries*>(bridge + 1);
  newer->create_event = CreateEvent;
  newer->set_event = SetEvent;
  auto* extension = new Extension{
      {sizeof(Extension), PJRT_Extension_Type_CrossHostTransfers, bridge->extension_start},
      Receive,
      Send};
  bridge->extension_start = &extension->base;
}

}  // namespace tpucheck
