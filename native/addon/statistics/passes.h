// The passes over tensors. src/tensors/statistics.ts documents what each figure means.
#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "tensor.h"

namespace tpucheck {

struct Profile {
  size_t nan = 0;
  size_t infinite = 0;
  size_t zeros = 0;
  std::vector<double> octaves;
};

struct RowSums {
  double count = 0;
  double reference_sum = 0;
  double reference_squares = 0;
  double error_sum = 0;
  double error_squares = 0;
  double cross_sum = 0;
  double max_error = 0;
  double max_reference = 0;
};

struct ColumnSums {
  std::vector<double> count;
  std::vector<double> reference_squares;
  std::vector<double> error_squares;
};

struct Comparison {
  size_t non_finite = 0;
  size_t fill_count = 0;
  double fill_max_relative_error = 0;
  std::vector<RowSums> rows;
  std::optional<ColumnSums> columns;
};

struct Ties {
  std::vector<TensorLocation> alternatives;
  std::vector<TensorLocation> mixtures;
  double factor;
};

struct ExactComparison {
  size_t compared = 0;
  size_t differing = 0;
  size_t tied = 0;
  size_t loose = 0;
  std::optional<size_t> first_differing;
};

Profile ProfileTensor(const TensorLocation& location, const Rows& rows);

Comparison CompareTensors(const TensorLocation& reference, const TensorLocation& candidate,
                          const Rows& rows, double fill_threshold, bool with_columns);

ExactComparison CompareExact(const TensorLocation& reference, const TensorLocation& candidate,
                             const Ties& ties, const Rows& rows);

}  // namespace tpucheck
