#include "rules/gpu/rules.h"

#include <algorithm>
#include <functional>
#include <set>

#include "analysis/blocks.h"
#include "rules/inline_rule.h"
#include "rules/rewrite_rule.h"
#include "rules/rewrite_tensorize.h"
#include "support/lists.h"

namespace tw::gpu {
namespace {

// Writing an element to memory and reading it back takes as long as this many instructions.
constexpr double kRoundTrip = 64;
// With no more terms than this, a thread of its own for each result loses nothing to a team.
constexpr double kFewTerms = 64;
constexpr int64_t kLongestWrittenOut = 4;
constexpr double kLightOperations = 2;

/// Offers to write out the sums of a few terms that would fill a table, so that they can be
/// recomputed. That saves the table's memory, but made the one kernel that was timed slower.
void expand_tables(Script& s) {
  for (const StageGraph::Node& node : StageGraph(s).nodes) {
    const auto terms = axes_of(*node.block, AxisKind::reduction);
    const int64_t count = terms.size() == 1 ? as_int(terms[0].extent).value_or(0) : 0;
    if (node.outgrows_arguments && !node.is_pinned && count > 0 && count <= kLongestWrittenOut &&
        s.decide_whether(node.block->name + ".expand", false))
      s.refusal_of([&] { s.apply<prim::ExpandReduction>(s.block(node.block->name)); });
  }
}

/// Recomputes a table, a light stage, or one that its readers take through windows or shifts, where
/// that is cheaper than a trip through memory. One that is read in step may still be fused with its
/// readers.
bool inline_one_window(Script& s, std::set<std::string>& decided) {
  const StageGraph graph(s);
  for (const StageGraph::Node& node : graph.nodes) {
    if (node.is_pinned || node.is_constant || node.profile.reduces() ||
        decided.contains(node.block->name) || node.is_launched)
      continue;
    double uses = 0;
    bool is_shifted = false;
    bool is_tiled = false;
    for (const size_t reader : node.readers) {
      const Profile& p = graph.nodes[reader].profile;
      is_tiled = is_tiled || p.is_contraction() || graph.nodes[reader].is_launched ||
                 has_node<CheckedIndex>(graph.nodes[reader].block);
      for (const Operand& read : p.reads) {
        if (read.buffer != node.profile.write.buffer) continue;
        uses += p.points() / node.profile.points();
        is_shifted = is_shifted || any_of(read.dimensions, [](const Operand::Dimension& d) {
                       return d.bare_axis < 0 && d.extent > 1;
                     });
      }
    }
    // Its readers would load as much from its source as from it.
    const auto is_large = [&](const Operand& read) {
      return 4 * read.elements() > node.profile.elements();
    };
    const bool is_light = node.profile.operations <= kLightOperations && node.readers.size() > 1 &&
                          std::ranges::count_if(node.profile.reads, is_large) == 1 &&
                          uses <= real(std::ssize(node.readers));
    if (!(is_shifted || node.outgrows_arguments || is_light) || is_tiled) continue;
    decided.insert(node.block->name);
    // Each use loads one element anyway.
    const double more =
        node.profile.operations + 2 * std::max(real(std::ssize(node.profile.reads)) - 1, 0.0);
    if (s.decide(node.block->name + ".recompute",
                 {{1, 1 + std::max(uses - 1, 0.0) * more}, {0, kRoundTrip}})
            .value == 0)
      continue;
    if (inline_if_legal(s, node.block->name)) return true;
  }
  return false;
}

/// Gives launches to the stages from the last to the first, each with the producers that it can
/// fuse.
class Launcher {
 public:
  Launcher(Script& script, Ambition ambition) : s_(script), ambition_(ambition) {}

  /// Takes one step toward the launch of the last stage that has none. Returns false if all have.
  bool advance() {
    const StageGraph graph(s_);
    const std::vector<bool> taken =
        mapped(graph.nodes, std::mem_fn(&StageGraph::Node::is_launched));
    const auto last = std::find(taken.rbegin(), taken.rend(), false);
    if (last == taken.rend()) return false;
    const size_t root = taken.rend() - last - 1;
    const auto is_empty = [](const StageGraph::Node& node) {
      return has_empty_axis(*node.block, AxisKind::spatial) ||
             has_empty_axis(*node.block, AxisKind::reduction);
    };
    if (ambition_ == Ambition::plain || any_of(graph.nodes, is_empty)) {
      bind_plainly(s_, stage(graph, root));
      return true;
    }
    std::optional<size_t> anchor = graph.anchor_of(root);
    if (anchor && taken[*anchor]) anchor.reset();
    // Only the rules of legality know for sure whether stages can share a launch.
    if (s_.refusal_of([&] { launch(graph, root, anchor, taken); })) {
      if (anchor != root) anchor.reset();
      launch(graph, root, anchor, std::vector<bool>(taken.size(), true));
    }
    return true;
  }

 private:
  /// No stage that is `taken` joins the launch.
  void launch(const StageGraph& graph, size_t root, std::optional<size_t> anchor,
              const std::vector<bool>& taken) {
    if (anchor && graph.nodes[*anchor].profile.is_contraction()) {
      launch_contraction(graph, root, *anchor, taken);
    } else {
      launch_rows(graph, root, anchor, taken);
    }
  }

