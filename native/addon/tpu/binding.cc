// Both exports block, and libtpu may abort: load this only in a process that has no other job.
#include <napi.h>

#include <optional>

#include "compiler.h"

namespace tpucheck {
namespace {

std::optional<Compiler> compiler;

std::string_view ToBytes(const Napi::Value& value) {
  const auto buffer = value.As<Napi::Buffer<char>>();
  return {buffer.Data(), buffer.Length()};
}

Napi::Value ToValue(Napi::Env env, const Compiled& compiled) {
  auto costs = Napi::Object::New(env);
  for (const auto& [name, value] : compiled.costs) costs[name] = value;
  const std::string& program = compiled.optimized_program;
  auto object = Napi::Object::New(env);
  object["compileMs"] = compiled.compile_ms;
  object["argumentBytes"] = compiled.argument_bytes;
  object["temporaryBytes"] = compiled.temporary_bytes;
  object["peakBytes"] = compiled.peak_bytes;
  object["costs"] = costs;
  object["optimizedProgram"] = Napi::Buffer<char>::Copy(env, program.data(), program.size());
  return object;
}

void Load(const Napi::CallbackInfo& info) { compiler.emplace(info[0].As<Napi::String>()); }

Napi::Value Compile(const Napi::CallbackInfo& info) {
  try {
    const std::string topology = info[0].As<Napi::String>();
    const Compiled compiled =
        compiler.value().Compile(topology, ToBytes(info[1]), ToBytes(info[2]));
    return ToValue(info.Env(), compiled);
  } catch (const Refusal& refusal) {
    auto object = Napi::Object::New(info.Env());
    object["refusal"] = refusal.what();
    return object;
  }
}

Napi::Object Init(Napi::Env env, Napi::Object exports) {
  exports["load"] = Napi::Function::New<Load>(env);
  exports["compile"] = Napi::Function::New<Compile>(env);
  return exports;
}

}  // namespace

NODE_API_MODULE(tpu, Init)

}  // namespace tpucheck
