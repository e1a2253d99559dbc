#include "buffers.h"

#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "errors.h"

namespace tpucheck {
namespace {

const PJRT_Api* plugin_api = nullptr;
thread_local bool in_callback = false;

class Freer {
 public:
  Freer() {
    std::thread([this] {
      for (;;) {
        for (PJRT_Buffer* buffer : Take()) {
          PJRT_Buffer_Destroy_Args args{sizeof(args), nullptr, buffer};
          Discard(plugin_api->PJRT_Buffer_Destroy(&args));
        }
      }
    }).detach();
  }

  void Add(PJRT_Buffer* buffer) {
    const std::lock_guard lock(mutex_);
    buffers_.push_back(buffer);
    added_.notify_one();
  }

 private:
  std::vector<PJRT_Buffer*> Take() {
    std::unique_lock lock(mutex_);
    added_.wait(lock, [this] { return !buffers_.empty(); });
    return std::exchange(buffers_, {});
  }

  std::mutex mutex_;
  std::condition_variable added_;
  std::vector<PJRT_Buffer*> buffers_;
};

PJRT_Error* Destroy(PJRT_Buffer_Destroy_Args* args) {
  if (!in_callback) return plugin_api->PJRT_Buffer_Destroy(args);
  // Never destroyed, since its thread never ends.
  static auto* freer = new Freer;
  freer->Add(args->buffer);
  return nullptr;
}

PJRT_Error* OnReady(PJRT_Event_OnReady_Args* given) {
  PJRT_Event_OnReady_Args args = *given;
  args.user_arg = new PJRT_Event_OnReady_Args(*given);
  args.callback = [](PJRT_Error* error, void* kept) {
    const std::unique_ptr<PJRT_Event_OnReady_Args> own(static_cast<PJRT_Event_OnReady_Args*>(kept));
    const bool before = std::exchange(in_callback, true);
    own->callback(error, own->user_arg);
    in_callback = before;
  };
  return plugin_api->PJRT_Event_OnReady(&args);
}

}  // namespace

void InstallBufferEntries(const PJRT_Api* plugin, PJRT_Api* bridge) {
  plugin_api = plugin;
  bridge->PJRT_Buffer_Destroy = Destroy;
  bridge->PJRT_Event_OnReady = OnReady;
}

}  // namespace tpucheck
