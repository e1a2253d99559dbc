#include <algorithm>
#include <cmath>
#include <deque>

#include "passes.h"

namespace tpucheck {
namespace {

// One block of each of several tensors.
class Blocks {
 public:
  explicit Blocks(const std::vector<TensorLocation>& locations)
      : tensors_(locations.begin(), locations.end()), values_(locations.size() * kBlock) {}

  void Read(size_t first, size_t length) {
    for (size_t i = 0; i < tensors_.size(); ++i) {
      tensors_[i].ReadExact(first, length, &values_[i * kBlock]);
    }
  }

  // Adds each tensor's value at one position of the block, unless it is there already.
  void AddTo(std::vector<long double>& distinct, size_t position) const {
    for (size_t i = position; i < values_.size(); i += kBlock) {
      if (std::count(distinct.begin(), distinct.end(), values_[i]) == 0) {
        distinct.push_back(values_[i]);
      }
    }
  }

  void CheckIntact() const {
    for (const Tensor& tensor : tensors_) tensor.CheckIntact();
  }

 private:
  std::deque<Tensor> tensors_;
  std::vector<long double> values_;
};

}  // namespace

ExactComparison CompareExact(const TensorLocation& reference_location,
                             const TensorLocation& candidate_location, const Ties& ties,
                             const Rows& rows) {
  const Tensor reference(reference_location);
  const Tensor candidate(candidate_location);
  Blocks alternatives(ties.alternatives);
  Blocks mixtures(ties.mixtures);

  ExactComparison result;
  long double expected[kBlock];
  long double actual[kBlock];
  std::vector<long double> allowed;
  rows.ForEachBlock([&](size_t row, size_t column, size_t length) {
    const size_t first = row * rows.width + column;
    reference.ReadExact(first, length, expected);
    candidate.ReadExact(first, length, actual);
    alternatives.Read(first, length);
    mixtures.Read(first, length);
    result.compared += length;
    for (size_t i = 0; i < length; ++i) {
      allowed.assign(1, expected[i]);
      alternatives.AddTo(allowed, i);
      const size_t listed = allowed.size();
      mixtures.AddTo(allowed, i);
      const bool loose = allowed.size() > listed;
      result.tied += allowed.size() > 1;
      const auto admits = [&](long double seen) {
        return std::any_of(allowed.begin(), allowed.end(), [&](long double value) {
          const long double reach = loose ? ties.factor * std::fabs(value - expected[i]) : 0;
          return seen == value || std::fabs(seen - expected[i]) <= reach;
        });
      };
      // A large count that a few ties move is still held tightly.
      result.loose += loose && admits(0);
      if (!admits(actual[i]) && ++result.differing == 1) {
        result.first_differing = first + i;
      }
    }
  });

  reference.CheckIntact();
  candidate.CheckIntact();
  alternatives.CheckIntact();
  mixtures.CheckIntact();
  return result;
}

}  // namespace tpucheck
