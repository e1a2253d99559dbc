// Each export unpacks its arguments, computes on a pool thread, and builds the reply.
#include <napi.h>

#include <utility>

#include "passes.h"

namespace tpucheck {
namespace {

uint64_t ToSize(const Napi::Value& value) {
  constexpr double kMaxSafeInteger = 9007199254740991.0;
  const double number = value.As<Napi::Number>().DoubleValue();
  if (!(number >= 0 && number <= kMaxSafeInteger)) {
    throw Napi::RangeError::New(value.Env(), "A size or offset is out of range.");
  }
  return number;
}

TensorLocation ToLocation(const Napi::Value& value) {
  const auto object = value.As<Napi::Object>();
  return {object.Get("file").As<Napi::String>(), object.Get("dtype").As<Napi::String>(),
          ToSize(object.Get("offset")), ToSize(object.Get("elements"))};
}

Rows ToRows(const Napi::Value& value) {
  const auto object = value.As<Napi::Object>();
  Rows rows{ToSize(object.Get("count")), ToSize(object.Get("width")), {}};
  if (object.Get("mask").IsUndefined()) return rows;
  const auto mask = object.Get("mask").As<Napi::Uint8Array>();
  if (mask.ElementLength() != rows.count) {
    throw Napi::RangeError::New(value.Env(), "The mask needs one entry for each row.");
  }
  rows.mask.assign(mask.Data(), mask.Data() + rows.count);
  return rows;
}

// The passes trust that the rows lie inside the tensor.
TensorLocation ToLocation(const Napi::Value& value, const Rows& rows) {
  TensorLocation location = ToLocation(value);
  uint64_t covered;
  if (__builtin_mul_overflow(rows.count, rows.width, &covered) || covered != location.elements) {
    throw Napi::RangeError::New(value.Env(), "The rows do not cover the tensor.");
  }
  return location;
}

std::vector<TensorLocation> ToLocations(const Napi::Value& value, const Rows& rows) {
  const auto list = value.As<Napi::Array>();
  std::vector<TensorLocation> locations;
  for (uint32_t i = 0; i < list.Length(); ++i) locations.push_back(ToLocation(list.Get(i), rows));
  return locations;
}

Napi::Value ToValue(Napi::Env env, const std::vector<double>& values) {
  auto array = Napi::Float64Array::New(env, values.size());
  std::copy(values.begin(), values.end(), array.Data());
  return array;
}

Napi::Value ToValue(Napi::Env env, const Profile& profile) {
  auto object = Napi::Object::New(env);
  object["nan"] = profile.nan;
  object["infinite"] = profile.infinite;
  object["zeros"] = profile.zeros;
  object["octaves"] = ToValue(env, profile.octaves);
  return object;
}

Napi::Value ToValue(Napi::Env env, const std::vector<RowSums>& rows) {
  constexpr std::pair<const char*, double RowSums::*> kFields[] = {
      {"count", &RowSums::count},
      {"referenceSum", &RowSums::reference_sum},
      {"referenceSquares", &RowSums::reference_squares},
      {"errorSum", &RowSums::error_sum},
      {"errorSquares", &RowSums::error_squares},
      {"crossSum", &RowSums::cross_sum},
      {"maxError", &RowSums::max_error},
      {"maxReference", &RowSums::max_reference},
  };
  auto object = Napi::Object::New(env);
  for (const auto& [name, field] : kFields) {
    auto array = Napi::Float64Array::New(env, rows.size());
    for (size_t row = 0; row < rows.size(); ++row) array[row] = rows[row].*field;
    object[name] = array;
  }
  return object;
}

Napi::Value ToValue(Napi::Env env, const Comparison& comparison) {
  auto fill = Napi::Object::New(env);
  fill["count"] = comparison.fill_count;
  fill["maxRelativeError"] = comparison.fill_max_relative_error;
  auto object = Napi::Object::New(env);
  object["nonFinite"] = comparison.non_finite;
  object["fill"] = fill;
  object["rows"] = ToValue(env, comparison.rows);
  if (comparison.columns) {
    auto columns = Napi::Object::New(env);
    columns["count"] = ToValue(env, comparison.columns->count);
    columns["referenceSquares"] = ToValue(env, comparison.columns->reference_squares);
    columns["errorSquares"] = ToValue(env, comparison.columns->error_squares);
    object["columns"] = columns;
  }
  return object;
}

Napi::Value ToValue(Napi::Env env, const ExactComparison& comparison) {
  const auto& first = comparison.first_differing;
  auto object = Napi::Object::New(env);
  object["compared"] = comparison.compared;
  object["differing"] = comparison.differing;
  object["tied"] = comparison.tied;
  object["loose"] = comparison.loose;
  object["firstDiffering"] = first ? Napi::Value::From(env, *first) : env.Null();
  return object;
}

// Runs `work`, which must hold no JavaScript value, on the thread pool. What it throws rejects.
template <typename Work>
class Task : public Napi::AsyncWorker {
 public:
  Task(Napi::Env env, Work work) : AsyncWorker(env), work_(std::move(work)), deferred_(env) {}

