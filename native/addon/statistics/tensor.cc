#include "tensor.h"

#include <cmath>
#include <cstring>
#include <limits>
#include <map>
#include <stdexcept>

namespace tpucheck {

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "safetensors files are little-endian");
static_assert(std::numeric_limits<long double>::digits >= 64);

enum class Encoding { kF64, kF32, kBF16, kTable16, kTable8, kI64, kI32, kI16, kU64, kU32, kU16 };

struct Dtype {
  size_t size;
  Encoding encoding;
  // The value of each bit pattern, for the narrow types that C++ lacks.
  std::vector<float> table = {};
};

namespace {

// Which bit patterns of a small float are not finite numbers.
enum class Specials { kIeee, kAllOnesIsNan, kNegativeZeroIsNan };

std::vector<float> FloatTable(int exponent_bits, int mantissa_bits, int bias, Specials specials) {
  const int sign = 1 << (exponent_bits + mantissa_bits);
  const int one = 1 << mantissa_bits;
  std::vector<float> table(2 * sign);
  for (int bits = 0; bits < sign; ++bits) {
    const int exponent = bits >> mantissa_bits;
    const int mantissa = bits % one;
    const int significand = exponent == 0 ? 2 * mantissa : one + mantissa;
    float value = std::ldexp(significand, exponent - bias - mantissa_bits);
    if (specials == Specials::kIeee && exponent == (1 << exponent_bits) - 1) {
      value = mantissa == 0 ? INFINITY : NAN;
    }
    if (specials == Specials::kAllOnesIsNan && bits == sign - 1) value = NAN;
    table[bits] = value;
    table[sign + bits] = -value;
  }
  if (specials == Specials::kNegativeZeroIsNan) table[sign] = NAN;
  return table;
}

Dtype ByteType(float (*value_of)(int)) {
  std::vector<float> table(256);
  for (int bits = 0; bits < 256; ++bits) table[bits] = value_of(bits);
  return {1, Encoding::kTable8, table};
}

const Dtype& FindDtype(const std::string& name) {
  // Never destroyed: a worker thread may still be reading when the process exits.
  static const auto& dtypes = *new std::map<std::string, Dtype>{
      {"F64", {8, Encoding::kF64}},
      {"F32", {4, Encoding::kF32}},
      {"BF16", {2, Encoding::kBF16}},
      {"F16", {2, Encoding::kTable16, FloatTable(5, 10, 15, Specials::kIeee)}},
      {"F8_E5M2", {1, Encoding::kTable8, FloatTable(5, 2, 15, Specials::kIeee)}},
      {"F8_E4M3", {1, Encoding::kTable8, FloatTable(4, 3, 7, Specials::kAllOnesIsNan)}},
      {"F8_E5M2FNUZ", {1, Encoding::kTable8, FloatTable(5, 2, 16, Specials::kNegativeZeroIsNan)}},
      {"F8_E4M3FNUZ", {1, Encoding::kTable8, FloatTable(4, 3, 8, Specials::kNegativeZeroIsNan)}},
      {"F8_E8M0", ByteType([](int b) { return b == 255 ? NAN : std::ldexp(1.0f, b - 127); })},
      {"I64", {8, Encoding::kI64}},
      {"I32", {4, Encoding::kI32}},
      {"I16", {2, Encoding::kI16}},
      {"I8", ByteType([](int b) -> float { return static_cast<int8_t>(b); })},
      {"U64", {8, Encoding::kU64}},
      {"U32", {4, Encoding::kU32}},
      {"U16", {2, Encoding::kU16}},
      {"U8", ByteType([](int b) -> float { return b; })},
      {"BOOL", ByteType([](int b) -> float { return b != 0; })},
  };
  const auto found = dtypes.find(name);
  if (found == dtypes.end()) throw std::invalid_argument("Unsupported dtype " + name + ".");
  return found->second;
}

// The format aligns nothing, so every load goes through memcpy.
template <typename Stored>
inline Stored Load(const uint8_t* bytes, size_t index) {
  Stored value;
  std::memcpy(&value, bytes + index * sizeof value, sizeof value);
  return value;
}

template <typename Stored, typename Wide>
[[gnu::always_inline]] inline void Widen(const uint8_t* in, size_t length, Wide* __restrict out) {
  for (size_t i = 0; i < length; ++i) out[i] = Load<Stored>(in, i);
}

template <typename Wide>
[[gnu::always_inline]] inline void Decode(const Dtype& dtype, const uint8_t* in, size_t length,
                                          Wide* __restrict out) {
  const float* table = dtype.table.data();
  switch (dtype.encoding) {
    case Encoding::kF64:
      return Widen<double>(in, length, out);
    case Encoding::kF32:
      return Widen<float>(in, length, out);
    case Encoding::kI64:
      return Widen<int64_t>(in, length, out);
    case Encoding::kI32:
      return Widen<int32_t>(in, length, out);
    case Encoding::kI16:
      return Widen<int16_t>(in, length, out);
    case Encoding::kU64:
      return Widen<uint64_t>(in, length, out);
    case Encoding::kU32:
      return Widen<uint32_t>(in, length, out);
    case Encoding::kU16:
      return Widen<uint16_t>(in, length, out);
    case Encoding::kBF16:
      for (size_t i = 0; i < length; ++i) {
        const uint32_t bits = uint32_t{Load<uint16_t>(in, i)} << 16;
        out[i] = Load<float>(reinterpret_cast<const uint8_t*>(&bits), 0);
      }
      return;
    case Encoding::kTable16:
      for (size_t i = 0; i < length; ++i) out[i] = table[Load<uint16_t>(in, i)];
      return;
    case Encoding::kTable8:
      for (size_t i = 0; i < length; ++i) out[i] = table[in[i]];
      return;
  }
}

TPUCHECK_DISPATCH
void DecodeDoubles(const Dtype& dtype, const uint8_t* in, size_t length, double* out) {
  Decode(dtype, in, length, out);
}

}  // namespace

Tensor::Tensor(const TensorLocation& location)
    : dtype_(FindDtype(location.dtype)),
      mapping_(location.path, location.offset, location.elements * dtype_.size) {}

void Tensor::Read(size_t first, size_t length, double* out) const {
  DecodeDoubles(dtype_, mapping_.data() + first * dtype_.size, length, out);
}

Upcoming Tensor::From(size_t first) const {
  return {reinterpret_cast<uintptr_t>(mapping_.data()) + first * dtype_.size, dtype_.size};
}

void Tensor::ReadExact(size_t first, size_t length, long double* out) const {
  Decode(dtype_, mapping_.data() + first * dtype_.size, length, out);
}

}  // namespace tpucheck
