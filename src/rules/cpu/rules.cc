#include "rules/cpu/rules.h"

#include <map>
#include <utility>

#include "analysis/blocks.h"
#include "analysis/conditions.h"
#include "rules/cpu/block_product.h"
#include "rules/cpu/coded_weights.h"
#include "rules/cpu/row_group.h"
#include "rules/cpu/shared_passes.h"
#include "rules/cpu/thin_product.h"
#include "rules/inline_rule.h"
#include "rules/rewrite_rule.h"
#include "rules/rewrite_tensorize.h"
#include "support/lists.h"

namespace tw {
namespace {

/// Takes the stages from the last to the first, and gives each the producers that it can fuse.
class StageFuser {
 public:
  StageFuser(Script& script, const std::optional<Panels>& panels)
      : s_(script), graph_(script), taken_(graph_.nodes.size()) {
    graph_.knowledge.panels = panels;
    for (size_t i = 0; i < size(); ++i)
      taken_[i] = has_empty_axis(*node(i).block, AxisKind::spatial);
  }

  size_t size() const { return taken_.size(); }

  /// Scans come before all else, since their readers join them.
  void take_scan(const ScanNest& nest) {
    const std::vector<std::string> joined = schedule_scan(s_, graph_, nest);
    for (size_t i = 0; i < size(); ++i) {
      if (!contains(joined, node(i).block->name)) continue;
      graph_.nodes[i].form = StageForm::step;
      graph_.nodes[i].is_pinned = taken_[i] = true;
    }
  }

  /// So do products in blocks, whose two stages no other rule would bring together.
  void take_block_product(size_t dot) {
    if (taken_[dot] || !is_block_product(graph_, dot) || taken_[node(dot).readers[0]]) return;
    for (const size_t stage : schedule_block_product(s_, graph_, dot)) taken_[stage] = true;
  }

  /// Stages that share a pass come next, since their readers would each take some of them.
  void schedule_shared_passes() {
    std::vector<bool> apart = taken_;
    for (size_t last = 0; last < size(); ++last) {
      for (const size_t update : updates_ending_at(s_.func(), graph_, last, taken_))
        apart[update] = true;
      if (node(last).form != StageForm::scatter) continue;
      for (const size_t feeder : feeders_of(scatters_ending_at(last))) apart[feeder] = true;
    }
    for (const SharedPass& pass : find_shared_passes(graph_, s_.target(), std::move(apart))) {
      const RowGroup& group = pass.group;
      if (!s_.decide_whether(node(group.root).block->name + ".share", pass.pays)) continue;
      // Only the rules of legality know for sure whether stages can share loops.
      if (refusal_of([&] { schedule_rows(s_, graph_, group); })) continue;
      for (const auto& member : group.members) taken_[member.first] = true;
    }
  }