  Napi::Promise promise() const { return deferred_.Promise(); }

 private:
  void Execute() override { result_ = work_(); }
  void OnOK() override { deferred_.Resolve(ToValue(Env(), result_)); }
  void OnError(const Napi::Error& error) override { deferred_.Reject(error.Value()); }

  Work work_;
  std::invoke_result_t<Work> result_;
  Napi::Promise::Deferred deferred_;
};

template <typename Work>
Napi::Value Start(Napi::Env env, Work work) {
  // An AsyncWorker deletes itself when it has finished.
  auto* task = new Task<Work>(env, std::move(work));
  task->Queue();
  return task->promise();
}

Napi::Value StartRead(const Napi::CallbackInfo& info) {
  return Start(info.Env(), [location = ToLocation(info[0])] {
    const Tensor tensor(location);
    std::vector<double> values(location.elements);
    tensor.Read(0, values.size(), values.data());
    tensor.CheckIntact();
    return values;
  });
}

Napi::Value StartProfile(const Napi::CallbackInfo& info) {
  const Rows rows = ToRows(info[0]);
  const TensorLocation location = ToLocation(info[1], rows);
  return Start(info.Env(), [=] { return ProfileTensor(location, rows); });
}

Napi::Value StartCompare(const Napi::CallbackInfo& info) {
  const Rows rows = ToRows(info[0]);
  const TensorLocation reference = ToLocation(info[1], rows);
  const TensorLocation candidate = ToLocation(info[2], rows);
  const double fill_threshold = info[3].As<Napi::Number>();
  const bool with_columns = info[4].As<Napi::Boolean>();
  return Start(info.Env(), [=] {
    return CompareTensors(reference, candidate, rows, fill_threshold, with_columns);
  });
}

Napi::Value StartCompareExact(const Napi::CallbackInfo& info) {
  const Rows rows = ToRows(info[0]);
  const TensorLocation reference = ToLocation(info[1], rows);
  const TensorLocation candidate = ToLocation(info[2], rows);
  const Ties ties{ToLocations(info[3], rows), ToLocations(info[4], rows),
                  info[5].As<Napi::Number>()};
  return Start(info.Env(), [=] { return CompareExact(reference, candidate, ties, rows); });
}

Napi::Object Init(Napi::Env env, Napi::Object exports) {
  exports["read"] = Napi::Function::New<StartRead>(env);
  exports["profile"] = Napi::Function::New<StartProfile>(env);
  exports["compare"] = Napi::Function::New<StartCompare>(env);
  exports["compareExact"] = Napi::Function::New<StartCompareExact>(env);
  return exports;
}

}  // namespace

NODE_API_MODULE(statistics, Init)

}  // namespace tpucheck
