#pragma once

#include <cstdint>
#include <map>
#include <stdexcept>
#include <string>
#include <string_view>

#include "pjrt_c_api.h"

namespace tpucheck {

// The compiler's answer about a program, as opposed to a fault in reaching the compiler.
class Refusal : public std::runtime_error {
 public:
  using runtime_error::runtime_error;
};

struct Compiled {
  double compile_ms;
  int64_t argument_bytes;
  int64_t temporary_bytes;
  int64_t peak_bytes;
  std::map<std::string, double> costs;
  // A serialised HloModuleProtoWithConfig.
  std::string optimized_program;
};

// Compiles ahead of time, for a topology. It creates no client, so it opens no chip.
class Compiler {
 public:
  explicit Compiler(const std::string& plugin_path);

  Compiled Compile(const std::string& topology_name, std::string_view stablehlo,
                   std::string_view options) const;

 private:
  template <typename Failure = std::runtime_error>
  void Check(PJRT_Error* error) const;

  void ReadMemory(PJRT_Executable* executable, Compiled& compiled) const;
  std::map<std::string, double> ReadCosts(PJRT_Executable* executable) const;
  std::string ReadOptimizedProgram(PJRT_Executable* executable) const;

  const PJRT_Api* api_;
};

}  // namespace tpucheck