  /// Returns why the rules were refused, if they were. The stage then has plain loops, and those
  /// that it would have fused are scheduled on their own.
  std::optional<std::string> schedule_or_fall_back(size_t root) {
    auto refusal = refusal_of([&] { schedule(root); });
    if (refusal) {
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
    if (refusal_of([&] { schedule_fused(root); }))
      schedule_stage(s_, graph_.knowledge, Stage(s_, block(root)), {});
  }

 private:
  /// As the script's, and gives back the stages that were taken.
  std::optional<std::string> refusal_of(FunctionRef<void()> steps) {
    const std::vector<bool> before = taken_;
    auto refusal = s_.refusal_of(steps);
    if (refusal) taken_ = before;
    return refusal;
  }

  void schedule_fused(size_t root) {
    if (const auto updates = updates_ending_at(s_.func(), graph_, root, taken_); !updates.empty()) {
      for (const size_t update : updates) taken_[update] = true;
      schedule_updates(s_, graph_, updates);
      return;
    }
    std::optional<size_t> anchor = graph_.anchor_of(root);
    if (anchor && anchor != root && taken_[*anchor]) anchor.reset();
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
    if (form == StageForm::scatter) schedule_scatter(index);
    if (form == StageForm::sort) schedule_sort(s_, Stage(s_, block(index)));
  }

  std::vector<size_t> scatters_ending_at(size_t last) const {
    return scatters_over_same_points(graph_, s_.target(), last, taken_);
  }

  /// The stages whose rows are the terms of the scatters, and that only those and they read, from
  /// the last.
  std::vector<size_t> feeders_of(const std::vector<size_t>& scatters) const {
    std::vector<size_t> feeders;
    // For those and the scatters, the axis that goes with the terms.
    std::map<size_t, size_t> rows;
    for (const size_t scatter : scatters) rows[scatter] = node(scatter).profile.rank;
    for (size_t index = scatters.back(); index-- > 0 && node(scatters.back()).profile.reduces() &&
                                         feeders.size() < kMostGroupMembers;) {
      const StageGraph::Node& own = node(index);
      if (taken_[index] || own.is_pinned || own.is_constant || own.profile.is_contraction() ||
          own.readers.empty() ||
          !all_of(own.readers, [&](size_t reader) { return rows.contains(reader); }))
        continue;
      for (size_t d = 0; d < own.profile.rank && !rows.contains(index); ++d) {
        const auto moves = [&](size_t reader) {
          return all_of(node(reader).profile.reads, [&](const Operand& read) {
            return read.buffer != own.profile.write.buffer ||
                   std::cmp_equal(read.dimensions[d].bare_axis, rows.at(reader));
          });
        };
        if (!all_of(own.readers, moves)) continue;
        rows[index] = d;
        feeders.push_back(index);
      }
    }
    return feeders;
  }

  void schedule_scatter(size_t last) {
    const std::vector<size_t> scatters = scatters_ending_at(last);
    // Only the rules of legality know for sure whether stages can share loops.
    if (scatters.size() == 1 || !s_.decide_whether(node(last).block->name + ".share", true) ||
        refusal_of([&] { schedule_with_producers(scatters); }))
      schedule_with_producers({last});
  }

  void schedule_with_producers(const std::vector<size_t>& scatters) {
    const auto name_of = [&](size_t index) { return node(index).block->name; };
    const std::vector<size_t> feeders = feeders_of(scatters);
    const auto blocks = mapped(scatters, [&](size_t index) { return block(index); });
    const auto joined = schedule_scatters(s_, graph_.knowledge, blocks, mapped(feeders, name_of));
    for (const size_t index : scatters) taken_[index] = true;
    for (const size_t index : feeders) taken_[index] = contains(joined, name_of(index));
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
    const std::optional<size_t> decoder = decoder_of(graph_, anchor);
    const bool decodes = decoder && s_.decide_whether(node(*decoder).block->name + ".by_slice",
                                                      true, Affects::packing);
    const Knowledge knowledge = decodes ? pack_codes(s_, graph_, *decoder) : graph_.knowledge;
    schedule_reduction(s_, knowledge, Stage(s_, block(anchor)), {}, companions);
  }

  const StageGraph::Node& node(size_t index) const { return graph_.nodes[index]; }
  BlockRef block(size_t index) { return s_.block(node(index).block->name); }

  bool is_private_map(size_t index) const {
    return !taken_[index] && graph_.is_private_map(index) && node(index).profile.selectors.empty();
  }

  /// Whether a group has nothing that the reduction rule would not fuse by itself.
  bool is_trivial(const RowGroup& group, std::optional<size_t> anchor) const {
    return all_of(group.members, [&](const auto& entry) {
      const size_t member = entry.first;
      return member == group.root || member == anchor ||
             (anchor && is_private_map(member) && node(member).readers[0] == *anchor);
    });
  }

  /// Whether it has thin products in so few batches that threads had better share each of them.
  bool idles_threads(const RowGroup& group) const {
    return any_of(group.members, [&](const auto& member) {
      const StageGraph::Node& own = node(member.first);
      const auto thin = as_thin_product(graph_.knowledge, s_.func(), *own.block, own.profile);
      return thin && shares_unevenly(own.profile, *thin, s_.target());
    });
  }

  RowGroup choose_group(size_t root, std::optional<size_t> anchor) {
    RowGroup full = grow_row_group(graph_, s_.target(), root, taken_, true);
    const auto is_contraction = [&](const auto& member) {
      return node(member.first).profile.is_contraction();
    };
    if (is_trivial(full, anchor) || !any_of(full.members, is_contraction)) return full;
    const bool fits = contractions_fit(graph_, s_.target(), full) && !idles_threads(full);
    // The price may not part what saves memory.
    const bool is_doubtful =
        fits && all_of(full.members, [&](const auto& member) {
          return node(member.first).profile.elements() <= node(root).profile.elements();
        });
    const std::string label = node(root).block->name + ".fuse";
    if (is_doubtful ? s_.decide_by_price(label, {1, 0}).value != 0 : s_.decide_whether(label, fits))
      return full;
    if (anchor && node(*anchor).profile.is_contraction()) return {root};
    return grow_row_group(graph_, s_.target(), root, taken_, false);
  }

  Script& s_;
  StageGraph graph_;
  std::vector<bool> taken_;
};

}  // namespace

std::vector<std::string> apply_cpu_rules(Schedule& schedule, OnRefusal on_refusal,
                                         const std::optional<Panels>& panels, Ambition ambition) {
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
  const auto attempt = [&](FunctionRef<void()> steps) {
    on_refusal == OnRefusal::fail ? steps() : note(script.refusal_of(steps));
  };
  attempt([&] { rewrite_program(script); });
  attempt([&] { separate_padding(script); });
  attempt([&] { separate_folds(script); });
  attempt([&] { share_terms(script); });
  attempt([&] { rewrite_convolutions(script); });
  attempt([&] { rewrite_softmaxes(script); });
  if (ambition == Ambition::full) attempt([&] { choose_intrinsics(script); });
  attempt([&] { inline_stages(script); });
  attempt([&] { expand_short_reductions(script); });
  attempt([&] { inline_shared_stages(script); });
  attempt([&] { store_in_planes(script); });
  StageFuser fuser(script, panels);
  for (const ScanNest& nest : scan_nests(script.func())) attempt([&] { fuser.take_scan(nest); });
  for (size_t dot = 0; dot < fuser.size(); ++dot) attempt([&] { fuser.take_block_product(dot); });
  fuser.schedule_shared_passes();
  for (size_t root = fuser.size(); root-- > 0;) {
    on_refusal == OnRefusal::fail ? fuser.schedule(root) : note(fuser.schedule_or_fall_back(root));
  }
  script.finish(attempt);
  attempt([&] { rewrite_tensorize({&schedule, 1}); });
  return refusals;
}

}  // namespace tw
