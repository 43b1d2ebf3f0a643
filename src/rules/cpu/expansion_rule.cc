#include <algorithm>

#include "analysis/blocks.h"
#include "analysis/conditions.h"
#include "rules/cpu/components.h"
#include "rules/cpu/rules.h"
#include "rules/rewrite_tensorize.h"
#include "rules/stage_graph.h"
#include "support/lists.h"

namespace tw {
namespace {

// A contraction of up to this many terms may be written out, and any other reduction of more.
constexpr int64_t kFewTerms = 9;
constexpr int64_t kMostWrittenTerms = prim::ExpandReduction::kMostTerms;

/// The number of terms, or more than can be written out if it is not fixed.
int64_t fixed_terms(const Block& block) {
  int64_t terms = 1;
  for (const Axis& axis : axes_of(block, AxisKind::reduction)) {
    const int64_t count = as_int(axis.extent).value_or(0);
    if (count < 1 || count > kMostWrittenTerms / terms) return kMaxExtent;
    terms *= count;
  }
  return terms;
}

/// Whether it is a filter along rows that are long beside their ends, and are read as they lie.
bool filters_long_rows(const Profile& p) {
  const size_t last = p.rank - 1;
  // The tiles of a reduction do better on short rows, unless all of them would cross a fold.
  const bool is_folded = any_of(p.reads, [](const Operand& read) { return read.is_folded; });
  const int64_t vectors = is_folded ? kLongRow : 4 * kLongRow;
  return p.extents[last] >= vectors * p.lanes && all_of(p.reads, [&](const Operand& read) {
           const bool is_window =
               read.elements() <= 2 * p.elements() && p.elements() <= 2 * read.elements();
           return !read.uses(last) || (read.strides[last] == 1 && !read.is_gathered() && is_window);
         });
}

/// Whether each result takes its terms from a short run of memory. Written out, they are loaded
/// together and transposed.
bool reads_records(const Knowledge& knowledge, const Profile& p) {
  const size_t along = p.rank - 1 - p.components.size();
  return p.extents[along] >= kLongRow * p.lanes && any_of(p.reads, [&](const Operand& read) {
           return read.strides[along] > 1 && read.strides[along] <= kMostWrittenTerms &&
                  p.is_reduced(read) && !knowledge.is_constant(read.buffer);
         });
}

/// Whether data picks the run. It is then one load as a vector, and a gather for each term if not.
bool gathers_records(const Profile& p) {
  return any_of(p.reads,
                [](const Operand& read) { return read.is_gathered() && read.strides.back() == 1; });
}

/// An elementwise stage keeps its weights in registers for a whole row, can be inlined, and has
/// lanes for components and phases. But it has no tiles, and packs nothing.
bool expansion_pays(const Target& target, const StageGraph::Node& node, int64_t terms) {
  const Profile& p = node.profile;
  const size_t last = p.rank - 1;
  if (!p.components.empty()) {
    const auto form =
        static_cast<LaneForm>(std::ranges::min(lane_forms(p), {}, &Option::cost).value);
    const bool fills_lanes = p.is_contraction() && p.extents[last] > kShuffledStride;
    return terms <= kShuffledStride || (form != LaneForm::across && !fills_lanes);
  }
  if (!p.is_contraction()) {
    return terms <= kShuffledStride || filters_long_rows(p) ||
           period_of(store_of(*node.block).value, node.block->axes[last].var) > 1;
  }
  const bool stays_in_cache = all_of(p.reads, [&](const Operand& read) {
    return 2 * read.footprint(p.extents) <= real(target.l2_bytes);
  });
  const bool has_few_uses = any_of(p.reads, [&](const Operand& read) {
    return read.strides[last] == 1 && p.elements() <= kShuffledStride * read.elements();
  });
  return (terms <= kShuffledStride && stays_in_cache) ||
         (terms <= kFewTerms && has_few_uses && p.extents[last] >= kLongRow * p.lanes);
}

bool decide_expansion(Script& s, const StageGraph& graph, const StageGraph::Node& node) {
  const Block& block = *node.block;
  const Profile& p = node.profile;
  if (!reduces(block) || node.form != StageForm::regular || node.is_constant || p.rank == 0 ||
      tensorize_mark(block) || !limits_of(s.func(), block).empty()) {
    return false;
  }
  const int64_t terms = fixed_terms(block);
  // Whether there is a decision on constants must not depend on open sizes, since the variants of a
  // range have to agree on it.
  const bool reads_constants = any_of(
      p.reads, [&](const Operand& read) { return graph.knowledge.is_constant(read.buffer); });
  if (terms > (p.is_contraction() && p.components.empty() && !reads_constants ? kFewTerms
                                                                              : kMostWrittenTerms))
    return false;
  const std::string label = block.name + ".expand";
  const bool pays = expansion_pays(s.target(), node, terms);
  // What short axes cost depends on the stages around, into which a map may be inlined.
  const bool is_doubtful = !p.components.empty() || reads_records(graph.knowledge, p) ||
                           gathers_records(p) || (p.is_contraction() && terms <= kShuffledStride);
  if (!is_doubtful || (pays && terms < kShuffledStride))
    return s.decide_whether(label, pays, Affects::packing);
  return s.decide_by_price(label, {pays ? 1 : 0, pays ? 0 : 1}, Affects::packing).value != 0;
}

}  // namespace

void expand_short_reductions(Script& script) {
  const StageGraph graph(script);
  for (const StageGraph::Node& node : graph.nodes) {
    if (decide_expansion(script, graph, node))
      script.apply<prim::ExpandReduction>(script.block(node.block->name));
  }
}

}  // namespace tw
