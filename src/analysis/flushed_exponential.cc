#include "analysis/flushed_exponential.h"

#include <numbers>

#include "ir/build.h"
#include "ir/equal.h"

namespace tw {
namespace {

Expr flushed_power(const Expr& exponent) {
  const auto constant = [](double value) { return float_imm(DType::f32, value); };
  return select(lt(exponent, constant(-126)), constant(0),
                binary(BinaryOp::pow, constant(2), exponent));
}

}  // namespace

Expr flushed_exponential(const Expr& x) {
  return flushed_power(binary(BinaryOp::mul, x, float_imm(DType::f32, std::numbers::log2e)));
}

Expr flushed_exponent(const Select& choice) {
  const Binary* power = as_binary(choice.if_false, BinaryOp::pow);
  if (power == nullptr || power->b.type() != DType::f32) return {};
  const bool is_same =
      equal(select(choice.condition, choice.if_true, choice.if_false), flushed_power(power->b));
  return is_same ? power->b : Expr();
}

}  // namespace tw
