#include <cmath>
#include <cstring>

#include "passes.h"

namespace tpucheck {

Profile ProfileTensor(const TensorLocation& location, const Rows& rows) {
  constexpr size_t kNonFinite = 2047;
  // Neighbours tend to share an octave, and would wait on each other in a single histogram.
  constexpr size_t kWays = 2;
  std::vector<size_t> counts(kWays * (kNonFinite + 1));

  const Tensor tensor(location);
  size_t zeros = 0;
  size_t nan = 0;
  double values[kBlock];
  rows.ForEachBlock([&](size_t row, size_t column, size_t length) {
    tensor.Read(row * rows.width + column, length, values);
    for (size_t i = 0; i < length; ++i) {
      uint64_t bits;
      std::memcpy(&bits, &values[i], sizeof bits);
      ++counts[(bits >> 52 & kNonFinite) * kWays + i % kWays];
      zeros += values[i] == 0;
      nan += std::isnan(values[i]);
    }
  });
  tensor.CheckIntact();

  std::vector<double> octaves(kNonFinite + 1);
  for (size_t i = 0; i < counts.size(); ++i) octaves[i / kWays] += counts[i];
  octaves.front() -= zeros;
  const size_t infinite = octaves.back() - nan;
  octaves.pop_back();
  return {nan, infinite, zeros, std::move(octaves)};
}

}  // namespace tpucheck
