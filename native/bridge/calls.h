#pragma once

#include <stdexcept>
#include <string>

#include "errors.h"
#include "pjrt_c_api.h"

// The structs' later members are results, or are rightly left zero.
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

namespace tpucheck {

// One of the bridge's own calls of the plugin. Returns its arguments, which hold the results.
template <typename Args>
Args Call(PJRT_Error* (*entry)(Args*), Args args) {
  args.struct_size = sizeof(Args);
  if (PJRT_Error* error = entry(&args)) {
    const std::string message = MessageOf(error);
    Discard(error);
    throw std::runtime_error("the CPU plugin refused a call of ours: " + message);
  }
  return args;
}

inline void Await(const PJRT_Api* plugin, PJRT_Event* event) {
  Call(plugin->PJRT_Event_Await, {0, nullptr, event});
  Call(plugin->PJRT_Event_Destroy, {0, nullptr, event});
}

}  // namespace tpucheck
