#include "program/sizes/extents.h"

#include <algorithm>
#include <utility>

#include "arith/polynomial.h"
#include "arith/simplify.h"
#include "ir/build.h"
#include "ir/equal.h"
#include "support/error.h"
#include "support/lists.h"

namespace tw::program {
namespace {

/// The divisor, if the atom is `op` by a positive number. Else 0.
int64_t divisor_of(const Expr& atom, BinaryOp op) {
  const Binary* node = as_binary(atom, op);
  return node != nullptr ? std::max<int64_t>(as_int(node->b).value_or(0), 0) : 0;
}

/// `a // c`, where a dividend that only falls is turned into one that only rises.
Linear rising_quotient(const Linear& a, int64_t c, Facts& facts) {
  const bool falls = all_of(a.terms, [](const Linear::Term& term) { return term.factor < 0; });
  const Linear dividend = falls ? a * -1 + (c - 1) : a;
  return Linear(simplify(floor_div(dividend.to_expr(), c), facts)) * (falls ? -1 : 1);
}

/// Writes a rounded extent as a multiple of one quotient, which a reshape can then divide.
///
///   n + (-n) % 7    =>    7 * ((n + 6) // 7)
Expr in_quotients(Expr e, Facts& facts) {
  const Linear written(e);
  Linear form = written;
  for (const auto& [atom, factor] : written.terms) {
    const int64_t modulus = divisor_of(atom, BinaryOp::floor_mod);
    const int64_t divisor = std::max(modulus, divisor_of(atom, BinaryOp::floor_div));
    if (divisor == 0 || form.factor_of(atom) != factor) continue;
    const Linear dividend(atom.as<Binary>()->a);
    const Linear quotient = rising_quotient(dividend, divisor, facts);
    Linear other = form + (modulus > 0 ? dividend - quotient * divisor : quotient) * factor;
    other.add(atom, -factor);
    if (modulus == 0 || other.terms.size() < form.terms.size()) form = std::move(other);
  }
  return form == written ? e : form.to_expr();
}

}  // namespace

Expr Extents::simplified(Expr e) const {
  // Nested clamps can double an expression at each operator of a long chain.
  constexpr int64_t kMostNodes = 512;
  if (as_int(e)) return e;
  e = simplify(space_.resolved(std::move(e)), space_.facts());
  if (node_count(e) > kMostNodes) fail_over_range("a shape is too complex to work out", e);
  return e.dtype() == DType::index ? in_quotients(std::move(e), space_.facts()) : e;
}

Expr Extents::with_simple_sides(const Expr& comparison) const {
  const auto* node = comparison.as<Binary>();
  return node == nullptr ? comparison : binary(node->op, simplified(node->a), simplified(node->b));
}

std::optional<bool> Extents::truth_of(const Expr& condition) const {
  if (const auto known = as_int(simplified(condition))) return *known != 0;
  const Expr comparison = with_simple_sides(condition);
  if (space_.is_checked(comparison)) return true;
  if (std::exchange(answered_at_, space_.revision()) != space_.revision()) answers_.clear();
  const auto [entry, is_new] = answers_.try_emplace(comparison);
  if (is_new) entry->second = holds_throughout(margin_of(comparison), space_.sizes_in(comparison));
  return entry->second;
}

bool Extents::same(const Expr& a, const Expr& b) const {
  if (as_int(a) && as_int(b)) return as_int(a) == as_int(b);
  return equal(a, b) || proves(eq(a, b));
}

bool Extents::same(const Dims& a, const Dims& b) const {
  return std::ranges::equal(a, b, [&](const Expr& x, const Expr& y) { return same(x, y); });
}

std::optional<Expr> Extents::quotient(const Expr& a, const Expr& b) const {
  const std::optional<Linear> whole = exact_quotient(Linear(simplified(a)), Linear(simplified(b)));
  return whole ? std::optional(simplified(whole->to_expr())) : std::nullopt;
}

Expr Extents::indicator(const Expr& condition) const {
  if (const std::optional<bool> known = truth_of(condition)) return *known ? 1 : 0;
  const auto* node = condition.as<Binary>();
  if (node->op == BinaryOp::eq)
    return simplified(1 - indicator(binary(BinaryOp::ne, node->a, node->b)));
  // Whether a remainder is left is the step between the quotient rounded down and rounded up.
  const Expr gap = simplified(margin_of(condition) + 1);
  if (const int64_t modulus = divisor_of(gap, BinaryOp::floor_mod)) {
    const Expr& dividend = gap.as<Binary>()->a;
    return simplified(ceil_div(dividend, modulus) - floor_div(dividend, modulus));
  }
  return simplified(min(max(gap, 0), 1));
}

Expr Extents::choose(const Expr& indicator, const Expr& a, const Expr& b) const {
  if (const auto known = as_int(indicator)) return *known != 0 ? a : b;
  Expr blend = simplified(b + (a - b) * indicator);
  // Most choices are a clamp or a rounding in other words, and more follows from those forms.
  Dims plainer = {a, b, min(a, b), max(a, b)};
  visit<Binary>(blend, [&](const Binary& node) {
    if (node.op != BinaryOp::floor_div && node.op != BinaryOp::floor_mod) return;
    plainer.push_back(floor_mod(a, node.b));
    plainer.push_back(floor_mod(b, node.b));
  });
  for (const Expr& form : plainer) {
    if (node_count(simplified(form)) < node_count(blend) && same(form, blend))
      return simplified(form);
  }
  return blend;
}

bool Extents::decide(const Expr& condition) const {
  if (const std::optional<bool> known = truth_of(condition)) return *known;
  fail_over_range(fmt::format("a shape or a branch depends on whether {}", describe(condition)),
                  condition);
}

int64_t Extents::fixed(const Expr& e, std::string_view what) const {
  if (const auto value = as_int(simplified(e))) return *value;
  fail_over_range(fmt::format("{} must be one number, but is {}", what, describe(e)), e);
}

void Extents::fail_over_range(std::string_view problem, const Expr& cause) const {
  const std::vector<std::string> sizes = space_.describe_sizes(cause);
  std::string message(problem);
  if (space_.is_found(cause)) {
    message += ", which depends on data";
  } else if (!sizes.empty()) {
    message += fmt::format("; fix the size {}, or narrow its range", joined(sizes, " or "));
  }
  throw NoSingleForm(message);
}

std::string Extents::describe(const Dims& shape) const {
  return fmt::format("[{}]", joined(mapped(shape, [&](const Expr& e) { return describe(e); })));
}

}  // namespace tw::program
