#include "support/dtype.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

namespace tw {
namespace {

struct Info {
  std::string_view name;
  int bytes;
};

// In the order of the enumeration.
constexpr std::array<Info, 15> kTypes = {{{"bool", 1},
                                          {"i8", 1},
                                          {"i16", 2},
                                          {"i32", 4},
                                          {"i64", 8},
                                          {"u8", 1},
                                          {"u16", 2},
                                          {"u32", 4},
                                          {"u64", 8},
                                          {"f16", 2},
                                          {"bf16", 2},
                                          {"f32", 4},
                                          {"f64", 8},
                                          {"index", 8},
                                          {"pointer", 8}}};

struct NarrowFormat {
  int fraction_bits;
  int least_exponent;  // Of a normal number.
  int infinity;        // Its bits.
};

NarrowFormat format_of(DType type) {
  return type == DType::f16 ? NarrowFormat{10, -14, 0x7c00} : NarrowFormat{7, -126, 0x7f80};
}

constexpr int kSignBit = 0x8000;

}  // namespace

std::string_view name_of(DType type) { return kTypes[static_cast<size_t>(type)].name; }

int size_of(DType type) { return kTypes[static_cast<size_t>(type)].bytes; }

std::optional<DType> parse_dtype(std::string_view name) {
  for (size_t i = 0; i <= static_cast<size_t>(DType::f64); ++i) {
    if (kTypes[i].name == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

DType unsigned_like(DType type) {
  switch (size_of(type)) {
    case 1: return DType::u8;
    case 2: return DType::u16;
    case 4: return DType::u32;
    default: return DType::u64;
  }
}

int64_t wrap_to(DType type, int64_t value) {
  if (type == DType::boolean) return value != 0 ? 1 : 0;
  const int spare = 64 - 8 * size_of(type);
  const uint64_t raised = static_cast<uint64_t>(value) << spare;
  return is_signed(type) ? static_cast<int64_t>(raised) >> spare
                         : static_cast<int64_t>(raised >> spare);
}

uint16_t to_narrow_bits(DType type, double value) {
  const auto [fraction_bits, least_exponent, infinity] = format_of(type);
  const int sign = std::signbit(value) ? kSignBit : 0;
  if (std::isnan(value)) return sign | infinity | (1 << (fraction_bits - 1));
  if (std::isinf(value)) return sign | infinity;
  const int exponent = std::max(std::ilogb(value), least_exponent);
  // A significand that rounds up to the next power of two carries into the exponent by itself.
  const auto significand =
      static_cast<int>(std::nearbyint(std::ldexp(std::abs(value), fraction_bits - exponent)));
  return sign | std::min(((exponent - least_exponent) << fraction_bits) + significand, infinity);
}

float from_narrow_bits(DType type, uint16_t bits) {
  const auto [fraction_bits, least_exponent, infinity] = format_of(type);
  const int magnitude = bits & ~kSignBit;
  const float sign = (bits & kSignBit) != 0 ? -1.0F : 1.0F;
  if (magnitude > infinity) return std::numeric_limits<float>::quiet_NaN();
  if (magnitude == infinity) return sign * std::numeric_limits<float>::infinity();
  const int steps = std::max((magnitude >> fraction_bits) - 1, 0);
  const int significand = magnitude - (steps << fraction_bits);
  return sign * std::ldexp(static_cast<float>(significand), steps + least_exponent - fraction_bits);
}

double round_to(DType type, double value) {
  if (is_narrow_float(type)) return from_narrow_bits(type, to_narrow_bits(type, value));
  return type == DType::f32 ? static_cast<float>(value) : value;
}

}  // namespace tw
