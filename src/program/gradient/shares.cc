#include "program/gradient/shares.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <utility>

#include "analysis/find.h"
#include "arith/linear.h"
#include "ir/build.h"
#include "program/rewrites/drafts.h"
#include "program/rewrites/guarded.h"
#include "program/rewrites/scope.h"
#include "support/lists.h"

namespace tw::program {
namespace {

/// Each is a level of a choice in the scatter that takes them all.
constexpr size_t kMostMergedShares = 16;

bool is_index_formula(const Expr& e) { return e.dtype() == DType::index && is_pure(e); }

/// `x[o - r + r]` as `x[o]`.
Expr with_plain_subscripts(const Expr& e) {
  return with_subscripts(e, [](const Expr& subscript, const Expr&) {
    return is_index_formula(subscript) ? Linear(subscript).to_expr() : subscript;
  });
}

class Solver {
 public:
  Solver(const Program& program, const IndexRanges& axes, Share share)
      : program_(program), axes_(axes), share_(std::move(share)) {}

  std::optional<Gather> run() && {
    std::vector<size_t> order(axes_.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](size_t d) { return indices_in(d).size(); });
    std::erase_if(order, [&](size_t d) { return solve(d); });
    const IndexRanges left = ranges_on(share_.path);
    const auto is_searched = [&](const Step& bound) { return uses_any(bound.test, left); };
    if (!share_.is_in_scan && (any_of(data_bounds_, is_searched) ||
                               !all_of(order, [&](size_t d) { return is_narrowed(d); })))
      return std::nullopt;
    bool has_window = false;
    for (const size_t d : order) {
      const Expr& subscript = share_.subscripts[d];
      const Expr own = axes_[d].var;
      share_.path.push_back(
          {.test = eq(subscript.dtype() == DType::index ? own : widened(own), subscript)});
      // With a size for a factor, the best index to solve for is known only with that size.
      has_window |= !indices_in(d).empty() && is_index_formula(subscript) && !is_scaled(subscript);
    }
    Gather gather = arranged();
    if (has_window) narrow(gather);
    // A read by a scan's test must be under the tests that show which way it goes.
    std::ranges::stable_partition(gather.tests,
                                  [](const Step& step) { return is_pure(step.test); });
    gather.value = with_plain_subscripts(gather.value);
    return gather;
  }

 private:
  IndexRanges indices_in(size_t d) const {
    return filtered(ranges_on(share_.path),
                    [&](const IndexRange& range) { return uses(share_.subscripts[d], range.var); });
  }

  bool is_scaled(const Expr& subscript) const {
    const auto is_sized = [&](const Var& var) { return is_size(program_, var); };
    return any_of(Linear(subscript).terms, [&](const Linear::Term& term) {
      return term.atom.as<Variable>() == nullptr && any_of(variables_of(term.atom), is_sized);
    });
  }

  /// Removes the outermost index of the subscript, if that moves it by one. Only fixed ranges can
  /// go outside the others, so a ragged one is the only choice.
  bool solve(size_t d) {
    const IndexRanges own = indices_in(d);
    const IndexRanges ragged =
        filtered(own, [&](const IndexRange& range) { return !is_fixed(program_, range); });
    if (own.empty() || ragged.size() > 1 || !is_index_formula(share_.subscripts[d])) return false;
    const IndexRange range = ragged.empty() ? own[0] : ragged[0];
    Linear rest(share_.subscripts[d]);
    const int64_t factor = rest.factor_of(range.var);
    rest.add(range.var, -factor);
    if (std::abs(factor) != 1 || uses(rest.to_expr(), range.var)) return false;
    const Expr index = ((Linear(Expr(axes_[d].var)) - rest) * factor).to_expr();

    Path& path = share_.path;
    const bool is_whole =
        index.same_as(axes_[d].var) && !range.start.defined() && equal(range.end, axes_[d].end);
    const Path bounds = is_whole ? Path() : bounds_of(range, index);
    if (has_data_bounds(range))
      append(data_bounds_,
             filtered(bounds, [](const Step& bound) { return !is_pure(bound.test); }));
    const auto is_its = [&](const Step& step) { return step.range.var.same_as(range.var); };
    path.insert(path.erase(std::ranges::find_if(path, is_its)), bounds.begin(), bounds.end());
    path = at_indices(path, {range}, {index});
    data_bounds_ = at_indices(data_bounds_, {range}, {index});
    share_.value = at_indices(share_.value, {range}, {index});
    for (Expr& subscript : share_.subscripts) subscript = at_indices(subscript, {range}, {index});
    return true;
  }

  /// Whether the equation of a subscript is one that `narrow_one_range` solves.
  bool is_narrowed(size_t d) const {
    const IndexRanges own = indices_in(d);
    if (!is_index_formula(share_.subscripts[d]) || any_of(own, has_data_bounds)) return false;
    const auto varying = [&](const Expr& e) {
      return filtered(Linear(e).terms, [&](const auto& term) { return uses_any(term.atom, own); });
    };
    const auto is_multiple = [&](const Linear::Term& term) {
      const auto moving = filtered(atoms_of(term.atom), [&](auto& e) { return uses_any(e, own); });
      return moving.size() == 1 && moving[0].template as<Variable>() != nullptr;
    };
    const auto terms = varying(share_.subscripts[d]);
    const Binary* division = terms.size() == 1 ? as_division(terms[0].atom) : nullptr;
    if (division == nullptr) return all_of(terms, is_multiple);
    const auto dividend = varying(division->a);
    return std::abs(terms[0].factor) == 1 && !uses_any(division->b, own) &&
           all_of(dividend, is_multiple) && any_of(dividend, [](const Linear::Term& term) {
             return term.factor == 1 && term.atom.as<Variable>() != nullptr;
           });
  }

