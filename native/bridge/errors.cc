#include "errors.h"

#include <memory>
#include <mutex>
#include <unordered_map>

#include "connection.h"
#include "journal.h"

namespace tpucheck {
namespace {

const PJRT_Api* plugin_api = nullptr;

struct Register {
  std::mutex mutex;
  std::unordered_map<const void*, std::unique_ptr<std::string>> messages;
};

// Never destroyed: TorchTPU's threads may still free errors while the process
// exits.
Register& OwnErrors() {
  static auto* errors = new Register;
  return *errors;
}

const std::string* OwnMessage(const PJRT_Error* error) {
  std::lock_guard lock(OwnErrors().mutex);
  auto found = OwnErrors().messages.find(error);
  return found == OwnErrors().messages.end() ? nullptr : found->second.get();
}

void Destroy(PJRT_Error_Destroy_Args* args) {
  {
    std::lock_guard lock(OwnErrors().mutex);
    if (OwnErrors().messages.erase(args->error) > 0) return;
  }
  plugin_api->PJRT_Error_Destroy(args);
}

void Message(PJRT_Error_Message_Args* args) {
  const std::string* message = OwnMessage(args->error);
  if (message == nullptr) return plugin_api->PJRT_Error_Message(args);
  args->message = message->data();
  args->message_size = message->size();
}

PJRT_Error* GetCode(PJRT_Error_GetCode_Args* args) {
  if (OwnMessage(args->error) == nullptr) return plugin_api->PJRT_Error_GetCode(args);
  args->code = PJRT_Error_Code_INTERNAL;
  return nullptr;
}

}  // namespace

void InstallErrorEntries(const PJRT_Api* plugin, PJRT_Api* bridge) {
  plugin_api = plugin;
  bridge->PJRT_Error_Destroy = Destroy;
  bridge->PJRT_Error_Message = Message;
  bridge->PJRT_Error_GetCode = GetCode;
}

std::string MessageOf(PJRT_Error* error) {
  PJRT_Error_Message_Args args{PJRT_Error_Message_Args_STRUCT_SIZE, nullptr, error, nullptr, 0};
  Message(&args);
  return {args.message, args.message_size};
}

PJRT_Error* RewriterError(const std::exception& cause) {
  const auto* refusal = dynamic_cast<const Refusal*>(&cause);
  Note(refusal != nullptr ? refusal->event : "rewriter-broke", cause.what());
  return OwnError(cause.what());
}

PJRT_Error* OwnError(const std::string& message) {
  auto text = std::make_unique<std::string>("tpucheck bridge: " + message);
  auto* error = reinterpret_cast<PJRT_Error*>(text.get());
  std::lock_guard lock(OwnErrors().mutex);
  OwnErrors().messages.emplace(error, std::move(text));
  return error;
}

bool Discard(PJRT_Error* error) {
  if (error == nullptr) return false;
  PJRT_Error_Destroy_Args args{PJRT_Error_Destroy_Args_STRUCT_SIZE, nullptr, error};
  Destroy(&args);
  return true;
}

}  // namespace tpucheck
