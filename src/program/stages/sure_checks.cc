#include "program/stages/sure_checks.h"

#include <algorithm>
#include <cstdlib>
#include <ranges>

#include "analysis/conditions.h"
#include "arith/linear.h"
#include "arith/simplify.h"
#include "ir/build.h"
#include "ir/rewrite.h"
#include "program/formulas.h"
#include "support/lists.h"

namespace tw::program {
namespace {

const Axis* axis_named(const Expr& e, const Draft& stage) {
  const auto found =
      std::ranges::find_if(stage.axes, [&](const Axis& axis) { return axis.var.same_as(e); });
  return found == stage.axes.end() ? nullptr : &*found;
}

/// Whether it is one or more comparisons of data joined by `or`, which only the data can decide.
bool compares_data(const Expr& e) {
  const auto* node = e.as<Binary>();
  if (node == nullptr) return false;
  if (node->op == BinaryOp::bit_or) return compares_data(node->a) && compares_data(node->b);
  return is_comparison(node->op) && node->a.dtype() != DType::index &&
         node->a.dtype() != DType::boolean;
}

/// Whether it is a part of a ragged range or of a scatter's address, which some point satisfies.
bool places_point(const Expr& e) {
  const auto* node = e.as<Binary>();
  return node != nullptr && node->a.dtype() == DType::index &&
         (has_node<CheckedIndex>(e) || node->op == BinaryOp::eq);
}

/// Whether a sum of axes, such as `2 * i + r - 1`, takes every value in [0, extent).
bool sweeps(const Linear& line, const Expr& extent, const Draft& stage, const Facts& facts) {
  Linear least = line;
  Linear moving = least.extract([&](const auto& term) { return uses_any(term.atom, stage.axes); });
  std::ranges::sort(moving.terms, {}, [](const auto& term) { return std::abs(term.factor); });
  Linear span;
  for (const auto& [atom, factor] : moving.terms) {
    const Axis* axis = axis_named(atom, stage);
    if (axis == nullptr || !facts.proves(lt(std::abs(factor) - 2, span.to_expr()))) return false;
    const Linear reach = (Linear(axis->extent) + -1) * std::abs(factor);
    span = span + reach;
    if (factor < 0) least = least - reach;
  }
  return facts.proves(le(least.to_expr(), 0)) &&
         facts.proves(le(extent - 1, (least + span).to_expr()));
}

}  // namespace

const Axis* confined_axis(const Expr& condition, const Draft& stage) {
  const auto* node = condition.as<Binary>();
  const bool confines = node != nullptr && (node->op == BinaryOp::lt || node->op == BinaryOp::eq);
  const Axis* axis = confines ? axis_named(node->a, stage) : nullptr;
  return axis != nullptr && has_node<CheckedIndex>(node->b) ? axis : nullptr;
}

SureChecks::SureChecks(const Func& func, const std::vector<Nest>& nests) : facts_(func) {
  for (const Param& param : func.params) used_.insert(param.buffer);
  data_ = used_;
  for (const Nest& nest : nests) {
    for (const Draft& stage : nest.stages) {
      if (contains(nest.scanned, stage.buffer) || is_data(stage.value)) data_.insert(stage.buffer);
      if (stage.reducer == Reducer::none && find_param(func, stage.buffer) == nullptr &&
          may_become_choice(stage.value)) {
        choices_.insert(stage.buffer);
      }
    }
  }
  const Draft* last = nullptr;  // Of the definition in hand.
  for (const Nest& nest : std::views::reverse(nests)) {
    for (const Draft& stage : std::views::reverse(nest.stages)) {
      if (last == nullptr || last->definition != stage.definition) last = &stage;
      // An embedded reduction with a check is guarded by all the conditions around it.
      if (is_wholly_used(*last) && has_node<CheckedIndex>(stage.value)) used_.insert(stage.buffer);
      if (is_wholly_used(stage)) note_reads(stage.value, stage);
    }
  }
}

bool SureChecks::may_skip_part(const Expr& e, const Draft& stage) const {
  if (e.dtype() != DType::boolean) return false;
  const auto may_have_no_room = [&](const Expr& part) {
    const Axis* axis = confined_axis(part, stage);
    return axis != nullptr && !facts_.proves(lt(0, axis->extent));
  };
  const std::vector<Expr> parts = conjuncts(e);
  if (any_of(parts, may_have_no_room)) return true;
  if (parts.size() == 1) return as_binary(e, BinaryOp::bit_or) != nullptr && !compares_data(e);
  return !all_of(parts, places_point);
}

bool SureChecks::may_skip_condition(const Select& choice) const {
  return may_become_choice(choice.condition) || may_become_choice(choice.if_true) ||
         may_become_choice(choice.if_false);
}

bool SureChecks::may_become_choice(const Expr& e) const {
  if (const auto* read = e.as<Load>()) return choices_.contains(read->buffer);
  const auto* choice = e.as<Select>();
  return choice != nullptr &&
         (!is_data(e.dtype() == DType::boolean ? e : choice->condition) ||
          may_become_choice(choice->if_true) || may_become_choice(choice->if_false));
}

bool SureChecks::is_data(const Expr& e) const {
  if (const auto* read = e.as<Load>()) return data_.contains(read->buffer);
  return e.dtype() != DType::index && has_node<Load>(e) && all_children(e, [&](const Expr& child) {
           return child.as<IntImm>() != nullptr || child.as<FloatImm>() != nullptr ||
                  is_data(child);
         });
}

/// Once inlined, a tensor's checks stand where its read does.
void SureChecks::note_reads(const Expr& e, const Draft& stage) {
  if (may_skip_part(e, stage)) return;
  if (const auto* choice = e.as<Select>()) {
    if (!may_skip_condition(*choice)) note_reads(choice->condition, stage);
    return;
  }
  if (const auto* read = e.as<Load>();
      read != nullptr && !used_.contains(read->buffer) && reads_all(*read, stage)) {
    used_.insert(read->buffer);
  }
  each_child(e, [&](const Expr& child) { note_reads(child, stage); });
}

/// An edge may be clamped, mirrored or periodic: such a subscript is a sum of axes inside the
/// tensor.
bool SureChecks::takes_all(const Expr& subscript, const Expr& extent, const Draft& stage) {
  if (holds_data(subscript)) return false;
  bool found = false;
  visit_exprs(subscript, [&](const Expr& line) {
    if (found || line.dtype() != DType::index || !sweeps(Linear(line), extent, stage, facts_))
      return;
    const Facts::Scope scope(facts_);
    facts_.assume(le(0, line));
    facts_.assume(lt(line, extent));
    found = line.same_as(subscript) || is_const(simplify(subscript - line, facts_), 0);
  });
  return found;
}

bool SureChecks::reads_all(const Load& read, const Draft& stage) {
  const std::vector<Expr>& shape = read.buffer->shape;
  const Facts::Scope scope(facts_);
  for (const Expr& extent : shape) facts_.assume(lt(0, extent));
  std::vector<Var> walking;
  for (size_t d = 0; d < shape.size(); ++d) {
    if (is_const(shape[d], 1)) continue;
    const Expr& subscript = read.indices[d];
    if (uses_any(subscript, walking) || !takes_all(subscript, shape[d], stage)) return false;
    for (const Axis& axis : stage.axes) {
      if (uses(subscript, axis.var)) walking.push_back(axis.var);
    }
  }
  return all_of(stage.axes, [&](const Axis& axis) {
    return (uses_any(axis.var, walking) && contains_equal(read.indices, axis.var)) ||
           facts_.proves(lt(0, axis.extent));
  });
}

}  // namespace tw::program