  /// The fixed ranges go first, and each test as far out as it is safe.
  Gather arranged() const {
    const IndexRanges ranges = ranges_on(share_.path);
    const auto is_ragged = [&](const IndexRange& range) { return !is_fixed(program_, range); };
    const IndexRanges ragged = filtered(ranges, is_ragged);
    const IndexRanges fixed = filtered(ranges, std::not_fn(is_ragged));
    const Scope elements(program_, axes_);
    const Scope inside = elements.with(fixed);
    Gather gather = {.terms = with_ranges({}, fixed), .value = share_.value};
    Path later;
    for (Step step : share_.path) {
      if (!step.is_test()) {
        if (is_ragged(step.range)) later.push_back(step);
        continue;
      }
      step.test = inside.value_of(step.test).value_or(with_plain_subscripts(step.test));
      const bool is_first = later.empty() && gather.terms.size() == fixed.size();
      Path& place =
          !uses_any(step.test, ranges) && (is_first || elements.is_safe(step.test))
              ? gather.tests
              : (is_pure(step.test) && !uses_any(step.test, ragged) ? gather.terms : later);
      if (!is_const(step.test, 1) && !has_step(place, step)) place.push_back(step);
    }
    append(gather.terms, later);
    return gather;
  }

  void narrow(Gather& gather) const {
    const Scope elements(program_, axes_);
    const Expr sum = summed_over(gather.terms, gather.value);
    std::optional<Guarded> guarded = guarded_part(elements, sum);
    if (!guarded || !narrow_one_range(elements, *guarded)) return;
    while (narrow_one_range(elements, *guarded)) continue;
    gather.terms = with_ranges({}, guarded->ranges);
    for (const Expr& test : guarded->conditions)
      (uses_any(test, guarded->ranges) ? gather.terms : gather.tests).push_back({.test = test});
    gather.value = guarded->term;
    // The tests that are left are data, and say which elements are read.
    if (const auto* choice = gather.value.as<Select>(); choice && is_zero(choice->if_false)) {
      gather.terms = with_test(gather.terms, choice->condition);
      gather.value = Expr(choice->if_true);
    }
  }

  const Program& program_;
  const IndexRanges& axes_;
  Share share_;
  Path data_bounds_;  // Of the indices that were solved for.
};

/// A share with no tests. A scatter has no filter, so a point that fails one adds 0 to the first
/// element, and a range from data behind one is empty.
Share without_tests(const Program& program, const Dims& shape, Share share) {
  Path ranges;
  Path tests;
  Path all;
  for (Step& step : share.path) {
    if (step.is_test()) {
      tests.push_back(step);
      all.push_back(step);
      continue;
    }
    if (has_data_bounds(step.range)) {
      for (Expr* bound : {&step.range.start, &step.range.end}) {
        if (bound->defined()) *bound = if_passed(all, *bound, number(bound->type(), 0));
      }
      tests.clear();
    }
    ranges.push_back(step);
  }
  const Scope scope(program, ranges_on(ranges));
  const Path hard = filtered(tests, [](const Step& step) { return !step.is_soft; });
  for (size_t d = 0; Expr& subscript : share.subscripts) {
    const Expr& extent = shape[d++];
    if (subscript.dtype() != DType::index || !scope.proves(le(0, subscript)) ||
        !scope.proves(lt(subscript, extent)))
      subscript = if_passed(hard, subscript, number(subscript.type(), 0));
  }
  return {ranges, share.subscripts, if_passed(tests, share.value, number(share.value.type(), 0))};
}

/// Shares over the same points as one, with a further index that picks among them.
Update merged(const Buffer& tensor, const std::vector<Share>& shares) {
  Update update = {.combine = Reducer::sum};
  const IndexRange pick = {new_var("k"), {}, shares.size()};
  update.value = one_of(pick.var, mapped(shares, [](const Share& share) { return share.value; }));
  Dims subscripts = shares[0].subscripts;
  for (size_t d = 0; d < subscripts.size(); ++d) {
    Dims each = mapped(shares, [&](const Share& share) { return share.subscripts[d]; });
    if (all_of(each, [&](const Expr& e) { return equal(e, subscripts[d]); })) continue;
    if (any_of(each, [](const Expr& e) { return e.dtype() != DType::index; }))
      each = mapped(each, widened);
    subscripts[d] = one_of(pick.var, each);
  }
  update.target = element(tensor, subscripts);
  update.over = mapped(shares[0].path, [&](const Step& step) {
    return with_room(step, {update.target, update.value});
  });
  // Into an output, a scatter is known by its indices.
  if (shares.size() > 1 || update.over.empty()) update.over.push_back(pick);
  return update;
}

}  // namespace

Expr Gather::total() const {
  Path all = tests;
  append(all, terms);
  return summed_over(all, value);
}

std::optional<Gather> as_gather(const Program& program, const IndexRanges& axes, Share share) {
  return Solver(program, axes, std::move(share)).run();
}

std::vector<Update> as_scatters(const Program& program, const Buffer& tensor,
                                const std::vector<Share>& shares) {
  std::vector<std::vector<Share>> groups;
  for (const Share& written : shares) {
    const Share share = without_tests(program, tensor->shape, written);
    const auto group = std::ranges::find_if(groups, [&](const std::vector<Share>& others) {
      return others.size() < kMostMergedShares &&
             std::ranges::equal(others[0].path, share.path, same_step);
    });
    (group != groups.end() ? *group : groups.emplace_back()).push_back(share);
  }
  return mapped(groups, [&](const std::vector<Share>& group) { return merged(tensor, group); });
}

}  // namespace tw::program
