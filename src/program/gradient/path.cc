#include "program/gradient/path.h"

#include <optional>
#include <utility>

#include "ir/build.h"
#include "program/rewrites/drafts.h"
#include "program/rewrites/guarded.h"
#include "program/rewrites/scope.h"
#include "support/lists.h"

namespace tw::program {
namespace {

Expr of_integers(BinaryOp op, const Expr& a, const Expr& b) {
  return a.dtype() == b.dtype() ? binary(op, a, b) : binary(op, widened(a), widened(b));
}

/// That of a dimension which `e` is sure to subscript by the index.
Expr subscripted_extent(const Expr& e, const Var& index) {
  if (const auto* choice = e.as<Select>()) return subscripted_extent(choice->condition, index);
  if (const auto* node = e.as<Reduce>()) {
    const auto moves = [&](const IndexRange& range) { return moves_with(range, index); };
    return any_of(node->ranges, moves) ? Expr() : subscripted_extent(node->term, index);
  }
  const auto* read = e.as<Load>();
  for (size_t d = 0; read != nullptr && d < read->indices.size(); ++d) {
    if (read->indices[d].same_as(index)) return read->buffer->shape[d];
  }
  Expr extent;
  each_child(e, [&](const Expr& child) {
    if (!extent.defined()) extent = subscripted_extent(child, index);
  });
  return extent;
}

Expr subscripted_extent(const std::vector<Expr>& formulas, const Var& index) {
  for (const Expr& e : formulas) {
    if (Expr extent = subscripted_extent(e, index); extent.defined()) return extent;
  }
  return {};
}

/// An extent that has room for each value of the step's index, if one is known.
Expr extent_for(const Scope& outer, const Step& step, const Expr& part) {
  const auto& [var, start, end] = step.range;
  if (is_fixed(outer.program(), step.range)) return end;
  // Rows that start where data says are sparse, and a whole table of them would be huge.
  if (start.defined() && !is_pure(start)) return {};
  if (step.room.defined()) return step.room;
  if (Expr extent = subscripted_extent(part, var); extent.defined()) return extent;
  const std::optional<Expr> top = ceiling_of(outer, end);
  const bool suits = top && (!start.defined() || outer.proves(le(0, start)));
  return suits ? outer.value_of(max(*top, 0)).value_or(Expr()) : Expr();
}

/// An axis for each index of the path that `value` uses.
std::optional<IndexRanges> axes_for(const Program& program, const Path& path, const Expr& value,
                                    const Expr& part) {
  IndexRanges axes;
  for (const Step& step : path) {
    if (step.is_test()) continue;
    const Var& var = step.range.var;
    const Expr end = extent_for(Scope(program, axes), step, part);
    if (end.defined()) axes.push_back({var, {}, end});
    if (!end.defined() && uses(value, var)) return std::nullopt;
  }
  return Scope(program, axes).used_by(value);
}

}  // namespace

Path with_ranges(Path path, const IndexRanges& ranges, const std::vector<Expr>& users) {
  for (const IndexRange& range : ranges) {
    path.push_back({range});
    if (has_data_bounds(range)) path.back().room = subscripted_extent(users, range.var);
  }
  return path;
}

IndexRange with_room(const Step& step, const std::vector<Expr>& users) {
  const auto& [var, start, end] = step.range;
  if (!step.room.defined() || subscripted_extent(users, var).defined()) return step.range;
  return {var, start.defined() ? of_integers(BinaryOp::max, start, 0) : start,
          of_integers(BinaryOp::min, end, step.room)};
}

Path with_test(Path path, const Expr& test, bool holds) {
  std::vector<std::pair<Expr, bool>> parts;
  split_condition(test, holds, parts);
  for (const auto& [part, truth] : parts) path.push_back({.test = truth ? part : negation(part)});
  return path;
}

Path at_indices(Path path, const IndexRanges& ranges, const Dims& values) {
  for (Step& step : path) {
    for (Expr* e : {&step.test, &step.range.start, &step.range.end}) {
      if (e->defined()) *e = at_indices(*e, ranges, values);
    }
  }
  return path;
}

IndexRanges ranges_on(const Path& path) {
  return mapped(filtered(path, [](const Step& step) { return !step.is_test(); }),
                [](const Step& step) { return step.range; });
}

Path bounds_of(const IndexRange& range, const Expr& index) {
  return {{.test = of_integers(BinaryOp::le, range.start.defined() ? range.start : 0, index)},
          {.test = of_integers(BinaryOp::lt, index, range.end)}};
}

bool same_step(const Step& a, const Step& b) {
  const auto same = [](const Expr& x, const Expr& y) { return equal(canonical(x), canonical(y)); };
  return a.is_soft == b.is_soft && same(a.test, b.test) && a.range.var.same_as(b.range.var) &&
         same(a.range.start, b.range.start) && same(a.range.end, b.range.end);
}

bool has_step(const Path& path, const Step& step) {
  return any_of(path, [&](const Step& own) { return same_step(own, step); });
}

Expr all_tests(const Path& path) {
  Expr all;
  for (const Step& step : path) {
    if (step.is_test()) all = all.defined() ? logical(all, true, step.test) : step.test;
  }
  return all.defined() ? all : bool_imm(true);
}

Expr if_passed(const Path& path, Expr value, Expr otherwise) {
  const Expr all = all_tests(path);
  return is_const(all, 1) ? value : select(all, std::move(value), std::move(otherwise));
}

Expr summed_over(const Path& path, Expr value) {
  for (auto end = path.end(); end != path.begin();) {
    const bool are_tests = end[-1].is_test();
    auto first = end;
    while (first != path.begin() && first[-1].is_test() == are_tests) --first;
    const Path run(first, end);
    const auto range_of = [&](const Step& step) { return with_room(step, {value}); };
    value = are_tests ? if_passed(run, value, number(value.type(), 0))
                      : reduced_over(Reducer::sum, mapped(run, range_of), value);
    end = first;
  }
  return value;
}

Expr PartNamer::named(const std::string& name, const Path& path, const Expr& part,
                      bool keeps_tests) {
  Expr value = part;
  std::optional<IndexRanges> axes = axes_for(program_, path, value, part);
  if (axes && (keeps_tests || !Scope(program_, *axes).is_safe(part))) {
    Path tests;
    for (const Step& step : path) {
      if (step.is_test()) {
        tests.push_back(step);
      } else if (!is_fixed(program_, step.range) &&
                 uses(if_passed(path, part, part), step.range.var)) {
        append(tests, bounds_of(step.range, step.range.var));
      }
    }
    value = if_passed(tests, part, number(part.type(), 0));
    axes = axes_for(program_, path, value, part);
  }
  if (!axes) return part;
  Buffer& tensor = known_[canonical(reduce({.ranges = *axes, .term = value}))];
  if (!tensor.defined()) tensor = add_definition(program_, name, *axes, value);
  return element(tensor, indices_of(*axes));
}

}  // namespace tw::program