  BlockRef block(const StageGraph& graph, size_t index) {
    return s_.block(graph.nodes[index].block->name);
  }
  Stage stage(const StageGraph& graph, size_t index) { return {s_, block(graph, index)}; }

  /// Whether a reduction is neither the parts of another, nor what combines them.
  bool may_part(const StageGraph::Node& node) const { return !parted_.contains(node.block->name); }
  void note_parts(const StageGraph::Node& node, BlockRef parts) {
    parted_.insert({node.block->name, s_.get(parts)->name});
  }

  void launch_contraction(const StageGraph& graph, size_t root, size_t anchor,
                          const std::vector<bool>& taken) {
    const StageGraph::Node& sum = graph.nodes[anchor];
    if (ambition_ == Ambition::full && transposing_decided_.insert(sum.block->name).second) {
      if (const auto copy = transpose_operand(s_, graph.knowledge, stage(graph, anchor))) {
        transposed_.insert(s_.get(*copy)->name);
        return;
      }
    }
    if (reindexed_.insert(sum.block->name).second && reindex_irregular_reads(graph, sum)) return;
    Companions companions;
    if (root != anchor) companions.epilogue = block(graph, root);
    for (const size_t producer : sum.producers) {
      const StageGraph::Node& node = graph.nodes[producer];
      if (!taken[producer] && !transposed_.contains(node.block->name) && !node.is_constant &&
          graph.is_private_map(producer) && !graph.reduction_behind(producer))
        companions.producers.push_back(block(graph, producer));
    }
    const auto parts =
        schedule_contraction(s_, stage(graph, anchor), companions, ambition_, may_part(sum));
    if (parts) note_parts(sum, *parts);
  }

  /// The tile of a gathered operand is no box, but that of its copy by the contraction's own axes
  /// is. The copy is then computed as it is fetched, but a constant's would be stored. Returns
  /// whether it made any.
  bool reindex_irregular_reads(const StageGraph& graph, const StageGraph::Node& sum) {
    bool has_made = false;
    for (const Operand& read : sum.profile.reads) {
      const std::string& name = read.buffer->name;
      if (!sum.profile.is_reduced(read) || read.has_boxes() ||
          graph.knowledge.constants.contains(name) ||
          !s_.decide_whether(sum.block->name + ".reindex_" + name, true))
        continue;
      has_made |= !s_.refusal_of([&] { s_.apply<prim::Reindex>(s_.block(sum.block->name), name); });
    }
    return has_made;
  }

  void launch_rows(const StageGraph& graph, size_t root, std::optional<size_t> anchor,
                   const std::vector<bool>& taken) {
    const Gpu& gpu = device(s_);
    const RowGroup least = least_row_group(graph, root, anchor);
    if (anchor && least.starves(graph, gpu) && may_part(graph.nodes[*anchor])) {
      note_parts(graph.nodes[*anchor], factor_rows(s_, graph, least));
      return;
    }
    const RowGroup group = grow_row_group(graph, gpu, least, taken);
    const bool has_grown = group.members.size() > least.members.size();
    // Maps of one shape are rows of one element.
    if (group.heaviest_reduction(graph) ? has_grown || needs_teams(graph, least)
                                        : has_grown && group.longest_row(graph) == 1) {
      if (inline_long_rows(s_, graph, group)) return;
      if (cached_.insert(graph.nodes[root].block->name).second && cache_rows(s_, graph, group))
        return;
      schedule_rows(s_, graph, group);
      return;
    }
    const Stage last = stage(graph, root);
    if (anchor || !schedule_transpose(s_, last))
      schedule_elements(
          s_, last,
          anchor && *anchor != root ? std::optional(block(graph, *anchor)) : std::nullopt);
  }

  /// Whether one thread for each result would scatter its loads, or leave the device idle.
  bool needs_teams(const StageGraph& graph, const RowGroup& group) const {
    if (!group.lies_across(graph)) return true;
    return group.longest_row(graph) > kFewTerms && group.rows(graph) < resident_threads(device(s_));
  }

  Script& s_;
  Ambition ambition_;
  std::set<std::string> parted_;
  std::set<std::string> reindexed_;
  std::set<std::string> transposing_decided_;
  std::set<std::string> transposed_;  // Copies that must not be computed in the fetch instead.
  std::set<std::string> cached_;      // The roots of the groups that have had their copies made.
};

}  // namespace

void apply_gpu_rules(Schedule& schedule, Ambition ambition) {
  // Every nest has to be a launch, so there is no schedule with no steps.
  ambition = std::min(ambition, Ambition::plain);
  Script script(schedule);
  if (ambition != Ambition::plain) {
    rewrite_program(script);
    separate_padding(script);
    share_terms(script);
    if (ambition == Ambition::full) narrow_factors(script);
    expand_tables(script);
    inline_stages(script);
    launch_softmaxes(script, ambition);
    for (std::set<std::string> decided; inline_one_window(script, decided);) continue;
  }
  launch_ordered_stages(script);
  for (Launcher launcher(script, ambition); launcher.advance();) continue;
  script.apply<prim::EnterPostproc>();
  rewrite_tensorize({&schedule, 1}, false);
}

}  // namespace tw::gpu
