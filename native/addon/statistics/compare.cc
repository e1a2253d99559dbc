#include <cmath>
#include <cstring>

#include "passes.h"

namespace tpucheck {
namespace {

// A fixed number of lanes fixes the order of additions, whatever the width of the CPU's vectors.
constexpr size_t kLanes = 4;
using Lanes = double __attribute__((vector_size(kLanes * sizeof(double))));
using LaneBits = int64_t __attribute__((vector_size(sizeof(Lanes))));

// Part of a row. Zeros on both sides add nothing to any sum, so they serve as padding.
struct Block {
  alignas(Lanes) double reference[kBlock + kLanes];
  alignas(Lanes) double candidate[kBlock + kLanes];
  size_t length;
  Upcoming next_reference;
  Upcoming next_candidate;
};

void Merge(const RowSums& part, RowSums& sums) {
  sums.count += part.count;
  sums.reference_sum += part.reference_sum;
  sums.reference_squares += part.reference_squares;
  sums.error_sum += part.error_sum;
  sums.error_squares += part.error_squares;
  sums.cross_sum += part.cross_sum;
  sums.max_error = std::max(sums.max_error, part.max_error);
  sums.max_reference = std::max(sums.max_reference, part.max_reference);
}

[[gnu::always_inline]] inline void KeepLargerMagnitude(const Lanes& values, Lanes& largest) {
  const auto magnitudes = reinterpret_cast<Lanes>(reinterpret_cast<LaneBits>(values) & INT64_MAX);
  largest = magnitudes > largest ? magnitudes : largest;
}

TPUCHECK_DISPATCH
RowSums Sum(const Block& block) {
  Lanes reference_sum{}, reference_squares{}, error_sum{}, error_squares{}, cross_sum{};
  Lanes max_error{}, max_reference{};
  for (size_t i = 0; i < block.length; i += kLanes) {
    // Memory would otherwise stand idle during the arithmetic.
    block.next_reference.Prefetch(i);
    block.next_candidate.Prefetch(i);
    Lanes reference, candidate;
    std::memcpy(&reference, block.reference + i, sizeof reference);
    std::memcpy(&candidate, block.candidate + i, sizeof candidate);
    const Lanes error = candidate - reference;
    reference_sum += reference;
    reference_squares += reference * reference;
    error_sum += error;
    error_squares += error * error;
    cross_sum += reference * error;
    KeepLargerMagnitude(error, max_error);
    KeepLargerMagnitude(reference, max_reference);
  }
  RowSums sums;
  sums.count = block.length;
  for (size_t lane = 0; lane < kLanes; ++lane) {
    Merge({0, reference_sum[lane], reference_squares[lane], error_sum[lane], error_squares[lane],
           cross_sum[lane], max_error[lane], max_reference[lane]},
          sums);
  }
  return sums;
}

TPUCHECK_DISPATCH
void AddSquares(const Block& block, double* __restrict reference_squares,
                double* __restrict error_squares) {
  for (size_t i = 0; i < block.length; ++i) {
    const double error = block.candidate[i] - block.reference[i];
    reference_squares[i] += block.reference[i] * block.reference[i];
    error_squares[i] += error * error;
  }
}

// Counts non-finite and fill positions, and zeroes them. Returns how many there were.
size_t SetAsideSpecials(Block& block, size_t column, double fill_threshold, Comparison& result) {
  size_t specials = 0;
  for (size_t i = 0; i < block.length; ++i) {
    const double reference = block.reference[i];
    const double candidate = block.candidate[i];
    if (!std::isfinite(reference) || !std::isfinite(candidate)) {
      result.non_finite += reference != candidate;
    } else if (std::abs(reference) >= fill_threshold) {
      const double relative_error = std::abs((candidate - reference) / reference);
      result.fill_max_relative_error = std::max(result.fill_max_relative_error, relative_error);
      ++result.fill_count;
    } else {
      continue;
    }
    block.reference[i] = block.candidate[i] = 0;
    if (result.columns) --result.columns->count[column + i];
    ++specials;
  }
  return specials;
}

ColumnSums EmptyColumns(const Rows& rows) {
  const double kept = rows.count - std::count(rows.mask.begin(), rows.mask.end(), 0);
  const std::vector<double> zeros(rows.width);
  return {std::vector<double>(rows.width, kept), zeros, zeros};
}

}  // namespace

Comparison CompareTensors(const TensorLocation& reference_location,
                          const TensorLocation& candidate_location, const Rows& rows,
                          double fill_threshold, bool with_columns) {
  const Tensor reference(reference_location);
  const Tensor candidate(candidate_location);
  Comparison result;
  result.rows.resize(rows.count);
  if (with_columns) result.columns = EmptyColumns(rows);

  Block block;
  rows.ForEachBlock([&](size_t row, size_t column, size_t length) {
    const size_t first = row * rows.width + column;
    block.length = length;
    block.next_reference = reference.From(first + kBlock);
    block.next_candidate = candidate.From(first + kBlock);
    reference.Read(first, length, block.reference);
    candidate.Read(first, length, block.candidate);
    std::fill_n(block.reference + length, kLanes, 0.0);
    std::fill_n(block.candidate + length, kLanes, 0.0);

    // Nearly every block is ordinary, and the sums themselves show when one is not: any NaN or
    // infinity, on either side, makes the sum of errors non-finite.
    RowSums sums = Sum(block);
    if (!std::isfinite(sums.error_sum) || sums.max_reference >= fill_threshold) {
      const size_t specials = SetAsideSpecials(block, column, fill_threshold, result);
      sums = Sum(block);
      sums.count -= specials;
    }
    Merge(sums, result.rows[row]);
    if (auto& columns = result.columns) {
      AddSquares(block, &columns->reference_squares[column], &columns->error_squares[column]);
    }
  });

  reference.CheckIntact();
  candidate.CheckIntact();
  return result;
}

}  // namespace tpucheck
