#include "ir/evaluate.h"

#include <algorithm>

#include "support/integers.h"

namespace tw {

int64_t evaluate_extent(const Expr& extent, std::span<const Size> sizes,
                        std::span<const int64_t> values) {
  if (const auto constant = as_int(extent)) return *constant;
  for (size_t i = 0; i < sizes.size(); ++i) {
    if (sizes[i].var.same_as(extent)) return values[i];
  }
  const auto* node = extent.as<Binary>();
  TW_CHECK(node != nullptr);
  const int64_t a = evaluate_extent(node->a, sizes, values);
  const int64_t b = evaluate_extent(node->b, sizes, values);
  int64_t result = 0;
  bool overflowed = false;
  switch (node->op) {
    case BinaryOp::add: overflowed = __builtin_add_overflow(a, b, &result); break;
    case BinaryOp::sub: overflowed = __builtin_sub_overflow(a, b, &result); break;
    case BinaryOp::mul: overflowed = __builtin_mul_overflow(a, b, &result); break;
    case BinaryOp::floor_div: return floor_div(a, b);
    case BinaryOp::floor_mod: return floor_mod(a, b);
    case BinaryOp::min: return std::min(a, b);
    case BinaryOp::max: return std::max(a, b);
    default: internal_error("'{}' in an extent", name_of(node->op));
  }
  if (overflowed) fail("an extent does not fit 64 bits: {} {} {}", a, name_of(node->op), b);
  return result;
}

}  // namespace tw
