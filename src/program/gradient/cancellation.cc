// Follows that amount through the formulas. `exp` turns a shift into a factor, which passes through
// sums and products until a quotient or a `log` takes it out again.
#include "program/gradient/cancellation.h"

#include <cmath>
#include <map>
#include <optional>

#include "analysis/find.h"
#include "ir/build.h"
#include "program/dataflow.h"

namespace tw::program {
namespace {

/// A value grows by `times * amount`, or if it `scales`, by the factor `exp(times * amount)`. In
/// the amount, the tensor's elements stand for what is added to them.
struct Change {
  int times = 0;
  bool scales = false;
  Expr amount;

  Change inverse() const { return {-times, scales, amount}; }
  bool is_like(const Change& other) const {
    return scales == other.scales && equal(amount, other.amount);
  }
};
/// Nothing for any other effect.
using Effect = std::optional<Change>;

/// Of adding two values that shift, or multiplying two that scale.
Effect joined_change(const Change& a, const Change& b, bool scales) {
  if ((a.times != 0 && a.scales != scales) || (b.times != 0 && b.scales != scales))
    return std::nullopt;
  if (a.times == 0 || b.times == 0) return a.times == 0 ? b : a;
  return a.is_like(b) ? Effect({a.times + b.times, scales, a.amount}) : std::nullopt;
}

Effect same_change(const Change& a, const Change& b) {
  return a.times == b.times && (a.times == 0 || a.is_like(b)) ? Effect(a) : std::nullopt;
}

class ChangeFollower {
 public:
  explicit ChangeFollower(const Program& program) : program_(program) {}

  bool cancels(const Buffer& tensor) {
    changed_[tensor] = Change{1, false, element(tensor, indices_of(ranges_of(program_[tensor])))};
    const std::span<const Op> later =
        std::span(program_.ops()).subspan(program_.position_of(tensor));
    for (const Op& op : later.subspan(1)) {
      if (!any_of(operands_of(op), [&](const Buffer& own) { return changed_.contains(own); }))
        continue;
      if (op.as<Define>() == nullptr || is_scan(op)) return false;
      const Effect effect = of(op.as<Define>()->value);
      if (!effect) return false;
      if (effect->times != 0) changed_[op.tensor] = *effect;
    }
    return !any_of(program_.outputs, [&](const Output& o) { return changed_.contains(o.tensor); });
  }

 private:
  bool stays(const Expr& e) const {
    const Effect effect = of(e);
    return effect && effect->times == 0;
  }

  Effect of(const Expr& e) const {
    if (const auto* node = e.as<Binary>()) return of(*node);
    if (const auto* node = e.as<Select>()) return of(*node);
    if (const auto* node = e.as<Reduce>()) return of(*node);
    if (const auto* node = e.as<Unary>()) return of(*node);
    if (const auto* node = e.as<Cast>(); node != nullptr && is_float(e.dtype()))
      return of(node->value);
    if (!all_children(e, [&](const Expr& child) { return stays(child); })) return std::nullopt;
    const auto* read = e.as<Load>();
    if (read == nullptr || !changed_.contains(read->buffer)) return Change();
    Change change = changed_.at(read->buffer);
    change.amount = at_indices(change.amount, ranges_of(program_[read->buffer]), read->indices);
    return change;
  }

  Effect of(const Unary& node) const {
    Effect a = of(node.a);
    if (!a || a->times == 0) return a;
    if (node.op == UnaryOp::neg) return a->scales ? *a : a->inverse();
    if (node.op != (a->scales ? UnaryOp::log : UnaryOp::exp)) return std::nullopt;
    return Change{a->times, !a->scales, a->amount};
  }

  Effect of(const Binary& node) const {
    const Effect a = of(node.a);
    Effect b = a ? of(node.b) : std::nullopt;
    if (!a || !b || (a->times == 0 && b->times == 0)) return b;
    const bool scales = a->times != 0 ? a->scales : b->scales;
    const Change second = node.op == BinaryOp::sub || node.op == BinaryOp::div ? b->inverse() : *b;
    if (node.op == BinaryOp::add || node.op == BinaryOp::sub)
      return scales ? same_change(*a, *b) : joined_change(*a, second, false);
    if (node.op != BinaryOp::mul && node.op != BinaryOp::div) return std::nullopt;
    if (scales) return joined_change(*a, second, true);
    if (b->times == 0) return Change{a->times, false, binary(node.op, a->amount, node.b)};
    const bool is_multiple = a->times == 0 && node.op == BinaryOp::mul;
    return is_multiple ? Effect({b->times, false, b->amount * node.a}) : std::nullopt;
  }

  Effect of(const Select& node) const {
    Effect a = of(node.if_true);
    const Effect b = of(node.if_false);
    if (!a || !b || !stays(node.condition)) return std::nullopt;
    // No factor changes 0, and no shift an infinity.
    const auto absorbs = [](const Expr& side, const Change& change) {
      const auto* constant = side.as<FloatImm>();
      return constant != nullptr &&
             (change.scales ? constant->value == 0 : std::isinf(constant->value));
    };
    if (absorbs(node.if_false, *a)) return a;
    return absorbs(node.if_true, *b) ? b : same_change(*a, *b);
  }

  Effect of(const Reduce& node) const {
    for (const IndexRange& range : node.ranges) {
      if (!stays(range.end) || (range.start.defined() && !stays(range.start))) return std::nullopt;
    }
    if (node.place.defined() && !stays(node.place)) return std::nullopt;
    Effect term = of(node.term);
    if (!term || term->times == 0) return term;
    const bool passes =
        node.reducer == Reducer::sum && term->scales && !uses_any(term->amount, node.ranges);
    return passes ? term : std::nullopt;
  }

  const Program& program_;
  std::map<Buffer, Change> changed_;
};

}  // namespace

bool cancels_out(const Program& program, const Buffer& tensor) {
  return ChangeFollower(program).cancels(tensor);
}

}  // namespace tw::program
