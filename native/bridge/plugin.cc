// A PjRT plugin that is OpenXLA's CPU plugin with a few entries replaced, so
// that the unmodified TorchTPU runtime can load it in place of libtpu.

#include <dlfcn.h>

#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <stdexcept>
#include <string_view>
#include <vector>

#include "bounds.h"
#include "buffers.h"
#include "collectives.h"
#include "compile.h"
#include "connection.h"
#include "crashes.h"
#include "errors.h"
#include "journal.h"
#include "pinned.h"
#include "pjrt_c_api.h"
#include "ranks.h"
#include "topology.h"
#include "transfers.h"

namespace tpucheck {
namespace {

const PJRT_Api* plugin_api = nullptr;

// torch.compile asks where outputs live, and the CPU plugin has no answer.
PJRT_Error* OutputMemoryKinds(PJRT_Executable_OutputMemoryKinds_Args* args) {
  PJRT_Executable_NumOutputs_Args count{PJRT_Executable_NumOutputs_Args_STRUCT_SIZE, nullptr,
                                        args->executable, 0};
  if (PJRT_Error* error = plugin_api->PJRT_Executable_NumOutputs(&count)) return error;

  // The arrays must outlive the executable, so each length is made once and
  // kept.
  struct Kinds {
    std::vector<const char*> names;
    std::vector<size_t> sizes;
  };
  static constexpr std::string_view kDevice = "device";
  static std::mutex mutex;
  static auto* by_length = new std::map<size_t, Kinds>;
  std::lock_guard lock(mutex);
  Kinds& kinds = (*by_length)[count.num_outputs];
  kinds.names.resize(count.num_outputs, kDevice.data());
  kinds.sizes.resize(count.num_outputs, kDevice.size());
  args->num_outputs = count.num_outputs;
  args->memory_kinds = kinds.names.data();
  args->memory_kind_sizes = kinds.sizes.data();
  return nullptr;
}

std::vector<int64_t> RewriterVersion() {
  const RewriterWait wait;
  Connection rewriter(kRewriter);
  rewriter.Send(Tag::kAskVersion, {});
  const Frame reply = rewriter.Receive();
  std::vector<int64_t> version(reply.payload.size() / sizeof(int64_t));
  std::memcpy(version.data(), reply.payload.data(), version.size() * sizeof(int64_t));
  return version;
}

std::vector<PJRT_NamedValue>* WithRewriterVersion(const PJRT_Plugin_Attributes_Args& plugin) {
  const auto* version = new std::vector<int64_t>(RewriterVersion());
  auto* attributes = new std::vector<PJRT_NamedValue>(plugin.attributes,
                                                      plugin.attributes + plugin.num_attributes);
  for (PJRT_NamedValue& attribute : *attributes) {
    if (std::string_view(attribute.name, attribute.name_size) == "stablehlo_current_version") {
      attribute.int64_array_value = version->data();
      attribute.value_size = version->size();
    }
  }
  return attributes;
}

// TorchTPU serialises at the version that the plugin reports, and the plugin's
// is too old for some ops. The rewriter reads the programs, so its version is
// the one that counts.
PJRT_Error* PluginAttributes(PJRT_Plugin_Attributes_Args* args) {
  if (PJRT_Error* error = plugin_api->PJRT_Plugin_Attributes(args)) return error;
  try {
    static const auto* attributes = WithRewriterVersion(*args);
    args->attributes = attributes->data();
    return nullptr;
  } catch (const std::exception& cause) {
    return RewriterError(cause);
  }
}

const PJRT_Api* LoadCpuPlugin() {
  const char* path = std::getenv("TPUCHECK_CPU_PLUGIN");
  if (path == nullptr) throw std::runtime_error("TPUCHECK_CPU_PLUGIN is not set");
  void* library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  void* entry = library == nullptr ? nullptr : dlsym(library, "GetPjrtApi");
  if (entry == nullptr) throw std::runtime_error(dlerror());
  return reinterpret_cast<const PJRT_Api* (*)()>(entry)();
}

const PJRT_Api* MakeBridge() {
  try {
    plugin_api = LoadCpuPlugin();
  } catch (const std::exception& cause) {
    std::fprintf(stderr, "tpucheck bridge: %s\n", cause.what());
    return nullptr;
  }
  // TorchTPU reads entries that are newer than the plugin, and must find them empty.
  auto* table = new std::byte[2 * plugin_api->struct_size]();
  std::memcpy(table, plugin_api, plugin_api->struct_size);
  auto* bridge = reinterpret_cast<PJRT_Api*>(table);
  InstallErrorEntries(plugin_api, bridge);
  InstallCompileEntries(plugin_api, bridge);
  InstallBoundsEntries(plugin_api, bridge);
  InstallBufferEntries(plugin_api, bridge);
  InstallCollectiveEntries(plugin_api, bridge);
  InstallRankEntries(plugin_api, bridge);
  InstallPinnedMemoryExtension(bridge);
  InstallTopologyExtension(bridge);
  InstallTransfersExtension(plugin_api, bridge);
  bridge->PJRT_Executable_OutputMemoryKinds = OutputMemoryKinds;
  bridge->PJRT_Plugin_Attributes = PluginAttributes;
  return bridge;
}

}  // namespace
}  // namespace tpucheck

extern "C" __attribute__((visibility("default"))) const PJRT_Api* GetPjrtApi() {
  static const PJRT_Api* bridge = tpucheck::MakeBridge();
  return bridge;
}

// Each runner calls this through ctypes, after Python has set its own signal handlers: ours must
// come first, to see who sent a signal.
extern "C" __attribute__((visibility("default"))) void TpucheckOpenJournal(const char* folder) {
  tpucheck::OpenJournal(folder);
  if (GetPjrtApi() == nullptr) return;
  tpucheck::ReportCrashesInLibraryOf(
      reinterpret_cast<const void*>(tpucheck::plugin_api->PJRT_Client_Compile));
}
