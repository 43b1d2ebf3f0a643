#include <algorithm>

#include "arith/interval.h"
#include "ir/build.h"
#include "rules/cpu/executed_work.h"
#include "rules/profile.h"
#include "support/integers.h"

namespace tw {
namespace {

constexpr int64_t kUnknownTrips = 32;
constexpr double kUnknownChance = 0.75;
constexpr int64_t kLongestSampledPeriod = 6;
constexpr int64_t kLongestSureCount = 8;

std::optional<int64_t> value_of_operator(BinaryOp op, int64_t a, int64_t b) {
  switch (op) {
    case BinaryOp::lt: return a < b;
    case BinaryOp::le: return a <= b;
    case BinaryOp::eq: return a == b;
    case BinaryOp::ne: return a != b;
    case BinaryOp::bit_and: return a & b;
    case BinaryOp::bit_or: return a | b;
    default: {
      const Interval result = arithmetic_range(op, Interval::point(a), Interval::point(b));
      return result.is_point() ? std::optional(result.lo) : std::nullopt;
    }
  }
}

}  // namespace

IndexValues::IndexValues(const Func& func) {
  for (const Size& size : func.sizes) set(size.var, estimate(func, size.var));
}

std::optional<int64_t> IndexValues::of(const Expr& e) const {
  if (const auto* var = e.as<Variable>()) {
    const auto found = values_.find(var->id);
    return found != values_.end() ? found->second : std::nullopt;
  }
  if (const auto* node = e.as<Binary>()) {
    const std::optional<int64_t> a = of(node->a);
    const std::optional<int64_t> b = of(node->b);
    if (a && b && node->op == BinaryOp::floor_mod) return floor_mod(*a, *b);
    if (a && b) return value_of_operator(node->op, *a, *b);
    return node->op == BinaryOp::bit_and && (a == 0 || b == 0) ? std::optional(0) : std::nullopt;
  }
  if (const auto* choice = e.as<Select>()) {
    const std::optional<int64_t> holds = of(choice->condition);
    return holds ? of(*holds != 0 ? choice->if_true : choice->if_false) : std::nullopt;
  }
  if (const auto* node = e.as<Unary>(); node != nullptr && e.dtype() == DType::boolean) {
    const std::optional<int64_t> holds = of(node->a);
    return holds ? std::optional(1 - *holds) : std::nullopt;
  }
  if (const auto* lanes = e.as<Ramp>()) return of(lanes->base);
  if (const auto* lanes = e.as<Broadcast>()) return of(lanes->value);
  return as_int(e);
}

double IndexValues::chance_of(const Expr& condition) const {
  // A few samples would meet the start of a long period far too often, or never.
  const Binary* test = as_binary(condition, BinaryOp::lt);
  const Binary* phase = test != nullptr ? as_binary(test->a, BinaryOp::floor_mod) : nullptr;
  if (phase != nullptr && is_const(test->b, 1) && as_int(phase->b) > kLongestSampledPeriod)
    return 1 / real(*as_int(phase->b));
  const std::optional<int64_t> holds = of(condition);
  if (holds) return real(*holds);
  // A count that has to reach a limit, as that of the terms that wait for a sort, seldom has.
  const Binary* limit = as_binary(condition, BinaryOp::le);
  const int64_t least = limit != nullptr ? as_int(limit->a).value_or(0) : 0;
  return least > kLongestSureCount ? kUnknownChance * kLongestSureCount / real(least)
                                   : kUnknownChance;
}

int64_t IndexValues::trips(const Expr& extent) const {
  if (const std::optional<int64_t> count = of(extent)) return std::max<int64_t>(*count, 0);
  const auto* node = extent.as<Binary>();
  if (node == nullptr) return kUnknownTrips;
  if (node->op == BinaryOp::min) return std::min(trips(node->a), trips(node->b));
  if (of(node->a)) return kUnknownTrips;
  // The guess is of terms, so a loop that takes several at a time runs less often.
  const int64_t step = of(node->b).value_or(0);
  if (node->op == BinaryOp::floor_div && step > 0) return ceil_div(trips(node->a), step);
  return node->op == BinaryOp::add || node->op == BinaryOp::sub ? trips(node->a) : kUnknownTrips;
}

}  // namespace tw
