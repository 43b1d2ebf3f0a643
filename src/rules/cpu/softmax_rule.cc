#include <algorithm>
#include <set>
#include <vector>

#include "analysis/blocks.h"
#include "analysis/cascade.h"
#include "analysis/conditions.h"
#include "analysis/find.h"
#include "rules/closed_cascade.h"
#include "rules/cpu/rules.h"
#include "rules/stage_graph.h"
#include "support/lists.h"

namespace tw {
namespace {

// A shorter row stays in cache whole, even in a tall tile.
constexpr int64_t kShortestOnlineRow = 1024;
// A shorter one is too little work for several threads.
constexpr int64_t kShortestSpreadRow = 4096;

/// Whether its terms are those of a contraction, or elementwise functions of them.
bool follows_contraction(const StageGraph& graph, const StageGraph::Node& extreme) {
  std::set<size_t> waiting(extreme.producers.begin(), extreme.producers.end());
  while (!waiting.empty()) {
    const StageGraph::Node& node = graph.nodes[waiting.extract(*waiting.rbegin()).value()];
    if (node.profile.is_contraction() && node.profile.elements() >= extreme.profile.points())
      return true;
    if (!node.profile.reduces()) waiting.insert(node.producers.begin(), node.producers.end());
  }
  return false;
}

/// The terms in a block, or 0 for the plain form.
Decided decide_block(Script& s, const StageGraph::Node& extreme, bool has_contraction) {
  const Profile& p = extreme.profile;
  const int64_t length = p.extents.back();
  const double row_bytes = real(std::min(length, extreme.band)) * p.write.bytes;
  // It pays once a tile of whole rows outgrows the cache, and contractions take tall ones.
  const bool pays = row_bytes * (has_contraction ? 32 : 1) >= real(s.target().l2_bytes);
  // Rows whose length is data are shared among threads only as blocks.
  const bool spreads = p.elements() < s.target().threads && length >= kShortestSpreadRow &&
                       !limits_of(s.func(), *extreme.block).empty();
  // Register tiles of two, three and four vectors all divide these.
  const auto sizes = filtered(std::vector<int64_t>{0, 192, 384, 768, 1536},
                              [&](int64_t size) { return size < length; });
  // Blocks that come from memory side by side are fetched slowly if they share a page.
  int64_t preferred = has_contraction ? 384 : 1536;
  while (spreads && preferred > sizes[1] && length / preferred < s.target().threads) preferred /= 2;
  return s.decide(extreme.block->name + ".online", pays || spreads ? preferred : 0, sizes);
}

}  // namespace

void rewrite_softmaxes(Script& script) {
  if (script.arithmetic() == Arithmetic::strict) return;
  const auto is_extreme = [](const Store& store) {
    return store.reducer == Reducer::max || store.reducer == Reducer::min;
  };
  if (!any_node<Store>(script.func().body, is_extreme)) return;
  const StageGraph graph(script);
  for (const StageGraph::Node& node : graph.nodes) {
    if (node.form != StageForm::regular || node.is_constant || !is_extreme(store_of(*node.block)) ||
        node.profile.extents.back() < kShortestOnlineRow) {
      continue;
    }
    const Func func = script.func();
    const Outline outline(func);
    const auto cascade = cascade_of(outline, outline.find(node.block->id));
    if (!cascade || !is_closed(outline, *cascade, script.target())) continue;
    const bool has_contraction =
        follows_contraction(graph, node) || any_of(cascade->sums, [&](const SeparatedSum& sum) {
          return profile_of(func, *sum.stage->block, script.target()).is_contraction();
        });
    const Decided size = decide_block(script, node, has_contraction);
    if (size.value > 0)
      script.apply<prim::OnlineSoftmax>(script.block(node.block->name), size.operand());
  }
}

}  // namespace tw
