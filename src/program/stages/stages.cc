#include "program/stages/stages.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <span>
#include <utility>

#include "analysis/find.h"
#include "ir/build.h"
#include "ir/print.h"
#include "program/faults.h"
#include "program/formulas.h"
#include "support/lists.h"

namespace tw::program {
namespace {

constexpr int64_t kMostBytes = int64_t{1} << 62;

/// A block in new loops, but for the axes that `shared` gives a loop.
Stmt nest_of(Draft draft, const Substitution& shared) {
  if (draft.order.empty())
    draft.order = mapped(draft.axes, [](const Axis& axis) { return axis.var; });
  // Several stages come from one definition, and each has variables of its own.
  Substitution renamed;
  const std::vector<Axis> written = draft.axes;
  for (Axis& axis : draft.axes) {
    Var own = new_var(axis.var->name);
    renamed.emplace_back(std::exchange(axis.var, own), own);
  }
  std::map<uint64_t, Axis> unshared;
  std::vector<Expr> indices;
  for (size_t i = 0; Axis& axis : draft.axes) {
    const Var& var = written[i++].var;
    axis.binding = substitute(Expr(var), shared);
    if (axis.kind == AxisKind::spatial) indices.push_back(axis.var);
    if (!axis.binding.same_as(var)) continue;
    axis.binding = new_var(var->name);
    unshared[var->id] = axis;
  }
  Stmt nest = Block{.id = new_block_id(),
                    .name = std::move(draft.name),
                    .role = draft.role,
                    .axes = std::move(draft.axes),
                    .body = Store{draft.buffer, indices,
                                  substitute(std::move(draft.value), renamed), draft.reducer}};
  for (const Var& var : std::views::reverse(draft.order)) {
    const auto own = unshared.find(var->id);
    if (own == unshared.end()) continue;
    nest = For{Var(own->second.binding), own->second.extent, LoopKind::serial, std::move(nest)};
  }
  return nest;
}

std::vector<Axis> axes_of(const std::vector<Span>& spans) {
  return mapped(spans, [](const Span& span) { return span.axis; });
}

std::vector<Axis> concatenated(std::vector<Axis> first, const std::vector<Axis>& second) {
  append(first, second);
  return first;
}

/// Whether `term` is the extreme of its kind, or is a NaN, which wins.
Expr reaches(Expr term, Expr extreme, Reducer reducer) {
  if (!is_float(term.dtype())) return eq(std::move(term), std::move(extreme));
  Expr is_nan = binary(BinaryOp::ne, term, term);
  return binary(BinaryOp::bit_or, reducer == Reducer::max ? le(extreme, term) : le(term, extreme),
                std::move(is_nan));
}

/// `stages` of the nest, from their shared loops at `depth` in. `outer` has the axes of the others.
Stmt loops_of(const Nest& nest, std::span<const Draft> stages, size_t depth,
              const Substitution& outer) {
  const auto loop_of = [&](const Draft& stage) -> const SharedLoop* {
    const auto own = std::ranges::find(nest.shared, stage.definition, &ScanLoops::definition);
    return own != nest.shared.end() && depth < own->loops.size() ? &own->loops[depth] : nullptr;
  };
  std::vector<Stmt> parts;
  while (!stages.empty()) {
    const SharedLoop* loop = loop_of(stages[0]);
    if (loop == nullptr) {
      parts.push_back(nest_of(stages[0], outer));
      stages = stages.subspan(1);
      continue;
    }
    const Var var = new_var(loop->var->name);
    const Expr value = loop->is_backward ? loop->extent - 1 - var : Expr(var);
    Substitution inner = outer;
    size_t count = 0;
    for (const Draft& stage : stages) {
      const SharedLoop* own = loop_of(stage);
      if (own == nullptr || own->var != loop->var) break;
      inner.emplace_back(own->axis, value);
      ++count;
    }
    parts.emplace_back(For{var, loop->extent, LoopKind::serial,
                           loops_of(nest, stages.first(count), depth + 1, inner)});
    stages = stages.subspan(count);
  }
  return seq(std::move(parts));
}

}  // namespace

Expr where(const std::vector<Expr>& conditions, Expr value, const Expr& otherwise) {
  for (const Expr& condition : std::views::reverse(conditions)) {
    value = select(condition, std::move(value), otherwise);
  }
  return value;
}

std::vector<Expr> conditions_of(const std::vector<Span>& spans) {
  return filtered(mapped(spans, [](const Span& span) { return span.condition; }),
                  [](const Expr& condition) { return condition.defined(); });
}

bool Stages::may_fail(const Expr& e) const {
  return any_node<CheckedIndex>(e, can_fail) ||
         any_node<Load>(e, [&](const Load& read) { return fallible_.contains(read.buffer); });
}

Expr Stages::short_circuit(Expr a, bool runs_if, Expr b, Domain& domain) const {
  const auto is_safe = [&](const Expr& e) { return domain.is_safe(e) && !may_fail(e); };
  if (is_const(b, runs_if ? 1 : 0)) return a;
  if (as_int(b) && is_safe(a)) return b;
  if (is_safe(b)) {
    return binary(runs_if ? BinaryOp::bit_and : BinaryOp::bit_or, std::move(a), std::move(b));
  }
  return runs_if ? select(std::move(a), std::move(b), bool_imm(false))
                 : select(std::move(a), bool_imm(true), std::move(b));
}

Buffer Stages::new_buffer(std::string name, DType dtype, std::vector<Expr> shape, Offset at) const {
  // An empty tensor counts too, since its strides are still computed.
  int64_t bytes = size_of(dtype);
  for (const Expr& extent : shape) {
    const int64_t count = std::max<int64_t>(as_int(extent).value_or(1), 1);
    if (__builtin_mul_overflow(bytes, count, &bytes) || bytes > kMostBytes) {
      text_.fail(at, "'{}' is too large: {}[{}] would take more than 2^62 bytes", name,
                 name_of(dtype), joined(mapped(shape, [](const Expr& e) { return to_string(e); })));
    }
  }
  return {std::move(name), dtype, std::move(shape)};
}

Buffer Stages::new_temp(std::string name, DType dtype, const std::vector<Axis>& axes, Offset at) {
  std::vector<Expr> shape = mapped(axes, [](const Axis& axis) { return axis.extent; });
  func_.temps.push_back({new_buffer(std::move(name), dtype, std::move(shape), at)});
  return func_.temps.back().buffer;
}

Buffer Stages::written_for(const Buffer& buffer) const {
  const Param* param = find_param(func_, buffer);
  return param != nullptr ? param->buffer : buffer;
}

void Stages::note(Draft& draft) {
  draft.definition = definition_;
  if (!may_fail(draft.value)) return;
  has_checks_ = true;
  if (find_param(func_, draft.buffer) == nullptr && !draft.takes_points)
    fallible_.insert(draft.buffer);
}

void Stages::add(Draft draft) {
  note(draft);
  const auto is_held_back = [&](const Load& read) { return contains(cycle_, read.buffer); };
  if (!contains(cycle_, draft.buffer) && !any_node<Load>(draft.value, is_held_back)) {
    nests_.push_back({{std::move(draft)}});
    return;
  }
  cycle_.push_back(draft.buffer);
  scan_.stages.push_back(std::move(draft));
}

void Stages::begin_scan(const std::vector<Buffer>& scanned) {
  cycle_ = scan_.scanned = scanned;
  for (Temp& temp : func_.temps) temp.stays_whole |= contains(scanned, temp.buffer);
}

void Stages::end_scan(std::vector<ScanLoops> shared) {
  cycle_.clear();
  // One tensor may have read another before that was known to have a check.
  if (any_of(scan_.stages, [&](const Draft& stage) { return may_fail(stage.value); })) {
    for (const Buffer& buffer : scan_.scanned) {
      if (find_param(func_, buffer) == nullptr) fallible_.insert(buffer);
    }
  }
  std::ranges::stable_sort(scan_.stages, {}, [&](const Draft& stage) {
    return std::ranges::find(shared, stage.definition, &ScanLoops::definition);
  });
  scan_.shared = std::move(shared);
  nests_.push_back(std::exchange(scan_, {}));
}

void Stages::define(const Buffer& buffer, std::vector<Axis> axes, Expr value, Reducer reducer) {
  add({buffer->name, BlockRole::compute, buffer, std::move(axes), std::move(value), reducer});
}

void Stages::define(const Buffer& buffer, const std::vector<Axis>& spatial,
                    const Reduction& reduction, const Expr& guard) {
  const auto reduce = [&](const Buffer& target, Expr term, Reducer reducer) {
    Expr identity = is_sort(reducer) ? number(term.type(), 0) : identity_of(reducer, term.dtype());
    term = where(conditions_of(reduction.spans), std::move(term), identity);
    if (guard.defined()) term = is_const(guard, 0) ? identity : select(guard, term, identity);
    define(target, concatenated(spatial, axes_of(reduction.spans)), std::move(term), reducer);
  };
  if (!reduction.finds_position) {
    reduce(buffer, reduction.term, reduction.reducer);
    return;
  }
  const Buffer extreme = new_temp(fmt::format("{}.{}", buffer->name, name_of(reduction.reducer)),
                                  reduction.term.dtype(), spatial, reduction.at);
  reduce(extreme, reduction.term, reduction.reducer);
  reduce(buffer,
         select(reaches(reduction.term, load(extreme, indices_of(spatial)), reduction.reducer),
                converted(DType::i64, reduction.spans[0].axis.var),
                identity_of(Reducer::min, DType::i64)),
         Reducer::min);
}

/// The condition under which `domain` holds the points of a stage that has only the axes `kept`.
/// Empty if it holds them all.
Expr Stages::guard_of(Domain& domain, const std::vector<Axis>& kept) const {
  Domain stage = domain.outermost();
  for (const Axis& axis : kept) stage.enter(axis);
  std::vector<Expr> conditions;
  for (const Axis& axis : domain.axes()) {
    if (is_const(axis.extent, 0)) return bool_imm(false);
    Expr has_points = lt(0, axis.extent);
    if (!stage.facts().proves(has_points)) conditions.push_back(std::move(has_points));
  }
  append(conditions, domain.conditions());
  Expr guard;
  for (const Expr& next : conditions) {
    guard = guard.defined() ? short_circuit(guard, true, next, stage) : next;
  }
  return guard;
}

Expr Stages::hoist(std::string name, const Reduction& reduction, Domain& domain) {
  const auto axes_used_by = [&](const std::vector<Expr>& parts) {
    std::vector<Axis> used =
        filtered(domain.axes(), [&](const Axis& axis) { return any_uses(parts, axis.var); });
    for (Axis& axis : used) axis.kind = AxisKind::spatial;
    return used;
  };
  const Expr whole =
      where(conditions_of(reduction.spans), reduction.term, number(reduction.term.type(), 0));
  std::vector<Axis> spatial = axes_used_by({whole});
  // The stage also runs at points that the expression around it would not have asked for.
  Domain alone = domain.outermost();
  for (const Axis& axis : concatenated(spatial, axes_of(reduction.spans))) alone.enter(axis);
  Expr guard;
  if (!alone.is_safe(whole)) {
    std::vector<Expr> parts = domain.conditions();
    parts.push_back(whole);
    spatial = axes_used_by(parts);
    guard = guard_of(domain, spatial);
  }
  append(spatial, reduction.places);
  const bool gives_position = reduction.finds_position || is_sort(reduction.reducer);
  const DType dtype = gives_position ? DType::i64 : reduction.term.dtype();
  const Buffer buffer = new_temp(std::move(name), dtype, spatial, reduction.at);
  define(buffer, spatial, reduction, guard);
  return load(buffer, indices_of(spatial));
}

void Stages::insert(size_t position, Nest nest) {
  nests_.insert(nests_.begin() + static_cast<ptrdiff_t>(position), std::move(nest));
}

std::vector<Nest> Stages::take_nests() { return std::exchange(nests_, {}); }

Stmt Stages::take_body() {
  return seq(
      mapped(take_nests(), [](const Nest& nest) { return loops_of(nest, nest.stages, 0, {}); }));
}

}  // namespace tw::program
