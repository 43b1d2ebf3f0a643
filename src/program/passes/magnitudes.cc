#include "program/passes/magnitudes.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "ir/build.h"

namespace tw::program {

std::optional<Magnitudes> magnitudes_of(const Op& op) {
  if (op.as<Constant>() == nullptr || op.tensor->dtype != DType::f32) return std::nullopt;
  constexpr uint32_t kAllButSign = 0x7fffffff;
  constexpr uint32_t kLastDigits = 0xff;
  const std::span elements(reinterpret_cast<const float*>(op.as<Constant>()->elements.data()),
                           as_int(product(op.tensor->shape)).value_or(0));
  // Magnitudes are in the order of their bits, with NaN last.
  auto least = std::bit_cast<uint32_t>(INFINITY);
  uint32_t most = 0;
  uint32_t digits = 0;
  for (const float element : elements) {
    const uint32_t bits = std::bit_cast<uint32_t>(element) & kAllButSign;
    least = std::min(least, bits == 0 ? kAllButSign : bits);
    most = std::max(most, bits);
    digits |= bits;
  }
  return Magnitudes{std::bit_cast<float>(least), std::bit_cast<float>(most),
                    (digits & kLastDigits) == 0};
}

}  // namespace tw::program
