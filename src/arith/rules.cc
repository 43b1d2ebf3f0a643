#include "arith/rules.h"

#include <array>
#include <numeric>

#include "ir/build.h"
#include "support/integers.h"
#include "support/lists.h"

namespace tw {
namespace {

using Outcome = std::optional<Linear>;
constexpr BinaryOp kDiv = BinaryOp::floor_div;
constexpr BinaryOp kMod = BinaryOp::floor_mod;

/// The value of a positive constant, else 0.
int64_t positive(const Linear& form) {
  return form.is_constant() && form.constant > 0 ? form.constant : 0;
}

/// A form as `quotient * c + rest`, where `rest` has the terms that `c` does not divide.
struct Parts {
  Linear quotient;
  Linear rest;
};

Parts split_multiples(Linear form, int64_t c) {
  Linear quotient = form.extract([&](const Linear::Term& term) { return term.factor % c == 0; });
  for (Linear::Term& term : quotient.terms) term.factor /= c;
  quotient.constant = floor_div(form.constant, c);
  form.constant = floor_mod(form.constant, c);
  return {std::move(quotient), std::move(form)};
}

bool is_within(const Linear& form, const Linear& limit, const Facts& facts) {
  return facts.proves_nonnegative(form) && facts.proves_nonnegative(limit - form + -1);
}

template <BinaryOp Op>
Outcome drop_multiples(const Linear& a, const Linear& b, const Facts& facts) {
  const int64_t c = positive(b);
  if (c == 0) return std::nullopt;
  const auto [quotient, rest] = split_multiples(a, c);
  if (quotient == Linear()) return std::nullopt;
  const Linear result = apply_rules(Op, rest, b, facts);
  return Op == kDiv ? quotient + result : result;
}

template <BinaryOp Op>
Outcome known_quotient(const Linear& a, const Linear& b, const Facts& facts) {
  int64_t quotient = 0;
  if (b.is_constant()) {
    const Interval range = facts.bounds(a);
    if (range.lo == Interval::kLowest) return std::nullopt;
    quotient = floor_div(range.lo, b.constant);
    if (b.constant == 0) return Linear();
    if (b.constant < 0 && !range.is_point()) return std::nullopt;
  }
  const bool both_known = a.is_constant() && b.is_constant();
  if (!both_known && !is_within(a - b * quotient, b, facts)) return std::nullopt;
  return Op == kDiv ? Linear(quotient) : a - b * quotient;
}

template <BinaryOp Op>
Outcome shared_factor(const Linear& a, const Linear& b, const Facts& facts) {
  const int64_t c = positive(b);
  if (c == 0) return std::nullopt;
  for (const Linear::Term& term : a.terms) {
    const int64_t d = std::gcd(term.factor, c);
    if (d == 1 || d == c) continue;
    const auto [high, low] = split_multiples(a, d);
    if (!is_within(low, Linear(d), facts)) continue;
    const Linear result = apply_rules(Op, high, Linear(c / d), facts);
    return Op == kDiv ? result : result * d + low;
  }
  return std::nullopt;
}

Outcome nested_quotient(const Linear& a, const Linear& b, const Facts& facts) {
  const int64_t c = positive(b);
  if (c == 0 || a.terms.size() != 1 || a.terms[0].factor != 1) return std::nullopt;
  const Binary* inner = as_binary(a.terms[0].atom, kDiv);
  const int64_t d = inner != nullptr ? positive(Linear(inner->b)) : 0;
  if (d == 0 || d > kMaxExtent / c) return std::nullopt;
  return apply_rules(kDiv, Linear(inner->a) + Linear(a.constant) * d, b * d, facts);
}

Outcome nested_remainder(const Linear& a, const Linear& b, const Facts& facts) {
  const int64_t c = positive(b);
  for (const auto& [atom, factor] : a.terms) {
    const Binary* inner = as_binary(atom, kMod);
    const int64_t d = inner != nullptr ? positive(Linear(inner->b)) : 0;
    if (c == 0 || d == 0 || d % c != 0) continue;
    Linear unwrapped = a + Linear(inner->a) * factor;
    unwrapped.add(atom, -factor);
    return apply_rules(kMod, unwrapped, b, facts);
  }
  return std::nullopt;
}

template <BinaryOp Op>
Outcome known_order(const Linear& a, const Linear& b, const Facts& facts) {
  if (facts.proves_nonnegative(b - a)) return Op == BinaryOp::min ? a : b;
  if (facts.proves_nonnegative(a - b)) return Op == BinaryOp::min ? b : a;
  return std::nullopt;
}

constexpr std::array kRules = {
    Rule{kDiv, "(x * c + y) // c = x + y // c", drop_multiples<kDiv>},
    Rule{kDiv, "x // y = k, if 0 <= x - k * y < y", known_quotient<kDiv>},
    Rule{kDiv, "(x * d + y) // (c * d) = x // c, if 0 <= y < d", shared_factor<kDiv>},
    Rule{kDiv, "(x // d + k) // c = (x + k * d) // (c * d)", nested_quotient},
    Rule{kMod, "(x * c + y) % c = y % c", drop_multiples<kMod>},
    Rule{kMod, "x % y = x - k * y, if 0 <= x - k * y < y", known_quotient<kMod>},
    Rule{kMod, "(x * d + y) % (c * d) = x % c * d + y, if 0 <= y < d", shared_factor<kMod>},
    Rule{kMod, "(x % (c * d) * k + y) % c = (x * k + y) % c", nested_remainder},
    Rule{BinaryOp::min, "min(x, y) = x, if x <= y", known_order<BinaryOp::min>},
    Rule{BinaryOp::max, "max(x, y) = y, if x <= y", known_order<BinaryOp::max>},
};

}  // namespace

std::span<const Rule> rules() { return kRules; }

Linear apply_rules(BinaryOp op, const Linear& a, const Linear& b, const Facts& facts) {
  for (const Rule& rule : kRules) {
    if (rule.op != op) continue;
    if (Outcome result = rule.apply(a, b, facts)) return std::move(*result);
  }
  Linear atom;
  atom.add(binary(op, a.to_expr(), b.to_expr()), 1);
  return atom;
}

Linear recombine(Linear form, const Facts& facts) {
  if (form.terms.size() < 2) return form;
  for (const auto& [atom, factor] : form.terms) {
    const Binary* remainder = as_binary(atom, kMod);
    if (remainder == nullptr) continue;
    const Linear x(remainder->a);
    const Linear y(remainder->b);
    // By zero, neither part says anything about x.
    if (facts.bounds(y).lo <= 0) continue;
    const Linear whole(apply_rules(kDiv, x, y, facts).to_expr() * remainder->b);
    const Linear scaled = whole * factor;
    const bool present = all_of(scaled.terms, [&](const Linear::Term& term) {
      return form.factor_of(term.atom) == term.factor;
    });
    if (whole.is_constant() || !present) continue;
    Linear result = form - scaled + x * factor;
    result.add(atom, -factor);
    return recombine(std::move(result), facts);
  }
  return form;
}

}  // namespace tw
