#include "rules/inline_rule.h"

#include <ranges>
#include <set>

#include "analysis/blocks.h"
#include "analysis/padding.h"
#include "analysis/terms.h"
#include "ir/build.h"
#include "ir/equal.h"
#include "ir/rewrite.h"
#include "rules/rewrite_tensorize.h"
#include "rules/stage_graph.h"
#include "support/lists.h"

namespace tw {
namespace {

// Larger expressions gain nothing from more fusion, and take long to compile.
constexpr int64_t kMostNodes = 400;
// The same, counting each copy of a part that is computed only once.
constexpr int64_t kMostCopiedNodes = 1500;
// Under a larger window, the code for the edges grows too long.
constexpr double kMostPaddedUses = 10;
// Under a window of this many terms, a copy costs less than the tiles at the edges would.
constexpr double kUsesOfUnfolded = 33;
// A product that uses each weight more often than this is not bound by memory.
constexpr double kMostDecodedUses = 16;
// A term of fewer instructions is as cheap to compute again as to store and reload.
constexpr double kCostlyTerm = 6;
// The same where only the stage of its own would have vectors.
constexpr double kCostlyInScalars = 3;
constexpr double kManyPoints = 4096;

/// Whether a scatter would compute it for many points, one at a time.
bool has_scalar_reader(const StageGraph& graph, const StageGraph::Node& node) {
  return node.profile.points() >= kManyPoints && any_of(node.readers, [&](size_t index) {
           const StageGraph::Node& reader = graph.nodes[index];
           const Profile& p = reader.profile;
           return reader.form == StageForm::scatter && p.reduces() && p.rank > 0 &&
                  !any_of(p.reads, [&](const Operand& read) { return read.uses(p.rank - 1); });
         });
}

bool decide_inlining(Script& s, const StageGraph& graph, const StageGraph::Node& node) {
  if (node.is_pinned || reduces(*node.block)) return false;
  if (node.readers.empty()) return true;
  // Earlier steps may have changed the block, but not who reads it, or how often.
  const Outline outline(s.func());
  const Block& block = *outline.find(node.block->id)->block;
  const Profile p = profile_of(s.func(), block, s.target());
  const Buffer& buffer = target_of(block);
  double uses = 0;
  bool feeds_contraction = false;
  for (const size_t index : node.readers) {
    const StageGraph::Node& reader = graph.nodes[index];
    const Expr& value = store_of(*outline.find(reader.block->id)->block).value;
    const auto reads = loads_of(*reader.block, buffer);
    if (node_count(value) + std::ssize(reads) * node_count(store_of(block).value) > kMostNodes ||
        gathers_from(*reader.block, buffer)) {
      return false;
    }
    for (const Operand& read : reader.profile.reads) {
      if (read.buffer == buffer) uses += reader.live_points / p.points();
    }
    feeds_contraction = feeds_contraction || reader.profile.is_contraction();
  }
  if (!p.selectors.empty()) return false;
  if (node.is_constant && !expands(p) &&
      !all_of(node.readers, [&](size_t r) { return graph.nodes[r].is_constant; })) {
    return false;
  }
  // A tile register is loaded from memory, so nothing can be computed on the way there.
  if (p.operations > 0 && any_of(node.readers, [&](size_t r) {
        return marked_tiles(*graph.nodes[r].block) != nullptr;
      })) {
    return false;
  }
  const std::string label = block.name + ".inline";
  if (p.operations >= kCostlyInScalars && has_scalar_reader(graph, node))
    return s.decide_by_price(label, {0, 1}).value != 0;
  if (uses <= 1.1) return true;
  if (node.is_constant && expands(p) && feeds_contraction) {
    // Widening in registers saves more in traffic than it costs, unless it takes many steps and
    // the product is bound by arithmetic.
    const bool stays_narrow = p.operations <= 2 || uses <= kMostDecodedUses;
    return s.decide_whether(label, stays_narrow, Affects::packing);
  }

  const bool is_regular = !has_node<Select>(block.body) && all_of(p.reads, [](const Operand& read) {
    return !read.is_folded && !contains(read.strides, Operand::kIrregular);
  });
  const bool is_contiguous = p.rank == 0 || all_of(p.reads, [&](const Operand& read) {
                               return std::abs(read.strides[p.rank - 1]) <= 1;
                             });
  if (is_regular && p.operations == 0 && p.reads.size() <= 1 &&
      (is_contiguous || feeds_contraction))
    return true;
  if (feeds_contraction) return false;
  // Padding costs nothing in a tile that lies inside, and a mask or two in one that does not.
  const auto padded = padded_reads(s.func(), block);
  const bool is_padding = padded.empty()
                              ? store_of(block).value.as<Load>() != nullptr && p.reads[0].is_folded
                              : padded[0].whole.same_as(store_of(block).value);
  if (is_padding && is_contiguous && !p.reads[0].is_gathered()) {
    return s.decide_whether(label, uses <= kMostPaddedUses, Affects::packing);
  }
  // In instructions for each element: computing it at each use, or once, storing and reloading it.
  const double compute =
      p.operations + real(std::ssize(p.reads)) + (is_regular && is_contiguous ? 0 : 3);
  const std::vector<Option> options = {{1, uses * compute}, {0, compute + 1.5 + uses}};
  if (is_contiguous || !is_regular) return s.decide(label, options, Affects::packing).value != 0;
  // Its readers may undo the transpose, or each repeat it.
  const int64_t likelier = std::ranges::min(options, {}, &Option::cost).value;
  return s.decide_by_price(label, {likelier, 1 - likelier}, Affects::packing).value != 0;
}

/// The sets of short axes that the rule for a stage can unroll together.
std::vector<std::vector<size_t>> unrollable_axes(const StageGraph::Node& node) {
  const Profile& p = node.profile;
  if (node.form != StageForm::regular) return {{}};
  if (!p.reduces()) return {p.components};
  std::vector<std::vector<size_t>> sets = {{}};
  for (size_t axis = 0; axis < p.rank; ++axis) {
    const auto extent = as_int(node.block->axes[axis].extent);
    if (extent > 1 && is_component_count(*extent, p.lanes)) sets.push_back({axis});
  }
  return sets;
}

/// How many elements of `buffer` a stage would compute if that were inlined. `block` is the
/// stage as it is now.
double inlined_elements(const StageGraph::Node& reader, const Block& block, const Buffer& buffer) {
  const auto with_unrolled = [&](const std::vector<size_t>& axes) {
    std::set<Expr, ExprOrder> distinct;
    for (const Load* read : loads_of(block, buffer)) distinct.insert(load(buffer, read->indices));
    for (const size_t axis : axes) {
      for (const Expr& read : std::exchange(distinct, {})) {
        for (int64_t value = 0; value < reader.profile.extents[axis]; ++value)
          distinct.insert(substitute(read, {{block.axes[axis].var, value}}));
      }
    }
    return real(std::ssize(distinct)) * reader.live_points / reader.profile.points(axes);
  };
  return std::ranges::min(mapped(unrollable_axes(reader), with_unrolled));
}

int64_t distinct_nodes(const Expr& a, const Expr& b) {
  std::set<Expr, ExprOrder> nodes;
  for (const Expr& root : {a, b}) visit_exprs(root, [&](const Expr& e) { nodes.insert(e); });
  return std::ssize(nodes);
}

bool inlines_for_free(const Script& s, const StageGraph& graph, const StageGraph::Node& node) {
  if (node.is_pinned || node.is_constant || reduces(*node.block) ||
      !node.profile.selectors.empty() || has_scalar_reader(graph, node))
    return false;
  const Outline outline(s.func());
  const Buffer& buffer = target_of(*node.block);
  const Expr& own = store_of(*node.block).value;
  double elements = 0;
  for (const Site* site : outline.readers(buffer)) {
    const Block& reader = *site->block;
    const Expr& value = store_of(reader).value;
    const auto is_reader = [&](const StageGraph::Node& other) {
      return other.block->id == reader.id;
    };
    elements += inlined_elements(*std::ranges::find_if(graph.nodes, is_reader), reader, buffer);
    const int64_t copies = std::ssize(loads_of(reader, buffer));
    if (elements > 1.1 * node.profile.points() || gathers_from(reader, buffer) ||
        tensorize_mark(reader) || node_count(value) + copies * node_count(own) > kMostCopiedNodes ||
        distinct_nodes(value, own) > kMostNodes / 2) {
      return false;
    }
  }
  return true;
}

}  // namespace

bool expands(const Profile& p) {
  double given = 0;
  for (const Operand& read : p.reads) given += read.footprint(p.extents);
  return 1.5 * given < p.write.footprint(p.extents);
}

bool gathers_from(const Block& reader, const Buffer& buffer) {
  return any_of(loads_of(reader, buffer), [](const Load* read) {
    return has_node<CheckedIndex>(load(read->buffer, read->indices));
  });
}

void separate_padding(Script& script) {
  const StageGraph graph(script);
  for (const StageGraph::Node& node : graph.nodes) {
    if (!node.profile.is_contraction() || node.form != StageForm::regular) continue;
    std::vector<Buffer> sources;
    for (const PaddedRead& padded : padded_reads(script.func(), *node.block))
      add_once(sources, padded.read->buffer);
    for (const Buffer& source : sources)
      script.apply<prim::CachePadded>(script.block(node.block->name), source->name);
  }
}

void separate_folds(Script& script) {
  const StageGraph graph(script);
  for (const StageGraph::Node& node : graph.nodes) {
    const Profile& p = node.profile;
    if (!p.reduces() || node.form != StageForm::regular) continue;
    std::vector<Buffer> sources;
    for (const FoldedRead& folded : folded_reads(script.func(), *node.block)) {
      const Operand& read = *std::ranges::find(p.reads, folded.read->buffer, &Operand::buffer);
      // Elsewhere, a fold moves whole vectors.
      const auto inner = std::ssize(folded.lines) - std::ssize(p.components) - 1;
      const auto d = static_cast<size_t>(std::max<int64_t>(inner, 0));
      if (read.is_folded && !equal(folded.lines[d], folded.read->indices[d]) &&
          !graph.knowledge.is_constant(read.buffer) &&
          p.points() >= kUsesOfUnfolded * read.elements())
        add_once(sources, read.buffer);
    }
    for (const Buffer& source : sources) {
      if (script.decide_whether(node.block->name + "." + source->name + ".unfold", true))
        script.apply<prim::CachePadded>(script.block(node.block->name), source->name);
    }
  }
}

void share_terms(Script& script) {
  const StageGraph graph(script);
  for (auto node = graph.nodes.begin(); node != graph.nodes.end(); ++node) {
    if (!reduces(*node->block) || node->form != StageForm::regular ||
        node->profile.operations < kCostlyTerm)
      continue;
    const bool repeated = std::any_of(
        node + 1, graph.nodes.end(),
        [&](const StageGraph::Node& later) { return repeats_term(*node->block, *later.block); });
    if (repeated) script.apply<prim::CacheTerms>(script.block(node->block->name));
  }
}

bool inline_if_legal(Script& script, const std::string& stage) {
  try {
    script.apply<prim::ComputeInline>(script.block(stage));
    return true;
  } catch (const ScheduleError&) {
    // Only the rules of legality know for sure whether an old value would still be there, or what
    // the stages of a scan have computed by then.
    const auto is_step = [](const StageGraph::Node& node) { return node.form == StageForm::step; };
    if (script.func().old_values.empty() && !any_of(StageGraph(script).nodes, is_step)) throw;
    return false;
  }
}

void inline_shared_stages(Script& script) {
  const StageGraph graph(script);
  for (const StageGraph::Node& node : std::views::reverse(graph.nodes)) {
    if (inlines_for_free(script, graph, node)) inline_if_legal(script, node.block->name);
  }
}

void inline_stages(Script& script) {
  const StageGraph graph(script);
  for (const StageGraph::Node& node : graph.nodes) {
    if (decide_inlining(script, graph, node)) inline_if_legal(script, node.block->name);
  }
}

}  // namespace tw
