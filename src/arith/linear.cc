#include "arith/linear.h"

#include <algorithm>
#include <numeric>

#include "arith/interval.h"
#include "ir/build.h"
#include "ir/equal.h"
#include "ir/rewrite.h"
#include "support/integers.h"

namespace tw {
namespace {

// Multiplying out is worth it only while the result stays small.
constexpr size_t kMostProducts = 64;

/// `sum + a * b`. The lowest value is kept out, so that every coefficient can be negated.
int64_t add_product(int64_t sum, int64_t a, int64_t b) {
  int64_t result = 0;
  if (__builtin_mul_overflow(a, b, &result) || __builtin_add_overflow(sum, result, &result) ||
      result == Interval::kLowest) {
    fail("index arithmetic does not fit 64 bits");
  }
  return result;
}

void collect_factors(const Expr& atom, std::vector<Expr>& factors) {
  if (const Binary* both = as_binary(atom, BinaryOp::mul)) {
    collect_factors(both->a, factors);
    collect_factors(both->b, factors);
  } else {
    factors.push_back(atom);
  }
}

Expr product_atom(const Expr& a, const Expr& b) {
  return product(atoms_of(binary(BinaryOp::mul, a, b)));
}

void accumulate(Linear& form, const Expr& e, int64_t factor);

void accumulate_product(Linear& form, const Expr& e, const Binary& node, int64_t factor) {
  if (const auto scale = as_int(node.b)) {
    accumulate(form, node.a, add_product(0, factor, *scale));
    return;
  }
  const Linear a(node.a);
  const Linear b(node.b);
  if (a.terms.size() * b.terms.size() > kMostProducts) {
    form.add(e, factor);
    return;
  }
  form.add(a, add_product(0, factor, b.constant));
  for (const Linear::Term& y : b.terms) {
    const int64_t scale = add_product(0, factor, y.factor);
    form.add(y.atom, add_product(0, scale, a.constant));
    for (const Linear::Term& x : a.terms) {
      form.add(product_atom(x.atom, y.atom), add_product(0, scale, x.factor));
    }
  }
}

void accumulate(Linear& form, const Expr& e, int64_t factor) {
  const auto* node = e.as<Binary>();
  if (const auto value = as_int(e)) {
    form.constant = add_product(form.constant, *value, factor);
  } else if (node != nullptr && (node->op == BinaryOp::add || node->op == BinaryOp::sub)) {
    accumulate(form, node->a, factor);
    accumulate(form, node->b, node->op == BinaryOp::add ? factor : -factor);
  } else if (node != nullptr && node->op == BinaryOp::mul) {
    accumulate_product(form, e, *node, factor);
  } else if (const auto* sign = e.as<Unary>(); sign != nullptr && sign->op == UnaryOp::neg) {
    accumulate(form, sign->a, -factor);
  } else {
    form.add(e, factor);
  }
}

}  // namespace

const Binary* as_division(const Expr& e) {
  const Binary* quotient = as_binary(e, BinaryOp::floor_div);
  return quotient != nullptr ? quotient : as_binary(e, BinaryOp::floor_mod);
}

size_t find_or_add(std::vector<Expr>& list, const Expr& e) {
  size_t position = 0;
  while (position < list.size() && !equal(list[position], e)) ++position;
  if (position == list.size()) list.push_back(e);
  return position;
}

std::vector<Expr> atoms_of(const Expr& atom) {
  std::vector<Expr> factors;
  collect_factors(atom, factors);
  std::ranges::sort(factors, ExprOrder());
  return factors;
}

Linear::Linear(const Expr& e) { accumulate(*this, e, 1); }

Expr Linear::to_expr() const {
  // Large strides come first. They tend to belong to outer loops, so that the sums which an inner
  // loop leaves unchanged are subtrees.
  std::vector<Term> ordered = terms;
  std::ranges::stable_sort(ordered, std::greater<>(),
                           [](const Term& term) { return std::abs(term.factor); });
  Expr sum;
  for (const auto& [atom, factor] : ordered) {
    if (factor > 0) sum = sum.defined() ? std::move(sum) + atom * factor : atom * factor;
  }
  const int64_t left_over = sum.defined() ? constant : 0;
  if (!sum.defined()) sum = constant;
  for (const auto& [atom, factor] : ordered) {
    if (factor < 0) sum = std::move(sum) - atom * -factor;
  }
  return left_over < 0 ? std::move(sum) - -left_over : std::move(sum) + left_over;
}

int64_t Linear::factor_of(const Expr& atom) const {
  for (const Term& term : terms) {
    if (equal(term.atom, atom)) return term.factor;
  }
  return 0;
}

int64_t Linear::common_factor() const {
  int64_t divisor = 0;
  for (const Term& term : terms) divisor = std::gcd(divisor, term.factor);
  return divisor;
}

void Linear::add(const Expr& atom, int64_t factor) {
  if (factor == 0) return;
  const auto place = std::ranges::lower_bound(terms, atom, ExprOrder(), &Term::atom);
  if (place == terms.end() || !equal(place->atom, atom)) {
    terms.insert(place, {atom, factor});
    return;
  }
  place->factor = add_product(place->factor, factor, 1);
  if (place->factor == 0) terms.erase(place);
}

void Linear::add(const Linear& other, int64_t factor) {
  constant = add_product(constant, other.constant, factor);
  for (const Term& term : other.terms) add(term.atom, add_product(0, term.factor, factor));
}

bool Linear::operator==(const Linear& other) const {
  return constant == other.constant &&
         std::ranges::equal(terms, other.terms, [](const Term& a, const Term& b) {
           return a.factor == b.factor && equal(a.atom, b.atom);
         });
}

Linear operator+(Linear a, const Linear& b) {
  a.add(b);
  return a;
}

Linear operator-(Linear a, const Linear& b) {
  a.add(b, -1);
  return a;
}

Linear operator+(Linear a, int64_t b) {
  a.constant = add_product(a.constant, b, 1);
  return a;
}

Linear operator*(const Linear& a, int64_t b) {
  Linear result;
  result.add(a, b);
  return result;
}

std::optional<Linear> slack_of(const Expr& condition) {
  const auto* node = condition.as<Binary>();
  if (node == nullptr || (node->op != BinaryOp::lt && node->op != BinaryOp::le) ||
      node->a.type() != DType::index) {
    return std::nullopt;
  }
  Linear slack(node->op == BinaryOp::lt ? -1 : 0);
  accumulate(slack, node->b, 1);
  accumulate(slack, node->a, -1);
  return slack;
}

std::optional<Bound> bound_on(const Expr& condition, const Var& var) {
  Linear rest = slack_of(condition).value_or(Linear());
  const int64_t step = rest.factor_of(var);
  rest.add(var, -step);
  if (step == 0 || uses(rest.to_expr(), var)) return std::nullopt;
  return Bound{step, std::move(rest)};
}

Linear reduced(Linear slack) {
  const int64_t divisor = slack.common_factor();
  if (divisor <= 1) return slack;
  for (Linear::Term& term : slack.terms) term.factor /= divisor;
  slack.constant = floor_div(slack.constant, divisor);
  return slack;
}

Expr nonnegative(Linear form) {
  if (form.is_constant()) return bool_imm(form.constant >= 0);
  form = reduced(std::move(form));
  const Linear lower = form.extract([](const Linear::Term& term) { return term.factor < 0; }) * -1;
  if (!lower.is_constant()) return lt(lower.to_expr(), (std::move(form) + 1).to_expr());
  const int64_t least = -std::exchange(form.constant, 0);
  return le(least, form.to_expr());
}

}  // namespace tw
