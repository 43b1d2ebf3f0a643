#include "arith/size_conditions.h"

#include <algorithm>
#include <cctype>
#include <utility>

#include "arith/simplify.h"
#include "ir/build.h"
#include "ir/evaluate.h"
#include "ir/print.h"
#include "ir/rewrite.h"
#include "support/integers.h"
#include "support/lists.h"
#include "support/random.h"

namespace tw {
namespace {

using Box = std::vector<Size>;

/// So many points are tried sooner than a box is cut.
constexpr double kMostTried = 1024;
constexpr int kSamples = 48;
constexpr int kMostCases = 512;
constexpr int64_t kLargestPeriod = 256;

Box used_by(const Expr& e, std::span<const Size> sizes) {
  return filtered(Box(sizes.begin(), sizes.end()), [&](const Size& s) { return uses(e, s.var); });
}

std::vector<int64_t> least_of(const Box& box) {
  return mapped(box, [](const Size& size) { return size.lo; });
}

/// Most conditions that fail somewhere do so at a corner, near one, or at most points.
bool holds_at_samples(const Expr& margin, const Box& box) {
  Random random(0);
  for (int sample = 0; sample < kSamples; ++sample) {
    const auto point = mapped(box, [&](const Size& size) {
      if (sample % 3 == 0) return random.chance(0.5) ? size.lo : size.hi;
      return random.between(size.lo, sample % 3 == 1 ? size.hi : std::min(size.hi, size.lo + 8));
    });
    if (evaluate_extent(margin, box, point) < 0) return false;
  }
  return true;
}

bool holds_at_each_point(const Expr& margin, const Box& box) {
  std::vector<int64_t> point = least_of(box);
  while (evaluate_extent(margin, box, point) >= 0) {
    size_t i = 0;
    for (; i < box.size() && ++point[i] > box[i].hi; ++i) point[i] = box[i].lo;
    if (i == box.size()) return true;
  }
  return false;
}

/// Proves by cases. Each case is a box, and what the margin becomes on it.
class Prover {
 public:
  bool proves(Expr margin, Box box) {
    if (--cases_left_ < 0) return false;
    // Counted from the least corner, a polynomial that only grows has no negative term.
    Substitution from_corner;
    Facts facts;
    for (Size& size : box) {
      from_corner.emplace_back(size.var, size.var + size.lo);
      size.hi -= std::exchange(size.lo, 0);
      facts.bind(size.var, Interval{0, size.hi});
    }
    margin = simplify(substitute(std::move(margin), from_corner), facts);
    if (facts.proves_nonnegative(Linear(margin))) return true;

    box = used_by(margin, box);
    double points = 1;
    for (const Size& size : box) points *= static_cast<double>(size.hi) + 1;
    if (points <= kMostTried) return holds_at_each_point(margin, box);
    for (size_t i = 0; i < box.size(); ++i) {
      const int64_t period = period_of(margin, box[i]);
      if (period > 1) return proves_each_remainder(margin, box, i, period);
    }
    return proves_halves(margin, box);
  }

 private:
  /// The divisor of an innermost quotient or remainder that the size is in, or else 1.
  static int64_t period_of(const Expr& e, const Size& size) {
    const auto* node = e.as<Binary>();
    if (node == nullptr) return 1;
    const int64_t inner = std::max(period_of(node->a, size), period_of(node->b, size));
    if (inner > 1 || as_division(e) == nullptr || !uses(node->a, size.var)) return inner;
    const int64_t divisor = as_int(node->b).value_or(1);
    return divisor <= std::min(size.hi, kLargestPeriod) ? divisor : 1;
  }

  bool proves_each_remainder(const Expr& margin, Box box, size_t i, int64_t period) {
    const Size whole = box[i];
    for (int64_t remainder = 0; remainder < period; ++remainder) {
      box[i].hi = floor_div(whole.hi - remainder, period);
      if (!proves(substitute(margin, {{whole.var, whole.var * period + remainder}}), box))
        return false;
    }
    return true;
  }

  bool proves_halves(const Expr& margin, const Box& box) {
    const size_t widest = std::ranges::max_element(box, {}, &Size::hi) - box.begin();
    Box lower = box;
    Box upper = box;
    lower[widest].hi /= 2;
    upper[widest].lo = lower[widest].hi + 1;
    return proves(margin, std::move(lower)) && proves(margin, std::move(upper));
  }

  int cases_left_ = kMostCases;
};

bool is_plain(const std::string& name) {
  return std::isdigit(static_cast<uint8_t>(name[0])) == 0 && all_of(name, [](uint8_t c) {
           return std::isalnum(c) != 0 || c == '_' || c == '.' || c >= 0x80;
         });
}

}  // namespace

Expr margin_of(const Expr& comparison) {
  if (const auto known = as_int(comparison)) return *known - 1;
  const auto* node = comparison.as<Binary>();
  TW_CHECK(node != nullptr && is_comparison(node->op));
  const Expr& a = node->a;
  const Expr& b = node->b;
  switch (node->op) {
    case BinaryOp::lt: return b - a - 1;
    case BinaryOp::le: return b - a;
    case BinaryOp::eq: return min(b - a, a - b);
    default: return max(b - a, a - b) - 1;
  }
}

std::optional<bool> holds_throughout(const Expr& margin, std::span<const Size> sizes) {
  const Box box = used_by(margin, sizes);
  try {
    const bool holds = evaluate_extent(margin, box, least_of(box)) >= 0;
    const Expr claim = holds ? margin : -1 - margin;
    if (holds_at_samples(claim, box) && Prover().proves(claim, box)) return holds;
  } catch (const Error&) {
    return std::nullopt;  // The arithmetic overflowed.
  }
  return std::nullopt;
}

std::string spelled(const Expr& e) {
  Substitution quoted;
  for (const Var& var : variables_of(e)) {
    if (!is_plain(var->name)) quoted.emplace_back(var, new_var("'" + var->name + "'"));
  }
  return to_string(substitute(e, quoted));
}

}  // namespace tw
