#include "search/rules/rules.h"

#include <algorithm>

#include "analysis/blocks.h"
#include "search/rewrite_tensorize.h"
#include "search/rules/inline_rule.h"
#include "search/rules/intrinsic_rule.h"
#include "search/rules/map_rule.h"
#include "search/rules/reduction_rule.h"
#include "search/rules/row_rule.h"
#include "search/rules/winograd_rule.h"
#include "support/lists.h"

namespace tw {
namespace {

/// Takes the stages from the last to the first, and gives each the producers that it can fuse.
class Grouper {
 public:
  explicit Grouper(Script& script) : s_(script), graph_(script), taken_(graph_.nodes.size()) {}

  size_t size() const { return taken_.size(); }

  void schedule(size_t root) {
    if (taken_[root]) return;
    taken_[root] = true;
    const std::optional<size_t> anchor =
        node(root).profile.reduces() ? root : reduction_behind(root);
    const RowGroup group = choose_group(root, anchor);
    if (!is_trivial(group, anchor)) {
      for (const auto& member : group.members) taken_[member.first] = true;
      schedule_rows(s_, graph_, group);
    } else if (anchor) {
      schedule_with_companions(*anchor, root);
    } else {
      schedule_map(s_, Stage(s_, block(root)), {});
    }
  }

 private:
  void schedule_with_companions(size_t anchor, size_t root) {
    taken_[anchor] = true;
    Companions companions;
    if (root != anchor) companions.epilogue = block(root);
    for (const size_t producer : node(anchor).producers) {
      // An epilogue does best on the tile that it follows.
      if (!is_private_map(producer) || reduction_behind(producer)) continue;
      taken_[producer] = true;
      companions.producers.push_back(block(producer));
    }
    schedule_reduction(s_, graph_.knowledge, Stage(s_, block(anchor)), {}, companions);
  }

  const StageGraph::Node& node(size_t index) const { return graph_.nodes[index]; }
  BlockRef block(size_t index) { return s_.block(node(index).block->name); }

  bool is_private(size_t index) const {
    return !taken_[index] && !node(index).is_output && node(index).readers.size() == 1;
  }

  bool is_private_map(size_t index) const {
    return is_private(index) && !node(index).profile.reduces() &&
           node(index).profile.selectors.empty();
  }

  /// The last producer of a stage, if it is a reduction that the stage reads one element to one.
  std::optional<size_t> reduction_behind(size_t index) const {
    const auto varying =
        filtered(node(index).producers, [&](size_t p) { return !node(p).is_constant; });
    if (varying.empty()) return std::nullopt;
    const size_t last = std::ranges::max(varying);
    const Profile& p = node(index).profile;
    const auto reads = filtered(
        p.reads, [&](const Operand& r) { return r.buffer == target_of(*node(last).block); });
    if (!is_private(last) || !node(last).profile.reduces() || reads.size() != 1 ||
        last != std::ranges::max(node(index).producers) ||
        node(last).profile.elements() != p.elements()) {
      return std::nullopt;
    }
    std::vector<int> axes;
    for (const Operand::Dimension& dimension : reads[0].dimensions) {
      if (dimension.extent == 1) continue;
      if (dimension.bare_axis < 0 || contains(axes, dimension.bare_axis)) return std::nullopt;
      axes.push_back(dimension.bare_axis);
    }
    return last;
  }

  /// Whether a group has nothing that the reduction rule would not fuse by itself.
  bool is_trivial(const RowGroup& group, std::optional<size_t> anchor) const {
    return all_of(group.members, [&](const auto& entry) {
      const size_t member = entry.first;
      return member == group.root || member == anchor ||
             (anchor && is_private_map(member) && node(member).readers[0] == *anchor);
    });
  }

  RowGroup choose_group(size_t root, std::optional<size_t> anchor) {
    RowGroup full = grow_row_group(graph_, s_.target(), root, taken_, true);
    const auto is_contraction = [&](const auto& member) {
      return node(member.first).profile.is_contraction();
    };
    if (is_trivial(full, anchor) || !any_of(full.members, is_contraction)) return full;
    const bool fits = contractions_fit(graph_, s_.target(), full);
    if (s_.decide(node(root).block->name + ".fuse", fits ? 1 : 0, {0, 1}).value != 0) return full;
    if (anchor && node(*anchor).profile.is_contraction()) return {root};
    return grow_row_group(graph_, s_.target(), root, taken_, false);
  }

  Script& s_;
  StageGraph graph_;
  std::vector<bool> taken_;
};

}  // namespace

void apply_rules(Schedule& schedule, OnRefusal on_refusal) {
  const auto attempt = [&](const std::function<void()>& steps) {
    try {
      steps();
    } catch (const ScheduleError&) {
      if (on_refusal == OnRefusal::fail) throw;
    }
  };
  Script script(schedule);
  attempt([&] { separate_padding(script); });
  attempt([&] { share_terms(script); });
  attempt([&] { rewrite_convolutions(script); });
  attempt([&] { choose_intrinsics(script); });
  attempt([&] { inline_stages(script); });
  Grouper grouper(script);
  for (size_t root = grouper.size(); root-- > 0;) attempt([&] { grouper.schedule(root); });
  script.finish(attempt);
  attempt([&] { rewrite_tensorize({&schedule, 1}); });
}

}  // namespace tw
