#include "analysis/coverage.h"

#include <algorithm>

#include "analysis/blocks.h"
#include "arith/simplify.h"
#include "ir/build.h"
#include "support/lists.h"

namespace tw {
namespace {

/// Reads one value as a dimension of a box, and takes the iterators that it uses out of `unused`.
std::optional<Coverage::Dimension> as_dimension(const Expr& value, const IterationSpace& space,
                                                std::vector<Iterator>& unused, const Facts& facts) {
  Linear fixed(value);
  Linear moving = extract_moving(fixed, space.iterators);
  std::ranges::sort(moving.terms, {}, &Linear::Term::factor);
  Coverage::Dimension result = {fixed.to_expr(), 1, {new_var("x"), 1}};
  for (const auto& [atom, factor] : moving.terms) {
    const Expr& wanted = atom;
    const auto it =
        std::ranges::find_if(unused, [&](const Iterator& i) { return i.var.same_as(wanted); });
    if (it == unused.end() || factor < 0) return std::nullopt;
    const Iterator step = std::move(*it);
    unused.erase(it);
    if (moving.terms.size() == 1) return Coverage::Dimension{result.min, factor, step};
    // Windows that overlap or touch leave no gap.
    if (any_uses(space.conditions, step.var) || !facts.proves(le(factor, result.step.extent)) ||
        !facts.proves(le(1, step.extent))) {
      return std::nullopt;
    }
    result.step.extent = simplify(result.step.extent + (step.extent - 1) * factor);
  }
  return result;
}

/// The same points, with each iterator that lowers a value taken from its other end.
IterationSpace ascending(IterationSpace space, const Facts& facts) {
  Substitution mirrored;
  for (const Iterator& it : space.iterators) {
    const auto falls = [&](const Expr& value) { return Linear(value).factor_of(it.var) < 0; };
    if (any_of(space.values, falls)) mirrored.emplace_back(it.var, it.extent - 1 - it.var);
  }
  if (mirrored.empty()) return space;
  space.values = substitute(std::move(space.values), mirrored);
  space.conditions = substitute(std::move(space.conditions), mirrored);
  return normalize(std::move(space), facts);
}

/// Extends `a` by `b` if that continues it along one dimension.
bool join(Coverage& a, const Coverage& b) {
  const auto same = [](const Expr& x, const Expr& y) { return Linear(x) == Linear(y); };
  const auto is_fixed = [](const Coverage& box) {
    const auto steps = mapped(box.dimensions, [](const auto& d) { return d.step; });
    return !any_of(box.conditions, [&](const Expr& e) { return uses_any(e, steps); });
  };
  if (!is_fixed(a) || !is_fixed(b)) return false;
  Coverage::Dimension* growing = nullptr;
  Expr more;
  for (size_t d = 0; d < a.dimensions.size(); ++d) {
    Coverage::Dimension& x = a.dimensions[d];
    const Coverage::Dimension& y = b.dimensions[d];
    if (x.stride != y.stride) return false;
    if (same(x.min, y.min) && same(x.step.extent, y.step.extent)) continue;
    if (growing != nullptr || !same(x.min + x.step.extent * x.stride, y.min)) return false;
    growing = &x;
    more = y.step.extent;
  }
  if (growing == nullptr) return false;
  growing->step.extent = simplify(growing->step.extent + more);
  append(a.conditions, b.conditions);
  return true;
}

}  // namespace

std::optional<Coverage> coverage_of(const Outline& outline, const Site* loop, const Site* stage) {
  if (reduction_start(stage)->holds(loop)) return std::nullopt;
  const Facts facts = facts_inside(outline, loop);
  const IterationSpace space =
      ascending(normalize(elements_in(spatial_loops(loop, stage), stage), facts), facts);

  Coverage coverage{.conditions = space.conditions};
  std::vector<Iterator> unused = space.iterators;
  for (const Expr& value : space.values) {
    auto dimension = as_dimension(value, space, unused, facts);
    if (!dimension) return std::nullopt;
    coverage.dimensions.push_back(std::move(*dimension));
  }
  // A loop that only repeats the work must run at least once.
  for (const auto& [var, extent] : unused) {
    coverage.conditions = substitute(std::move(coverage.conditions), {{var, 0}});
    if (!facts.proves(lt(0, extent))) coverage.conditions.push_back(lt(0, extent));
  }
  return coverage;
}

std::vector<Coverage> coverage_of(const Outline& outline, const Site* loop, const Sites& stages) {
  std::vector<Coverage> boxes;
  for (const Site* stage : stages) {
    auto box = coverage_of(outline, loop, stage);
    if (!box) continue;
    boxes.push_back(std::move(*box));
    while (boxes.size() > 1 && join(boxes[boxes.size() - 2], boxes.back())) boxes.pop_back();
  }
  return boxes;
}

bool covers(const Coverage& coverage, const std::vector<Expr>& indices,
            const std::vector<Expr>& shape, Facts& facts) {
  // Whatever is really read is inside the tensor, even where only a condition says so.
  const Facts::Scope scope(facts);
  for (size_t d = 0; d < shape.size(); ++d) {
    facts.assume(le(0, indices[d]));
    facts.assume(lt(indices[d], shape[d]));
  }
  const auto holds = [&](const Expr& condition) {
    return facts.proves(condition) || is_const(simplify(condition, facts), 1);
  };
  Substitution steps;
  for (size_t d = 0; d < shape.size(); ++d) {
    const auto& [min, stride, step] = coverage.dimensions[d];
    const Expr offset = indices[d] - min;
    steps.emplace_back(step.var, floor_div(offset, stride));
    if (stride == 1 && is_const(min, 0) && facts.proves(le(shape[d], step.extent))) continue;
    if (!holds(le(0, offset)) || !holds(lt(offset, step.extent * stride))) return false;
    if (stride != 1 && !holds(eq(floor_mod(offset, stride), 0))) return false;
  }
  return all_of(substitute(coverage.conditions, steps), holds);
}

std::optional<SlidingWindow> sliding_window(const Outline& outline, const Buffer& buffer) {
  const Site* loop = outline.home(buffer);
  const Sites& writers = outline.writers(buffer);
  if (loop == nullptr || is_concurrent(loop->loop->kind) || writers.size() != 1)
    return std::nullopt;
  const auto box = coverage_of(outline, loop, writers[0]);
  const Var& var = loop->loop->var;
  if (!box || any_uses(box->conditions, var)) return std::nullopt;
  std::optional<SlidingWindow> window;
  for (size_t d = 0; d < box->dimensions.size(); ++d) {
    const auto& [min, stride, step] = box->dimensions[d];
    if (stride != 1) return std::nullopt;
    if (!uses(min, var)) continue;
    const int64_t advance = Linear(min).factor_of(var);
    if (window || advance <= 0 || advance >= as_int(step.extent).value_or(0) ||
        uses(simplify(min - var * advance), var) || any_uses(box->conditions, step.var)) {
      return std::nullopt;
    }
    window = {loop, d, {min, step.extent}, advance};
  }
  return window;
}

}  // namespace tw
