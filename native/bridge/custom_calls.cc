#include "custom_calls.h"

#include <cstdint>

#include "calls.h"

namespace tpucheck {
namespace {

// The beginnings of structs in XLA's pjrt_c_api_ffi_extension.h and ffi/api/c_api.h, which the CPU
// plugin's wheel does not ship.
struct Head {
  size_t struct_size;
  void* extensions;
};

struct Version {
  Head head;
  int major, minor;
};

struct Query {
  size_t struct_size;
  int type;
  void* next;
  struct {
    size_t struct_size;
    Version version;
  }* answer;
};

struct Buffer {
  Head head;
  int element_type;
  void* data;
};

struct Buffers {
  Head head;
  int64_t count;
  void* types;
  Buffer** each;
};

struct Text {
  const char* data;
  size_t size;
};

struct CallFrame {
  Head head;
  void *api, *context;
  int stage;
  Buffers operands, results;
  struct {
    Head head;
    int64_t count;
    void *types, *names;
    Text** each;
  } attributes;
};

struct RegisterArgs {
  size_t struct_size;
  const char* target;
  size_t target_size;
  void* (*handler)(void*);
  const char* platform;
  size_t platform_size;
  int traits;
};

struct FfiExtension {
  PJRT_Extension_Base base;
  void* other_entries[2];
  PJRT_Error* (*register_handler)(RegisterArgs*);
};

}  // namespace

void* Dispatch(CustomCall call, void* given) {
  const auto& frame = *static_cast<CallFrame*>(given);
  // On registering a handler, XLA asks which version it was written for.
  if (auto* query = static_cast<Query*>(frame.head.extensions)) {
    query->answer->version = {{sizeof(Version), nullptr}, 0, 1};
    return nullptr;
  }
  const Text& note = *frame.attributes.each[0];
  const void* operand = frame.operands.count > 0 ? frame.operands.each[0]->data : nullptr;
  call(frame.results.each[0]->data, operand, {note.data, note.size});
  return nullptr;
}

void RegisterHandler(const PJRT_Api* plugin, std::string_view target, void* (*handler)(void*)) {
  const PJRT_Extension_Base* found = plugin->extension_start;
  while (found != nullptr && found->type != PJRT_Extension_Type_FFI) found = found->next;
  if (found == nullptr) throw std::runtime_error("the CPU plugin takes no custom calls");
  constexpr std::string_view kPlatform = "Host";
  Call(reinterpret_cast<const FfiExtension*>(found)->register_handler,
       {0, target.data(), target.size(), handler, kPlatform.data(), kPlatform.size()});
}

}  // namespace tpucheck
