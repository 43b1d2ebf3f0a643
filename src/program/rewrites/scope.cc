#include "program/rewrites/scope.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "arith/facts.h"
#include "ir/build.h"
#include "ir/equal.h"
#include "ir/rewrite.h"
#include "program/rewrites/drafts.h"
#include "support/lists.h"

namespace tw::program {
namespace {

/// As many as there can be indices in scope, each of which a round may deal with.
constexpr int kMostRounds = 16;

Expr with_known_sizes(const Program& program, const Expr& e) {
  return rewrite<Unary>(substitute(e, known_sizes(program)), [](const Ref<Unary>& node) -> Expr {
    const bool is_distance = node->op == UnaryOp::abs && node->a.dtype() == DType::index;
    return is_distance ? max(node->a, 0 - node->a) : Expr(node);
  });
}

Expr with_changed_parts(Expr e, const Scope& scope,
                        FunctionRef<std::optional<Expr>(const Scope&, const Expr&)> change) {
  if (std::optional<Expr> other = change(scope, e)) return *std::move(other);
  const auto* node = e.as<Reduce>();
  if (node == nullptr) {
    return map_children(std::move(e), [&](Expr child) {
      return with_changed_parts(std::move(child), scope, change);
    });
  }
  Reduce changed = *node;
  changed.term = with_changed_parts(node->term, scope.with(node->ranges), change);
  return changed.term.same_as(node->term) ? e : reduce(std::move(changed));
}

bool holds_under(const Scope& scope, const Expr& guard, const Expr& condition) {
  if (!guard.defined()) return scope.proves(condition);
  // The simplifier knows the guard inside its branch.
  const std::optional<Expr> value = scope.value_of(select(guard, condition, bool_imm(true)));
  const auto* choice = value ? value->as<Select>() : nullptr;
  return value && is_const(choice != nullptr ? choice->if_true : *value, 1);
}

bool reads_inside(const Scope& scope, const Expr& e, const Expr& guard) {
  const auto* read = e.as<Load>();
  for (size_t d = 0; read != nullptr && d < read->indices.size(); ++d) {
    const Expr& index = read->indices[d];
    if (index.dtype() != DType::index || !holds_under(scope, guard, le(0, index)) ||
        !holds_under(scope, guard, lt(index, read->buffer->shape[d])))
      return false;
  }
  const auto* node = e.as<Reduce>();
  return all_children(e, [&](const Expr& part) {
    const bool is_term = node != nullptr && part.same_as(node->term);
    return is_term ? reads_inside(scope.with(node->ranges), part, guard)
                   : reads_inside(scope, part, guard);
  });
}

/// Gives a subscript an axis in place of its indices, if the value has them nowhere else.
void merge_indices(const Scope& scope, const Expr& subscript, const Expr& extent,
                   Extraction& extraction) {
  const std::vector<size_t> own = axes_in(extraction.axes, subscript);
  const auto is_outer = [&](const Var& var) {
    return axis_of(extraction.axes, var) || is_size(scope.program(), var);
  };
  if (own.size() < 2 || !is_pure(subscript) || !all_of(variables_of(subscript), is_outer)) return;
  const IndexRange merged = {new_var(extraction.axes[own[0]].var->name), {}, extent};
  const Expr value = with_subscripts(extraction.value, [&](const Expr& at, const Expr& length) {
    return equal(at, subscript) && equal(length, extent) ? Expr(merged.var) : at;
  });
  const IndexRanges replaced = mapped(own, [&](size_t axis) { return extraction.axes[axis]; });
  if (!axes_in(replaced, value).empty() ||
      typical_points(scope.program(), {merged}) >= typical_points(scope.program(), replaced))
    return;
  Extraction result = {.value = value};
  for (size_t axis = 0; axis < extraction.axes.size(); ++axis) {
    if (axis != own[0] && contains(own, axis)) continue;
    result.axes.push_back(axis == own[0] ? merged : extraction.axes[axis]);
    result.subscripts.push_back(axis == own[0] ? subscript : extraction.subscripts[axis]);
  }
  extraction = std::move(result);
}

}  // namespace

Scope::Scope(const Program& program, IndexRanges ranges)
    : program_(program), ranges_(std::move(ranges)) {}

Scope Scope::with(const IndexRanges& inner) const {
  IndexRanges all = ranges_;
  append(all, inner);
  return {program_, std::move(all)};
}

std::optional<Expr> Scope::value_of(const Expr& e) const {
  if (!facts_) {
    const IndexRanges known =
        mapped(filtered(ranges_, [&](const IndexRange& r) { return is_fixed(program_, r); }),
               [&](const IndexRange& r) {
                 return IndexRange{r.var, {}, with_known_sizes(program_, r.end)};
               });
    facts_.emplace(program_, Define{known, 0});
  }
  return facts_->value_of(with_known_sizes(program_, e));
}

bool Scope::proves(const Expr& condition) const {
  const std::optional<Expr> value = value_of(condition);
  return value && is_const(*value, 1);
}

Interval Scope::bounds(const Expr& index) const {
  const std::optional<Expr> value = value_of(index);
  return value ? facts_->bounds(*value) : Interval();
}

IndexRanges Scope::used_by(const Expr& e) const {
  return filtered(ranges_, [&](const IndexRange& range) { return uses(e, range.var); });
}

bool Scope::is_safe(const Expr& e, const Expr& guard) const {
  return !looks_up(e) && reads_inside(*this, e, guard);
}

std::optional<Program> change_parts(const Program& program, PartRewriter change) {
  std::optional<Program> result;
  for (int round = 0; round < kMostRounds; ++round) {
    auto next = change_ops(result ? *result : program, [&](Program& made, const Op& op) {
      std::optional<Op> changed;
      const auto* define = op.as<Define>();
      if (define == nullptr) return changed;
      const Expr value = with_changed_parts(
          define->value, Scope(made, define->axes),
          [&](const Scope& scope, const Expr& part) { return change(made, op, scope, part); });
      if (!value.same_as(define->value))
        changed = {op.tensor, op.label, Define{define->axes, value}};
      return changed;
    });
    if (!next) break;
    result = without_unused(*next);
  }
  return result;
}

std::optional<Extraction> extraction_of(const Scope& scope, const Expr& part) {
  const IndexRanges used = scope.used_by(part);
  if (!are_fixed(scope.program(), used)) return std::nullopt;
  // It lies in memory as the reads of the highest rank do.
  std::vector<const Load*> loads = reads_of(part);
  std::ranges::stable_sort(loads, std::greater(), [](const Load* l) { return l->indices.size(); });
  std::vector<size_t> order;
  for (const Load* read : loads) {
    for (const Expr& subscript : read->indices) {
      for (const size_t axis : axes_in(used, subscript)) add_once(order, axis);
    }
  }
  for (size_t axis = used.size(); axis-- > 0;) {
    if (!contains(order, axis)) order.insert(order.begin(), axis);
  }
  Extraction extraction = {mapped(order, [&](size_t axis) { return used[axis]; }), part};
  extraction.subscripts = indices_of(extraction.axes);
  for (const Load* read : loads) {
    for (size_t d = 0; d < read->indices.size(); ++d)
      merge_indices(scope, read->indices[d], read->buffer->shape[d], extraction);
  }
  return extraction;
}

Expr extracted(Program& made, const std::string& name, const Extraction& extraction) {
  return element(add_definition(made, name, extraction.axes, extraction.value),
                 extraction.subscripts);
}

}  // namespace tw::program
