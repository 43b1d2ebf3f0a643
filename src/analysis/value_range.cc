#include "analysis/value_range.h"

#include <algorithm>
#include <array>

#include "ir/build.h"
#include "ir/rewrite.h"
#include "support/lists.h"

namespace tw {
namespace {

Interval range_of(const Binary& node) {
  const Interval a = value_range(node.a);
  const Interval b = value_range(node.b);
  switch (node.op) {
    case BinaryOp::floor_div:
    case BinaryOp::floor_mod: return b.lo > 0 ? arithmetic_range(node.op, a, b) : Interval();
    case BinaryOp::shr: return hull(a, {std::max<int64_t>(std::min<int64_t>(a.lo, 0), -1), 0});
    case BinaryOp::bit_and:
      if (a.lo < 0 && b.lo < 0) return {};
      return {0, std::min(a.lo < 0 ? b.hi : a.hi, b.lo < 0 ? a.hi : b.hi)};
    default: return arithmetic_range(node.op, a, b);
  }
}

/// As if the outermost operation did not wrap.
Interval unwrapped_range(const Expr& e) {
  if (const auto value = as_int(e)) return Interval::point(*value);
  if (const auto* node = e.as<Binary>()) return range_of(*node);
  if (const auto* node = e.as<Cast>()) return value_range(node->value);
  if (const auto* node = e.as<Select>())
    return hull(value_range(node->if_true), value_range(node->if_false));
  return {};
}

}  // namespace

Interval range_of_type(DType type) {
  if (type == DType::boolean) return {0, 1};
  if (!is_integer(type) || size_of(type) == 8) return {};
  const int64_t count = int64_t{1} << (8 * size_of(type));
  return is_signed(type) ? Interval{-count / 2, count / 2 - 1} : Interval{0, count - 1};
}

Interval value_range(const Expr& e) {
  const Interval all = range_of_type(e.dtype());
  if (!all.is_bounded() || e.dtype() == DType::boolean) return all;
  const Interval exact = unwrapped_range(e);
  return is_within(exact, all) ? exact : all;
}

Expr widen_early(Expr e) {
  return rewrite<Cast>(std::move(e), [](const Ref<Cast>& node) -> Expr {
    const Expr& inner = node->value;
    if (!holds_all(node.dtype(), inner.dtype())) return node;
    const auto widened = [&](const Expr& part) { return widen_early(cast(node.dtype(), part)); };
    if (const auto value = as_int(inner)) return int_imm(node.dtype(), *value);
    if (const auto* choice = inner.as<Select>())
      return select(choice->condition, widened(choice->if_true), widened(choice->if_false));
    if (!is_within(unwrapped_range(inner), range_of_type(inner.dtype()))) return node;
    if (const auto* conversion = inner.as<Cast>()) return widened(conversion->value);
    const auto* both = inner.as<Binary>();
    using enum BinaryOp;
    if (both == nullptr || !contains(std::array{add, sub, shr, bit_and}, both->op)) return node;
    return binary(both->op, widened(both->a), widened(both->b));
  });
}

}  // namespace tw
