#include <list>

#include "passes.h"

namespace tpucheck {

ExactComparison CompareExact(const TensorLocation& reference_location,
                             const TensorLocation& candidate_location,
                             const std::vector<TensorLocation>& excused_by, const Rows& rows) {
  const Tensor reference(reference_location);
  const Tensor candidate(candidate_location);
  const std::list<Tensor> witnesses(excused_by.begin(), excused_by.end());

  ExactComparison result;
  long double expected[kBlock];
  long double actual[kBlock];
  bool excused[kBlock];
  rows.ForEachBlock([&](size_t row, size_t column, size_t length) {
    const size_t first = row * rows.width + column;
    reference.ReadExact(first, length, expected);
    std::fill_n(excused, length, false);
    for (const Tensor& witness : witnesses) {
      witness.ReadExact(first, length, actual);
      for (size_t i = 0; i < length; ++i) excused[i] |= actual[i] != expected[i];
    }
    candidate.ReadExact(first, length, actual);
    result.compared += length;
    for (size_t i = 0; i < length; ++i) {
      if (excused[i]) {
        ++result.excused;
      } else if (actual[i] != expected[i] && ++result.differing == 1) {
        result.first_differing = first + i;
      }
    }
  });

  reference.CheckIntact();
  candidate.CheckIntact();
  for (const Tensor& witness : witnesses) witness.CheckIntact();
  return result;
}

}  // namespace tpucheck
