#include "codegen/math/pieces.h"

#include <cmath>
#include <cstddef>
#include <numbers>
#include <string>

#include "support/lists.h"

namespace tw::cpu::math {
namespace {

/// A longer polynomial is cut into two chains that run side by side.
constexpr size_t kLongestChain = 12;
/// The terms that decide the rounding error stay in one chain.
constexpr size_t kLeadingTerms = 5;

/// Horner's rule on every `step`th coefficient.
SsaValue horner(SsaValue x, std::span<const double> coefficients, size_t step) {
  size_t i = (coefficients.size() - 1) / step * step;
  SsaValue sum = x.like(coefficients[i]);
  for (; i > 0; i -= step) sum = in_step(mul_add(sum, x, coefficients[i - step]));
  return sum;
}

/// Parts of half the digits each, whose products are exact (Veltkamp's splitting).
Pair halves(SsaValue a) {
  const SsaValue scaled = a * (std::ldexp(1, format_of(a).fraction_bits / 2 + 1) + 1);
  const SsaValue high = scaled - (scaled - a);
  return {high, a - high};
}

}  // namespace

Format format_of(SsaValue x) {
  // NOLINTBEGIN(modernize-use-std-numbers): these are near ln 2, and must not be that.
  if (is_single(x)) return {23, 127, 0x1.8p23, 0x1.63p-1, std::numbers::ln2 - 0x1.63p-1};
  return {52, 1023, 0x1.8p52, 0x1.62e42feep-1, 0x1.a39ef35793c76p-33};
  // NOLINTEND(modernize-use-std-numbers)
}

SsaValue has_sign_bit(SsaValue x) {
  return reinterpret(is_single(x) ? DType::i32 : DType::i64, x) < 0;
}

SsaValue power_of_two(SsaValue shifted) {
  const SsaValue bits = reinterpret(unsigned_like(shifted.dtype()), shifted);
  return reinterpret(shifted.dtype(), bits << format_of(shifted).fraction_bits);
}

SsaValue polynomial(SsaValue x, std::span<const double> coefficients) {
  if (coefficients.size() <= kLongestChain) return horner(x, coefficients, 1);
  const SsaValue square = x * x;
  const SsaValue odd = horner(square, coefficients.subspan(kLeadingTerms + 1), 2);
  SsaValue sum = mul_add(odd, x, horner(square, coefficients.subspan(kLeadingTerms), 2));
  for (size_t i = kLeadingTerms; i-- > 0;) sum = in_step(mul_add(sum, x, coefficients[i]));
  return sum;
}

SsaValue call_library(std::string_view name, std::initializer_list<SsaValue> arguments) {
  const SsaValue first = *arguments.begin();
  const std::string symbol = std::string(name) + (is_single(first) ? "f" : "");
  return from_lanes(first.lanes(), [&](int lane) {
    const auto scalars =
        mapped(arguments, [&](SsaValue argument) { return lane_of(argument, lane); });
    return first.builder->call(symbol, first.dtype(), scalars, /*pure=*/true);
  });
}

SsaValue or_library(SsaValue usual, SsaValue rare, std::string_view name,
                    std::initializer_list<SsaValue> arguments) {
  return usual.builder->choose(
      any_lane(rare), [&] { return blend(rare, call_library(name, arguments), usual); },
      [&] { return usual; });
}

Pair ordered_sum(SsaValue a, SsaValue b) {
  const SsaValue high = a + b;
  return {high, (a - high) + b};
}

Pair exact_product(SsaValue a, SsaValue b) {
  const SsaValue high = a * b;
  if (a.builder->target().has_fma) return {high, mul_add(a, b, -high)};
  const Pair x = halves(a);
  const Pair y = halves(b);
  return {high, x.high * y.high - high + x.high * y.low + x.low * y.high + x.low * y.low};
}

}  // namespace tw::cpu::math
