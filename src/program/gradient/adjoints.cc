#include "program/gradient/adjoints.h"

#include <algorithm>
#include <utility>

#include "analysis/find.h"
#include "ir/build.h"
#include "program/rewrites/drafts.h"
#include "support/lists.h"

namespace tw::program {
namespace {

/// A sum of more nodes is cut in parts, which keeps it within the limits of kernel text.
constexpr int64_t kMostSummedNodes = 300;

/// Named after the indices that read them.
IndexRanges axes_of(const Buffer& tensor, const std::vector<Share>& shares) {
  IndexRanges axes = new_axes(tensor->shape);
  for (size_t d = 0; d < axes.size() && !shares.empty(); ++d) {
    const Expr& subscript = shares[0].subscripts[d];
    const IndexRanges ranges = ranges_on(shares[0].path);
    const std::vector<size_t> own = axes_in(ranges, subscript);
    if (!own.empty() && is_pure(subscript)) axes[d].var = new_var(ranges[own[0]].var->name);
  }
  return axes;
}

/// Adds up those that go the same way to the same element.
std::vector<Share> without_repeats(const std::vector<Share>& shares) {
  std::vector<Share> result;
  for (const Share& share : shares) {
    const auto same = std::ranges::find_if(result, [&](const Share& other) {
      return equal(other.subscripts, share.subscripts) &&
             std::ranges::equal(other.path, share.path, same_step) &&
             node_count(other.value) < kMostSummedNodes;
    });
    if (same == result.end()) {
      result.push_back(share);
    } else {
      same->value = same->value + share.value;
    }
  }
  return result;
}

/// The tests that all the shares have. One that reads anything needs those before it.
Path common_tests(const SortedShares& shares) {
  Path common;
  if (shares.gathers.empty() || !shares.scattered.empty()) return common;
  for (size_t i = 0; const Step& step : shares.gathers[0].tests) {
    const bool is_next = common.size() == i++;
    const auto has_it = [&](const Gather& other) {
      if (is_pure(step.test)) return has_step(other.tests, step);
      return is_next && i <= other.tests.size() && same_step(other.tests[i - 1], step);
    };
    if (all_of(shares.gathers, has_it)) common.push_back(step);
  }
  return common;
}

/// Whether it is taken wherever that many of its tests hold.
bool needs_only(const Gather& gather, size_t tests, const Program& program) {
  return gather.tests.size() == tests && all_of(gather.terms, [&](const Step& step) {
           return !step.is_test() && is_fixed(program, step.range);
         });
}

/// Each counts 1 for the element that it goes to.
std::vector<Share> counted(std::vector<Share> shares) {
  for (Share& share : shares) {
    share.value = number(DType::f32, 1);
    const Path whole = share.path;
    std::erase_if(share.path, [&](const Step& step) {
      const auto needs_it = [&](const Step& other) {
        return other.is_test() ? uses(other.test, step.range.var)
                               : moves_with(other.range, step.range.var);
      };
      return !step.is_test() && !step.range.start.defined() && is_pure(step.range.end) &&
             !uses_any(step.range.end, ranges_on(whole)) &&
             !any_uses(share.subscripts, step.range.var) && !any_of(whole, needs_it);
    });
  }
  return shares;
}

Buffer gradient_tensor(const Buffer& tensor) {
  return {"d_" + tensor->name, arithmetic_type(tensor->dtype), tensor->shape};
}

}  // namespace

SortedShares Adjoints::sorted(const IndexRanges& axes, const std::vector<Share>& shares) const {
  SortedShares result;
  for (const Share& share : without_repeats(shares)) {
    if (std::optional<Gather> gather = as_gather(program_, axes, share)) {
      result.gathers.push_back(*std::move(gather));
    } else {
      result.scattered.push_back(share);
    }
  }
  return result;
}

Expr Adjoints::define(const Buffer& tensor, const IndexRanges& axes, const Expr& value) {
  // Copies of a reduction may have come to lie inside one another.
  program_.add({tensor, {}, Define{axes, at_indices(value, {}, {})}});
  return element(tensor, indices_of(axes));
}

Expr Adjoints::total_of(const Buffer& sum, const IndexRanges& axes, const SortedShares& shares) {
  const DType type = arithmetic_type(sum->dtype);
  const auto new_part = [&] { return Buffer(sum->name + "_part", type, sum->shape); };
  const Path common = common_tests(shares);
  std::vector<Expr> terms = mapped(shares.gathers, [&](Gather gather) {
    std::erase_if(gather.tests, [&](const Step& step) { return has_step(common, step); });
    return gather.total();
  });
  for (const Update& update : as_scatters(program_, sum, shares.scattered)) {
    const Buffer part = new_part();
    program_.add(
        with_tensors({sum, {}, update}, [&](const Buffer& t) { return t == sum ? part : t; }));
    terms.push_back(element(part, indices_of(axes)));
  }
  Expr total = terms.empty() ? number(type, 0) : terms[0];
  for (size_t i = 1; i < terms.size(); ++i) {
    if (node_count(total) > kMostSummedNodes)
      total = define(new_part(), axes, summed_over(common, total));
    total = total + terms[i];
  }
  return summed_over(common, total);
}

void Adjoints::define(const Buffer& sum, const IndexRanges& axes, const SortedShares& shares) {
  const auto scatters = as_scatters(program_, sum, shares.scattered);
  if (shares.gathers.empty() && scatters.size() == 1) {
    program_.add({sum, {}, scatters[0]});
  } else {
    define(sum, axes, total_of(sum, axes, shares));
  }
}

/// Counts the reads of each element. A gradient of 0 would not tell, since a later gradient of this
/// one must still pass where it is 0.
Step Adjoints::test_of_reads(const Buffer& tensor, const IndexRanges& axes,
                             std::vector<Share> shares) {
  IndexRanges own = axes;
  // An axis along which all elements are read alike needs no place in the count.
  for (size_t d = axes.size(); d-- > 0;) {
    std::vector<Share> without = shares;
    const auto leaves = [&](Share& share) {
      const IndexRanges ranges = ranges_on(share.path);
      const std::optional<size_t> index = axis_of(ranges, share.subscripts[d]);
      if (!index || ranges[*index].start.defined() || !equal(ranges[*index].end, axes[d].end))
        return false;
      share.subscripts.erase(share.subscripts.begin() + static_cast<ptrdiff_t>(d));
      share = counted({share})[0];
      return !axis_of(ranges_on(share.path), ranges[*index].var);
    };
    if (!std::ranges::all_of(without, leaves)) continue;
    shares = std::move(without);
    own.erase(own.begin() + static_cast<ptrdiff_t>(d));
  }
  const Buffer count(tensor->name + "_reads", DType::f32, ends_of(own));
  define(count, own, sorted(own, counted(shares)));
  return {.test = lt(number(DType::f32, 0), element(count, indices_of(own)))};
}

Adjoint Adjoints::collect(const Buffer& tensor, const std::vector<Share>& shares, bool may_fail) {
  Adjoint adjoint = {axes_of(tensor, shares)};
  const SortedShares all = sorted(adjoint.axes, shares);
  adjoint.support = common_tests(all);
  if (!any_of(all.gathers, [&](const Gather& gather) {
        return needs_only(gather, adjoint.support.size(), program_);
      })) {
    adjoint.support.push_back(test_of_reads(tensor, adjoint.axes, shares));
    adjoint.support.back().is_soft = !may_fail;
  }
  if (all.scattered.empty() && all.gathers.size() == 1) {
    adjoint.value = all.gathers[0].total();
    if (as_element(adjoint.value) != nullptr) return adjoint;
  }
  const Buffer sum = gradient_tensor(tensor);
  define(sum, adjoint.axes, all);
  adjoint.value = element(sum, indices_of(adjoint.axes));
  return adjoint;
}

void Adjoints::collect_into(const Buffer& result, const std::vector<Share>& shares) {
  const IndexRanges axes = axes_of(result, shares);
  define(result, axes, sorted(axes, shares));
}

Adjoint Adjoints::declare_in_scan(const Buffer& tensor, const std::vector<Share>& shares,
                                  bool may_fail) {
  Adjoint adjoint = {mapped(ranges_of(program_[tensor]), [](const IndexRange& axis) {
    return IndexRange{new_var(axis.var->name), {}, axis.end};
  })};
  const Dims at = indices_of(adjoint.axes);
  adjoint.value = element(gradient_tensor(tensor), at);
  const auto takes_all = [&](const Gather& gather) { return needs_only(gather, 0, program_); };
  if (!any_of(sorted(adjoint.axes, shares).gathers, takes_all)) {
    const Buffer count(tensor->name + "_reads", DType::f32, tensor->shape);
    adjoint.support = {
        {.test = lt(number(DType::f32, 0), element(count, at)), .is_soft = !may_fail}};
  }
  return adjoint;
}

void Adjoints::define_in_scan(const Adjoint& declared, const std::vector<Share>& shares) {
  const auto define_read = [&](const Expr& e, const std::vector<Share>& terms) {
    define(reads_of(e)[0]->buffer, declared.axes, sorted(declared.axes, terms));
  };
  for (const Step& step : declared.support) define_read(step.test, counted(shares));
  define_read(declared.value, shares);
}

}  // namespace tw::program
