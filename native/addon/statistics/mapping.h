#pragma once

#include <csignal>
#include <cstddef>
#include <cstdint>
#include <string>

namespace tpucheck {

// A range of a file, mapped read-only. Create, read and destroy it on one thread.
class Mapping {
 public:
  Mapping(const std::string& path, uint64_t offset, uint64_t length);
  ~Mapping();
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;

  const uint8_t* data() const { return data_; }

  // Call after the last read. Throws if the file shrank or the disk failed in the meantime.
  void CheckIntact() const;

 private:
  static void OnBusError(int signal, siginfo_t* info, void* context);

  std::string path_;
  uint64_t end_;
  int descriptor_ = -1;
  uint8_t* pages_ = nullptr;
  size_t pages_length_ = 0;
  const uint8_t* data_ = nullptr;
  volatile sig_atomic_t faulted_ = 0;
  Mapping* older_ = nullptr;
};

}  // namespace tpucheck
