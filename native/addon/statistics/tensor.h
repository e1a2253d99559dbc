#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "mapping.h"

// Compiles a function once for each instruction set; the loader picks the best that the CPU has.
#if defined(__x86_64__) && defined(__GLIBC__)
#define TPUCHECK_DISPATCH __attribute__((target_clones("avx2", "default")))
#else
#define TPUCHECK_DISPATCH
#endif

namespace tpucheck {

// Elements are widened this many at a time, into buffers that stay in the first-level cache.
constexpr size_t kBlock = 1024;

struct TensorLocation {
  std::string path;
  std::string dtype;
  uint64_t offset;
  uint64_t elements;
};

// A tensor seen as rows.
struct Rows {
  size_t count;
  size_t width;
  // Empty, or one entry a row, where 0 skips the row.
  std::vector<uint8_t> mask;

  // Calls visit(row, first column, length) for pieces of at most kBlock elements.
  template <typename Visit>
  void ForEachBlock(Visit visit) const {
    for (size_t row = 0; row < count; ++row) {
      if (!mask.empty() && !mask[row]) continue;
      for (size_t column = 0; column < width; column += kBlock) {
        visit(row, column, std::min(kBlock, width - column));
      }
    }
  }
};

// Stored elements that will be read soon. They may lie past the end: a prefetch never faults.
struct Upcoming {
  uintptr_t address;
  size_t element_size;

  void Prefetch(size_t index) const {
    __builtin_prefetch(reinterpret_cast<const void*>(address + index * element_size), 0, 2);
  }
};

struct Dtype;

class Tensor {
 public:
  explicit Tensor(const TensorLocation& location);

  void Read(size_t first, size_t length, double* out) const;
  // long double holds every 64-bit integer exactly.
  void ReadExact(size_t first, size_t length, long double* out) const;
  Upcoming From(size_t first) const;
  void CheckIntact() const { mapping_.CheckIntact(); }

 private:
  const Dtype& dtype_;
  Mapping mapping_;
};

}  // namespace tpucheck
