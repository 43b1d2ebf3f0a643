#include <algorithm>
#include <set>
#include <vector>

#include "analysis/blocks.h"
#include "analysis/cascade.h"
#include "analysis/find.h"
#include "rules/cpu/rules.h"
#include "rules/stage_graph.h"
#include "support/integers.h"
#include "support/lists.h"

namespace tw {
namespace {

// A shorter row stays in cache whole, even in a tall tile.
constexpr int64_t kShortestOnlineRow = 1024;

/// Whether the sums are all that needs the extreme at each term. If not, as where the softmax
/// itself is a result, its exponentials would be computed twice.
bool is_closed(const Outline& outline, const Cascade& cascade, const Target& target) {
  const auto points = [&](const Site* stage) {
    return profile_of(outline.func(), *stage->block, target).points();
  };
  std::set<const Site*> stages;
  for (const SeparatedSum& sum : cascade.sums) {
    stages.insert(sum.stage);
    for (const SeparatedSum::Map& map : sum.maps)
      stages.insert(outline.writers(map.read.as<Load>()->buffer)[0]);
  }
  const auto is_read_inside = [&](const Site* writer) {
    return all_of(outline.readers(target_of(*writer->block)), [&](const Site* reader) {
      return stages.contains(reader) ||
             (writer == cascade.extreme && 2 * points(reader) <= points(writer));
    });
  };
  return is_read_inside(cascade.extreme) && all_of(stages, [&](const Site* stage) {
           const bool is_output = find_param(outline.func(), target_of(*stage->block)) != nullptr;
           return reduces(*stage->block) || (!is_output && is_read_inside(stage));
         });
}

/// The terms in a block, or 0 for the plain form.
Decided decide_block(Script& s, const StageGraph::Node& extreme, bool has_contraction) {
  const Profile& p = extreme.profile;
  const int64_t length = p.extents.back();
  const double row_bytes = real(std::min(length, extreme.band)) * p.write.bytes;
  // Contractions take tall tiles, of which a block must fit the cache. Other sums take a row or
  // two, and their blocks need only be long beside the cost of rescaling them.
  const bool pays = row_bytes * (has_contraction ? 32 : 1) >= real(s.target().l2_bytes);
  const auto even = [&](int64_t size) {
    return is_open(p, p.rank) ? size : round_up(ceil_div(length, ceil_div(length, size)), 32);
  };
  const int64_t size = has_contraction ? 256 : 512;
  const auto sizes =
      filtered(std::vector<int64_t>{0, even(size / 2), even(size), even(2 * size), even(4 * size)},
               [&](int64_t n) { return n < length; });
  return s.decide(extreme.block->name + ".online", pays ? even(size) : 0, sizes);
}

}  // namespace

void rewrite_softmaxes(Script& script) {
  if (script.arithmetic() == Arithmetic::strict) return;
  const auto is_extreme = [](const Store& store) {
    return store.reducer == Reducer::max || store.reducer == Reducer::min;
  };
  if (!any_node<Store>(script.func().body, is_extreme)) return;
  for (const StageGraph::Node& node : StageGraph(script).nodes) {
    if (node.form != StageForm::regular || node.is_constant || !is_extreme(store_of(*node.block)) ||
        node.profile.extents.back() < kShortestOnlineRow) {
      continue;
    }
    const Func func = script.func();
    const Outline outline(func);
    const auto cascade = cascade_of(outline, outline.find(node.block->id));
    if (!cascade || !is_closed(outline, *cascade, script.target())) continue;
    const bool has_contraction = any_of(cascade->sums, [&](const SeparatedSum& sum) {
      return profile_of(func, *sum.stage->block, script.target()).is_contraction();
    });
    const Decided size = decide_block(script, node, has_contraction);
    if (size.value > 0)
      script.apply<prim::OnlineSoftmax>(script.block(node.block->name), size.operand());
  }
}

}  // namespace tw
