#include "analysis/convolution.h"
#include "rules/cpu/rules.h"
#include "rules/stage_graph.h"
#include "support/integers.h"

namespace tw {
namespace {

/// The cycles of a convolution in tiles of `tile` x `tile` results, or with 0 of the direct form.
double cycles_with(const Profile& p, const Convolution& conv, const Target& target, int64_t tile) {
  const auto extent = [&](size_t axis) { return real(p.extents[axis]); };
  const double rate = p.lanes * target.fma_units;
  if (tile == 0) return p.points() / rate;
  const double filters = extent(conv.filter);
  const double channels = extent(conv.channel);
  const double images = p.elements() / filters / extent(conv.row) / extent(conv.column);
  const double tiles =
      images * real(ceil_div(p.extents[conv.row], tile) * ceil_div(p.extents[conv.column], tile));
  const auto points = real((tile + 2) * (tile + 2));
  const auto padded = [&](size_t axis) { return real(round_up(p.extents[axis], p.lanes)); };
  const double products = tiles * points * channels * padded(conv.filter) / rate;
  const double transforms =
      tiles * points * (padded(conv.channel) + padded(conv.filter)) * 6 / p.lanes;
  // The transformed weights are larger, and with few tiles there is little work to hide them
  // behind.
  const double weights = points * channels * filters * sizeof(float) / 8;
  return std::max(products, weights) + 0.2 * weights + transforms;
}

}  // namespace

void rewrite_convolutions(Script& script) {
  if (script.arithmetic() == Arithmetic::strict) return;
  const StageGraph graph(script);
  for (const StageGraph::Node& node : graph.nodes) {
    const auto conv = match_convolution(*node.block);
    if (!conv || node.is_constant || node.form != StageForm::regular ||
        !graph.knowledge.is_constant(conv->weights->buffer))
      continue;
    std::vector<Option> forms;
    for (const int64_t tile : {0, 2, 4}) {
      if (tile < 4 || script.arithmetic() == Arithmetic::approximate)
        forms.push_back({tile, cycles_with(node.profile, *conv, script.target(), tile)});
    }
    const Decided tile =
        script.decide(node.block->name + ".winograd", std::move(forms), Affects::packing);
    if (tile.value > 0)
      script.apply<prim::Winograd>(script.block(node.block->name), tile.operand());
  }
}

}  // namespace tw
