#pragma once

#include <string_view>

#include "pjrt_c_api.h"

namespace tpucheck {

// Takes the call's result, its first operand if it has any, and its one attribute, a string.
using CustomCall = void (*)(void* result, const void* operand, std::string_view note);

void* Dispatch(CustomCall call, void* frame);
void RegisterHandler(const PJRT_Api* plugin, std::string_view target, void* (*handler)(void*));

// Lets programs call it, through XLA's foreign function interface.
template <CustomCall call>
void RegisterCustomCall(const PJRT_Api* plugin, std::string_view target) {
  RegisterHandler(plugin, target, [](void* frame) { return Dispatch(call, frame); });
}

}  // namespace tpucheck
