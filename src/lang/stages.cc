#include "lang/stages.h"

#include <algorithm>
#include <utility>

#include "ir/build.h"
#include "ir/print.h"
#include "lang/integer.h"
#include "support/lists.h"

namespace tw::lang {
namespace {

constexpr int64_t kMostBytes = int64_t{1} << 62;

std::vector<Expr> indices_of(const std::vector<Axis>& axes) {
  return mapped(axes, [](const Axis& axis) -> Expr { return axis.var; });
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

/// The condition under which `domain` holds the points of a stage that has only the axes `kept`.
/// Empty if it holds them all.
Expr guard_of(Domain& domain, const std::vector<Axis>& kept) {
  Domain stage(domain.size_facts());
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

}  // namespace

Expr short_circuit(Expr a, bool runs_if, Expr b, Domain& domain) {
  if (is_const(b, runs_if ? 1 : 0)) return a;
  if (as_int(b) && domain.is_safe(a)) return b;
  if (domain.is_safe(b)) {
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

void Stages::define(const Buffer& buffer, std::vector<Axis> axes, Expr value, Reducer reducer) {
  // Several stages come from one definition, and each has variables of its own.
  Substitution renamed;
  for (Axis& axis : axes) {
    Var own = new_var(axis.var->name);
    renamed.emplace_back(std::exchange(axis.var, own), own);
  }
  nests_.push_back(plain_nest(buffer->name, std::move(axes), buffer,
                              substitute(std::move(value), renamed), reducer));
}

void Stages::define(const Buffer& buffer, const std::vector<Axis>& spatial,
                    const Reduction& reduction, const Expr& guard) {
  const auto reduce = [&](const Buffer& target, Expr term, Reducer reducer) {
    Expr identity = identity_of(reducer, term.dtype());
    if (guard.defined()) term = is_const(guard, 0) ? identity : select(guard, term, identity);
    define(target, concatenated(spatial, reduction.axes), std::move(term), reducer);
  };
  if (!reduction.finds_position) {
    reduce(buffer, reduction.term, reduction.reducer);
    return;
  }
  const Buffer extreme = new_temp(fmt::format("{}.{}", buffer->name, name_of(reduction.reducer)),
                                  reduction.term.dtype(), spatial, reduction.at);
  reduce(extreme, reduction.term, reduction.reducer);
  reduce(
      buffer,
      select(reaches(reduction.term, load(extreme, indices_of(spatial)), reduction.reducer),
             converted(DType::i64, reduction.axes[0].var), identity_of(Reducer::min, DType::i64)),
      Reducer::min);
}

Expr Stages::hoist(std::string name, const Reduction& reduction, Domain& domain) {
  const auto axes_used_by = [&](const std::vector<Expr>& parts) {
    std::vector<Axis> used = filtered(domain.axes(), [&](const Axis& axis) {
      return any_of(parts, [&](const Expr& part) { return uses(part, axis.var); });
    });
    for (Axis& axis : used) axis.kind = AxisKind::spatial;
    return used;
  };
  std::vector<Axis> spatial = axes_used_by({reduction.term});

  // The stage also runs at points that the expression around it would not have asked for.
  Domain alone(domain.size_facts());
  for (const Axis& axis : concatenated(spatial, reduction.axes)) alone.enter(axis);
  Expr guard;
  if (!alone.is_safe(reduction.term)) {
    std::vector<Expr> parts = domain.conditions();
    parts.push_back(reduction.term);
    spatial = axes_used_by(parts);
    guard = guard_of(domain, spatial);
  }

  const DType dtype = reduction.finds_position ? DType::i64 : reduction.term.dtype();
  const Buffer buffer = new_temp(std::move(name), dtype, spatial, reduction.at);
  define(buffer, spatial, reduction, guard);
  return load(buffer, indices_of(spatial));
}

Stmt Stages::take_body() { return seq(std::move(nests_)); }

}  // namespace tw::lang
