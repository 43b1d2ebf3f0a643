#include "plan/routine_parts.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <set>

#include "analysis/blocks.h"
#include "analysis/contraction.h"
#include "analysis/find.h"
#include "arith/facts.h"
#include "arith/linear.h"
#include "ir/rewrite.h"
#include "support/lists.h"

namespace tw {
namespace {

using Point = std::vector<int64_t>;

/// The most parts along each size, by how many sizes are open. Those past the third are not cut.
constexpr std::array<size_t, 3> kMostCuts = {5, 3, 2};
constexpr size_t kMostPartsForOneRow = 4;
/// The least ratio from one cut to the next.
constexpr double kStep = 4;
constexpr int64_t kOffsetStep = 16;
/// Below this, tiles and threads have too little to work on for a cut to pay.
constexpr int64_t kLeastCut = 4;
// Past these, a larger size wants the same schedule, and would only be slower to tune.
constexpr double kMostPoints = 0x1p31;
constexpr double kMostBytes = 0x1p26;

struct Cost {
  double points = 0;  ///< Iterations of all stages.
  double bytes = 0;   ///< Of the tensors whose shapes are open.
};

Cost cost_at(const Func& func, const Point& point) {
  Facts facts;
  for (size_t i = 0; i < point.size(); ++i)
    facts.bind(func.sizes[i].var, Interval::point(point[i]));
  // An extent that depends on the data has no bound here, and counts for nothing.
  const auto length = [&](const Expr& extent) {
    const Interval range = facts.bounds(extent);
    const auto is_size = [&](const Var& var) {
      return std::ranges::find(func.sizes, var, &Size::var) != func.sizes.end();
    };
    const bool has_overflowed = !has_node<Load>(extent) && all_of(variables_of(extent), is_size);
    return range.is_bounded() || has_overflowed
               ? static_cast<double>(std::max<int64_t>(range.hi, 0))
               : 1;
  };
  Cost cost;
  visit<Block>(func.body, [&](const Block& block) {
    double points = 1;
    for (const Axis& axis : block.axes) points *= length(axis.extent);
    cost.points += points;
  });
  for (const Param& param : func.params) {
    const std::vector<Expr>& shape = param.buffer->shape;
    double bytes = size_of(param.buffer->dtype);
    for (const Expr& extent : shape) bytes *= length(extent);
    if (!all_of(shape, [](const Expr& extent) { return as_int(extent).has_value(); })) {
      cost.bytes += bytes;
    }
  }
  return cost;
}

/// The greatest sizes that are worth a schedule of their own. The longest is halved first.
Point reach_of(const Func& func) {
  const SizeBox range = box_of(func);
  Point reach = range.hi;
  while (true) {
    const Cost cost = cost_at(func, reach);
    if (cost.points <= kMostPoints && cost.bytes <= kMostBytes) return reach;
    size_t longest = reach.size();
    for (size_t i = 0; i < reach.size(); ++i) {
      const bool can_shrink = reach[i] > std::max<int64_t>(range.lo[i], 1);
      if (can_shrink && (longest == reach.size() || reach[i] > reach[longest])) longest = i;
    }
    if (longest == reach.size()) return reach;
    reach[longest] = std::max(reach[longest] / 2, range.lo[longest]);
  }
}

/// The greatest size of each part, rising to `reach`.
std::vector<int64_t> cuts_of(int64_t lo, int64_t reach, size_t most) {
  std::vector<int64_t> cuts = {reach};
  // With one row, a product is another kind of kernel.
  const bool has_one = lo <= 1 && reach > 1 && most > 2;
  const size_t steps = most - 1 - (has_one ? 1 : 0);
  const auto first = static_cast<double>(std::max(2 * lo, (steps > 1 ? 2 : 4) * kLeastCut));
  const double step =
      std::max(kStep, std::pow(static_cast<double>(reach) / first,
                               1 / static_cast<double>(std::max<size_t>(steps, 1))));
  for (size_t i = 0; i < steps; ++i) {
    const int64_t cut = std::llround(static_cast<double>(cuts.back()) / step);
    if (cut < kLeastCut || 2 * cut < 3 * lo) break;
    cuts.push_back(cut);
  }
  if (has_one) cuts.push_back(1);
  std::ranges::reverse(cuts);
  return cuts;
}

/// Whether the size only lengthens axes that other sizes give, as that of a cache does.
bool is_offset(const Func& func, const Var& size) {
  return !any_node<Block>(func.body, [&](const Block& block) {
    return any_of(extents_of(block.axes), [&](const Expr& extent) {
      Linear rest(extent);
      rest.add(size, -rest.factor_of(size));
      return uses(extent, size) && (rest.is_constant() || uses(rest.to_expr(), size));
    });
  });
}

/// The positions of the sizes in the extents of `axes`, if those all come to one element with the
/// sizes at 1; else none.
std::vector<size_t> sizes_for_one_row(const Func& func, const std::vector<Axis>& axes) {
  const std::vector<Expr> extents = extents_of(axes);
  std::vector<size_t> sizes;
  Facts facts;
  for (size_t i = 0; i < func.sizes.size(); ++i) {
    if (func.sizes[i].lo > 1 || !any_uses(extents, func.sizes[i].var)) continue;
    sizes.push_back(i);
    facts.bind(func.sizes[i].var, Interval::point(1));
  }
  const auto is_one = [&](const Expr& extent) { return facts.bounds(extent).hi == 1; };
  return all_of(extents, is_one) ? sizes : std::vector<size_t>();
}

/// Each set of sizes that at 1 leaves a contraction with one row, so that it uses an operand once.
std::set<std::vector<size_t>> ways_to_one_row(const Func& func) {
  std::set<std::vector<size_t>> ways;
  visit<Block>(func.body, [&](const Block& block) {
    const std::vector<Axis> spatial = axes_of(block, AxisKind::spatial);
    const std::vector<Axis> reduced = axes_of(block, AxisKind::reduction);
    const auto variable = [](const Axis& axis) { return axis.var; };
    const Expr& term = store_of(block).value;
    if (reuse_in(term, mapped(spatial, variable), mapped(reduced, variable)) != Reuse::mutual)
      return;
    visit<Load>(term, [&](const Load& read) {
      const auto stays = [&](const Axis& axis) { return !any_uses(read.indices, axis.var); };
      if (!all_of(reduced, stays)) ways.insert(sizes_for_one_row(func, filtered(spatial, stays)));
    });
  });
  ways.erase(std::vector<size_t>());
  return ways;
}

/// Where the sizes are too many for a cut at 1 along each: the least and the greatest of `parts`,
/// for each way to one row.
std::vector<Part> parts_for_one_row(const Func& func, const std::vector<Part>& parts) {
  std::vector<Part> made;
  for (const std::vector<size_t>& sizes : ways_to_one_row(func)) {
    for (Part part : {parts.front(), parts.back()}) {
      for (const size_t i : sizes) part.box.hi[i] = part.aim.lo[i] = part.aim.hi[i] = 1;
      const auto is_same = [&](const Part& other) { return other.box == part.box; };
      if (made.size() < kMostPartsForOneRow && !any_of(parts, is_same) && !any_of(made, is_same))
        made.push_back(std::move(part));
    }
  }
  return made;
}

}  // namespace

SizeBox box_of(const Func& func) {
  return {mapped(func.sizes, [](const Size& size) { return size.lo; }),
          mapped(func.sizes, [](const Size& size) { return size.hi; })};
}

double iterations_at(const Func& func, const std::vector<int64_t>& sizes) {
  return cost_at(func, sizes).points;
}

Parts::Parts(const KernelSpec& spec) : spec_(spec), fixed_(spec.source.defaults()) {
  SizeRanges open;
  for (const auto& [name, range] : spec.sizes) {
    if (range.lo == range.hi) {
      fixed_[name] = range.lo;
    } else {
      fixed_.erase(name);
      open[name] = range;
    }
  }
  func_ = spec.source.instantiate(fixed_, spec.constants, open);
  divide();
}

void Parts::divide() {
  const SizeBox range = box_of(func_);
  const Point reach = reach_of(func_);
  for (size_t i = 0; i < reach.size(); ++i) func_.sizes[i].typical = reach[i];
  if (!spec_.is_divided) {
    parts_ = {{range, {range.lo, reach}}};
    return;
  }
  std::vector<size_t> offsets;
  for (size_t i = 0; i < reach.size(); ++i) {
    if (reach.size() > 1 && is_offset(func_, func_.sizes[i].var)) offsets.push_back(i);
  }
  parts_ = {{}};
  for (size_t i = 0; i < reach.size(); ++i) {
    const size_t most = i < kMostCuts.size() && !contains(offsets, i)
                            ? kMostCuts[std::min(reach.size(), kMostCuts.size()) - 1]
                            : 1;
    std::vector<Part> finer;
    for (const Part& coarse : parts_) {
      int64_t from = range.lo[i];
      for (const int64_t cut : cuts_of(range.lo[i], reach[i], most)) {
        Part& part = finer.emplace_back(coarse);
        part.box.lo.push_back(range.lo[i]);
        part.box.hi.push_back(cut == reach[i] ? range.hi[i] : cut);
        part.aim.lo.push_back(std::exchange(from, cut + 1));
        part.aim.hi.push_back(cut);
      }
    }
    parts_ = std::move(finer);
  }
  if (reach.size() >= kMostCuts.size()) {
    const std::vector<Part> single = parts_for_one_row(func_, parts_);
    parts_.insert(parts_.begin(), single.begin(), single.end());
  }
  // An offset matters only where the other sizes leave little work.
  Part least = parts_.front();
  for (const size_t i : offsets) {
    const int64_t cut = reach[i] / kOffsetStep;
    if (cut < std::max(2 * range.lo[i], kLeastCut)) continue;
    least.box.hi[i] = least.aim.hi[i] = cut;
    parts_.front().aim.lo[i] = cut + 1;
  }
  if (least.box != parts_.front().box) parts_.insert(parts_.begin(), least);
}

program::Instance Parts::instance(const SizeBox& box) const {
  SizeValues fixed = fixed_;
  SizeRanges open;
  for (size_t i = 0; i < box.lo.size(); ++i) {
    const std::string& name = func_.sizes[i].var->name;
    if (box.lo[i] == box.hi[i]) {
      fixed[name] = box.lo[i];
    } else {
      open[name] = {box.lo[i], box.hi[i]};
    }
  }
  program::Instance own = spec_.source.instance(fixed, spec_.constants, open);
  own.strided = spec_.strided;
  return own;
}

Schedule Parts::plain(const Part& part, const std::optional<Rates>& rates) const {
  program::Instance own = instance(part.box);
  for (size_t i = 0; i < part.box.lo.size(); ++i)
    own.typical[func_.sizes[i].var->name] = part.aim.hi[i];
  if (part.box != parts_.back().box) own.whole_range = func_.sizes;
  Target target = spec_.target;
  target.rates = rates.value_or(target.rates);
  return {std::move(own), target, 0, spec_.arithmetic};
}

RecordKey Parts::key(const SizeBox& box) const {
  RecordKey key{.kernel = spec_.source.canonical_text(),
                .sizes = fixed_,
                .constants = spec_.constants,
                .arithmetic = spec_.arithmetic,
                .target = identity(spec_.target),
                .threads = spec_.target.threads};
  for (size_t i = 0; i < func_.sizes.size(); ++i) {
    const Size& size = func_.sizes[i];
    key.ranges[size.var->name] = {size.lo, size.hi, box.hi[i]};
  }
  return key;
}

}  // namespace tw
