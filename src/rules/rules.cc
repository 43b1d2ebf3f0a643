#include "rules/rules.h"

#include <algorithm>

#include "analysis/blocks.h"
#include "analysis/conditions.h"
#include "rules/cpu/intrinsic_rule.h"
#include "rules/cpu/map_rule.h"
#include "rules/cpu/reduction_rule.h"
#include "rules/cpu/row_rule.h"
#include "rules/cpu/scan_rule.h"
#include "rules/cpu/scatter_rule.h"
#include "rules/cpu/update_rule.h"
#include "rules/cpu/winograd_rule.h"
#include "rules/gpu/rules.h"
#include "rules/inline_rule.h"
#include "rules/plain_rule.h"
#include "rules/rewrite_tensorize.h"
#include "support/lists.h"

namespace tw {
namespace {

/// Takes the stages from the last to the first, and gives each the producers that it can fuse.
class Grouper {
 public:
  Grouper(Script& script, const std::optional<Panels>& panels)
      : s_(script), graph_(script), scans_(scan_nests(script.func())), taken_(graph_.nodes.size()) {
    graph_.knowledge.panels = panels;
    for (size_t i = 0; i < size(); ++i) taken_[i] = has_no_elements(*node(i).block);
  }

  size_t size() const { return taken_.size(); }

  /// Returns why the rules were refused, if they were. The stage then has plain loops, and those
  /// that it would have fused have turns of their own.
  std::optional<std::string> schedule_or_fall_back(size_t root) {
    const std::vector<bool> before = taken_;
    auto refusal = s_.refusal_of([&] { schedule(root); });
    if (refusal) {
      taken_ = before;
      taken_[root] = true;
      schedule_plainly(s_, block(root));
    }
    return refusal;
  }

  void schedule(size_t root) {
    if (taken_[root]) return;
    taken_[root] = true;
    if (node(root).form != StageForm::regular) {
      schedule_apart(root);
      return;
    }
    // Only the rules of legality know for sure whether stages can share loops.
    const std::vector<bool> before = taken_;
    if (!s_.refusal_of([&] { schedule_fused(root); })) return;
    taken_ = before;
    const Stage stage(s_, block(root));
    if (stage.profile.reduces()) {
      schedule_reduction(s_, graph_.knowledge, stage, {});
    } else {
      schedule_map(s_, stage, {});
    }
  }

 private:
  void schedule_fused(size_t root) {
    if (const auto updates = updates_ending_at(s_.func(), graph_, root, taken_); !updates.empty()) {
      for (const size_t update : updates) taken_[update] = true;
      schedule_updates(s_, graph_, updates);
      return;
    }
    const std::optional<size_t> anchor =
        node(root).profile.reduces() ? root : graph_.reduction_behind(root);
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

  void schedule_apart(size_t index) {
    const Block& stage = *node(index).block;
    const StageForm form = node(index).form;
    if (form == StageForm::start && !is_idle(s_.func(), stage))
      schedule_map(s_, Stage(s_, block(index)), {});
    if (form == StageForm::scatter) schedule_scatter(s_, block(index));
    if (form == StageForm::sort) schedule_sort(s_, Stage(s_, block(index)));
    for (const ScanNest& nest : scans_) {
      if (nest.stages.back() == stage.name) schedule_scan(s_, graph_.knowledge, nest);
    }
  }

  void schedule_with_companions(size_t anchor, size_t root) {
    taken_[anchor] = true;
    Companions companions;
    if (root != anchor) companions.epilogue = block(root);
    for (const size_t producer : node(anchor).producers) {
      // An epilogue does best on the tile that it follows.
      if (!is_private_map(producer) || graph_.reduction_behind(producer)) continue;
      taken_[producer] = true;
      companions.producers.push_back(block(producer));
    }
    schedule_reduction(s_, graph_.knowledge, Stage(s_, block(anchor)), {}, companions);
  }

  const StageGraph::Node& node(size_t index) const { return graph_.nodes[index]; }
  BlockRef block(size_t index) { return s_.block(node(index).block->name); }

  bool is_private(size_t index) const {
    return !taken_[index] && !node(index).is_pinned && node(index).readers.size() == 1;
  }

  bool is_private_map(size_t index) const {
    return is_private(index) && !node(index).profile.reduces() &&
           node(index).profile.selectors.empty();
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
  std::vector<ScanNest> scans_;
  std::vector<bool> taken_;
};

}  // namespace

std::vector<std::string> apply_rules(Schedule& schedule, OnRefusal on_refusal,
                                     const std::optional<Panels>& panels, Ambition ambition) {
  if (schedule.target().gpu) {
    apply_gpu_rules(schedule, ambition);
    return {};
  }
  if (ambition == Ambition::none) return {};
  Script script(schedule);
  if (ambition == Ambition::plain) {
    for (const StageGraph::Node& node : StageGraph(script).nodes) {
      if (!is_idle(script.func(), *node.block))
        schedule_plainly(script, script.block(node.block->name));
    }
    return {};
  }

  std::vector<std::string> refusals;
  const auto note = [&](std::optional<std::string> refusal) {
    if (refusal) refusals.push_back(*std::move(refusal));
  };
  const auto attempt = [&](const std::function<void()>& steps) {
    on_refusal == OnRefusal::fail ? steps() : note(script.refusal_of(steps));
  };
  attempt([&] { separate_padding(script); });
  attempt([&] { share_terms(script); });
  attempt([&] { rewrite_convolutions(script); });
  if (ambition == Ambition::full) attempt([&] { choose_intrinsics(script); });
  attempt([&] { inline_stages(script); });
  Grouper grouper(script, panels);
  for (size_t root = grouper.size(); root-- > 0;) {
    on_refusal == OnRefusal::fail ? grouper.schedule(root)
                                  : note(grouper.schedule_or_fall_back(root));
  }
  script.finish(attempt);
  attempt([&] { rewrite_tensorize({&schedule, 1}); });
  return refusals;
}

}  // namespace tw
