#include "rules/scan_nest.h"

#include <algorithm>

#include "analysis/blocks.h"
#include "analysis/scans.h"
#include "ir/equal.h"
#include "rules/stage.h"
#include "support/lists.h"

namespace tw {
namespace {

class NestReader {
 public:
  NestReader(const Outline& outline, const Site* top, const Sites& steps)
      : func_(outline.func()), stages_(outline.stages(top)) {
    Sites shared = loops_around(common_loop(stages_));
    shared.push_back(common_loop(stages_));
    while (stages_.size() == 1 && !contains(steps, shared.back())) shared.pop_back();
    nest_.shared = shared.size();
    nest_.stages = mapped(stages_, [](const Site* stage) { return ScanStage{stage->name()}; });
    nest_.has_inner_steps = any_of(
        steps, [&](const Site* loop) { return top->holds(loop) && !contains(shared, loop); });
    for (const Site* loop : shared) {
      const Axes own = mapped(stages_, [&](const Site* stage) {
        return axis_moved_by(loop->loop->var, *stage->block);
      });
      add_axis(own, loop->loop->extent, !contains(steps, loop) && is_free(own));
    }
    const Block& last = *stages_.back()->block;
    for (size_t axis = 0; axis < last.axes.size() && !nest_.has_inner_steps; ++axis) {
      if (const auto own = free_axes_through(axis)) add_axis(*own, last.axes[axis].extent, true);
    }
  }

  ScanNest take() { return std::move(nest_); }

 private:
  /// One of each stage.
  using Axes = std::vector<std::optional<size_t>>;

  void add_axis(const Axes& own, const Expr& extent, bool is_free) {
    const bool is_unit = is_const(extent, 1);
    nest_.axes.push_back({estimate(func_, extent), is_free || is_unit, is_unit});
    for (size_t i = 0; i < own.size(); ++i) nest_.stages[i].axes.push_back(own[i]);
  }

  /// Calls `f(reader, writer, read)` for each read of one stage by another, the last reader first.
  void each_link(FunctionRef<void(size_t, size_t, const Load&)> f) const {
    for (size_t reader = stages_.size(); reader-- > 0;) {
      for (size_t writer = 0; writer < stages_.size(); ++writer) {
        for (const Load* read :
             loads_of(*stages_[reader]->block, target_of(*stages_[writer]->block)))
          f(reader, writer, *read);
      }
    }
  }

  bool is_index(const Expr& e, size_t stage, std::optional<size_t> axis) const {
    return axis && stages_[stage]->block->axes[*axis].var.same_as(e);
  }

  bool is_free(const Axes& own) const {
    bool stays = true;
    each_link([&](size_t reader, size_t writer, const Load& read) {
      stays = stays && (!own[writer] || is_index(read.indices[*own[writer]], reader, own[reader]));
    });
    return stays;
  }

  /// Follows an axis of the last stage through its reads, and theirs.
  std::optional<Axes> free_axes_through(size_t axis) const {
    Axes own(stages_.size());
    own.back() = axis;
    for (size_t round = 1; round < stages_.size(); ++round) {
      each_link([&](size_t reader, size_t writer, const Load& read) {
        for (size_t d = 0; d < read.indices.size() && !own[writer]; ++d) {
          if (is_index(read.indices[d], reader, own[reader])) own[writer] = d;
        }
      });
    }
    const Expr& extent = stages_.back()->block->axes[axis].extent;
    for (size_t i = 0; i < own.size(); ++i) {
      if (!own[i] || contains(nest_.stages[i].axes, own[i]) ||
          !equal(stages_[i]->block->axes[*own[i]].extent, extent))
        return std::nullopt;
    }
    return is_free(own) ? std::optional(own) : std::nullopt;
  }

  const Func& func_;
  Sites stages_;
  ScanNest nest_;
};

}  // namespace

std::vector<size_t> ScanNest::steps() const {
  return filtered(axes_between(0, shared), [&](size_t axis) { return !axes[axis].is_free; });
}

std::vector<size_t> ScanNest::outer_free() const {
  return filtered(axes_between(0, shared), [&](size_t axis) { return axes[axis].is_free; });
}

std::vector<size_t> ScanNest::inner_free() const { return axes_between(shared, axes.size()); }

double ScanNest::points(const std::vector<size_t>& of) const {
  return volume(mapped(of, [&](size_t axis) { return axes[axis].extent; }));
}

std::vector<ScanNest> scan_nests(const Func& func) {
  const Outline outline(func);
  const Sites steps = step_loops(outline);
  Sites tops;
  for (const Site* loop : steps) {
    if (!any_of(loops_around(loop), is_bound_loop)) add_once(tops, child_holding(nullptr, loop));
  }
  return mapped(tops, [&](const Site* top) { return NestReader(outline, top, steps).take(); });
}

Loops share_loops(Script& script, const ScanNest& nest, const std::vector<size_t>& inner) {
  Loops shared = script.loops(script.block(nest.stages[0].name));
  shared.resize(nest.shared);
  shared.resize(nest.axes.size(), shared[0]);
  std::vector<Loops> pieces(inner.size());
  for (const ScanStage& stage : nest.stages) {
    if (inner.empty()) break;
    const BlockRef block = script.block(stage.name);
    const Loops all = script.loops(block);
    Loops rest(all.begin() + static_cast<ptrdiff_t>(nest.shared), all.end());
    Loops first;
    for (const size_t axis : inner) {
      const Expr binding = script.get(block)->axes[*stage.axes[axis]].binding;
      const auto own = std::ranges::find_if(
          rest, [&](LoopRef loop) { return uses(binding, script.get(loop)->var); });
      pieces[first.size()].push_back(*own);
      first.push_back(*own);
      rest.erase(own);
    }
    script.reorder(concatenated({first, rest}));
  }
  for (size_t i = 0; i < inner.size(); ++i)
    shared[inner[i]] = pieces[i].size() > 1 ? script.apply<prim::Merge>(pieces[i]) : pieces[i][0];
  return shared;
}

}  // namespace tw
