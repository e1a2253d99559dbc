#include "compiler.h"

#include <dlfcn.h>

#include <chrono>

// Declares the zeroed argument struct of a PjRT function.
#define PJRT_ARGS(function, name) \
  function##_Args name{};         \
  name.struct_size = function##_Args_STRUCT_SIZE

namespace tpucheck {
namespace {

const PJRT_Api* LoadPlugin(const std::string& path) {
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = library ? dlsym(library, "GetPjrtApi") : nullptr;
  if (entry == nullptr) throw std::runtime_error(dlerror());
  const PJRT_Api* api = reinterpret_cast<const PJRT_Api* (*)()>(entry)();
  if (api->pjrt_api_version.major_version != PJRT_API_MAJOR) {
    throw std::runtime_error(path + " speaks another major version of the PjRT API");
  }
  return api;
}

}  // namespace

template <typename Failure>
void Compiler::Check(PJRT_Error* error) const {
  if (error == nullptr) return;
  PJRT_ARGS(PJRT_Error_Message, message);
  message.error = error;
  api_->PJRT_Error_Message(&message);
  const std::string text(message.message, message.message_size);
  PJRT_ARGS(PJRT_Error_Destroy, destroy);
  destroy.error = error;
  api_->PJRT_Error_Destroy(&destroy);
  throw Failure(text);
}

Compiler::Compiler(const std::string& plugin_path) : api_(LoadPlugin(plugin_path)) {
  PJRT_ARGS(PJRT_Plugin_Initialize, initialize);
  Check(api_->PJRT_Plugin_Initialize(&initialize));
}

void Compiler::ReadMemory(PJRT_Executable* executable, Compiled& compiled) const {
  PJRT_ARGS(PJRT_Executable_GetCompiledMemoryStats, memory);
  memory.executable = executable;
  Check(api_->PJRT_Executable_GetCompiledMemoryStats(&memory));
  compiled.argument_bytes = memory.argument_size_in_bytes;
  compiled.temporary_bytes = memory.temp_size_in_bytes;
  compiled.peak_bytes = memory.peak_memory_in_bytes;
}

std::map<std::string, double> Compiler::ReadCosts(PJRT_Executable* executable) const {
  PJRT_ARGS(PJRT_Executable_GetCostAnalysis, analysis);
  analysis.executable = executable;
  Check(api_->PJRT_Executable_GetCostAnalysis(&analysis));
  std::map<std::string, double> costs;
  for (size_t i = 0; i < analysis.num_properties; ++i) {
    const PJRT_NamedValue& property = analysis.properties[i];
    if (property.type != PJRT_NamedValue_kFloat) continue;
    costs[{property.name, property.name_size}] = property.float_value;
  }
  return costs;
}

std::string Compiler::ReadOptimizedProgram(PJRT_Executable* executable) const {
  PJRT_Program program{};
  program.struct_size = PJRT_Program_STRUCT_SIZE;
  PJRT_ARGS(PJRT_Executable_OptimizedProgram, optimized);
  optimized.executable = executable;
  optimized.program = &program;
  // The first call gives the size, and the second fills the buffer.
  Check(api_->PJRT_Executable_OptimizedProgram(&optimized));
  std::string bytes(program.code_size, '\0');
  program.code = bytes.data();
  Check(api_->PJRT_Executable_OptimizedProgram(&optimized));
  return bytes;
}

// Neither the topology nor the executable is destroyed: the process ends after one compilation.
Compiled Compiler::Compile(const std::string& topology_name, std::string_view stablehlo,
                           std::string_view options) const {
  PJRT_ARGS(PJRT_TopologyDescription_Create, topology);
  topology.topology_name = topology_name.data();
  topology.topology_name_size = topology_name.size();
  Check(api_->PJRT_TopologyDescription_Create(&topology));

  constexpr std::string_view kFormat = "mlir";
  const PJRT_Program program{
      PJRT_Program_STRUCT_SIZE, nullptr,        const_cast<char*>(stablehlo.data()),
      stablehlo.size(),         kFormat.data(), kFormat.size()};
  PJRT_ARGS(PJRT_Compile, compile);
  compile.topology = topology.topology;
  compile.program = &program;
  compile.compile_options = options.data();
  compile.compile_options_size = options.size();
  const auto start = std::chrono::steady_clock::now();
  Check<Refusal>(api_->PJRT_Compile(&compile));
  const std::chrono::duration<double, std::milli> taken = std::chrono::steady_clock::now() - start;

  Compiled compiled{};
  compiled.compile_ms = taken.count();
  ReadMemory(compile.executable, compiled);
  compiled.costs = ReadCosts(compile.executable);
  compiled.optimized_program = ReadOptimizedProgram(compile.executable);
  return compiled;
}

}  // namespace tpucheck
