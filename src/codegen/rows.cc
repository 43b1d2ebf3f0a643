#include "codegen/rows.h"

#include <numeric>

#include "ir/build.h"

namespace tw::cpu {
namespace {

// Larger numbers could overflow in a product.
constexpr int64_t kLargestCongruent = int64_t{1} << 31;

/// The values `remainder` plus a multiple of `modulus`.
struct Congruence {
  int64_t modulus = 1;
  int64_t remainder = 0;
};

Congruence congruence_of(const Expr& e) {
  if (const auto* all = e.as<Broadcast>()) return congruence_of(all->value);
  const auto* node = e.as<Binary>();
  Congruence result;
  if (const auto value = as_int(e)) {
    result = {0, *value};
  } else if (node != nullptr && (node->op == BinaryOp::add || node->op == BinaryOp::mul)) {
    const auto [m, a] = congruence_of(node->a);
    const auto [n, b] = congruence_of(node->b);
    result = node->op == BinaryOp::add ? Congruence{std::gcd(m, n), a + b}
                                       : Congruence{std::gcd(m * n, std::gcd(m * b, n * a)), a * b};
  }
  const bool is_small = result.modulus < kLargestCongruent && result.remainder >= 0 &&
                        result.remainder < kLargestCongruent;
  return is_small ? result : Congruence();
}

}  // namespace

RowPlace row_place_of(const Load& read) {
  const Congruence index = congruence_of(read.indices[0]);
  const Congruence extent = congruence_of(read.buffer->shape[0]);
  const int64_t length = std::gcd(index.modulus, std::gcd(extent.modulus, extent.remainder));
  return length > 0 ? RowPlace{length, index.remainder % length} : RowPlace();
}

}  // namespace tw::cpu
