#include "analysis/convolution.h"
#include "analysis/find.h"
#include "ir/intrinsic.h"
#include "rules/cpu/rules.h"
#include "rules/stage_graph.h"
#include "schedule/intrinsics.h"
#include "support/integers.h"
#include "support/lists.h"

namespace tw {
namespace {

/// The products of two `type`s that a cycle takes, by the best instruction for them.
double products_in_a_cycle(DType type, const Target& target) {
  if (is_float(type)) return target.lanes(type) * target.fma_units;
  // A plain multiplication is two instructions, and the addition a third.
  double best = target.lanes(DType::i32) / 3.0;
  for (const Intrinsic* intrinsic : intrinsics_for(target)) {
    const auto holds = [&](const Buffer& operand) {
      return is_integer(operand->dtype) && size_of(operand->dtype) >= size_of(type);
    };
    if (!all_of(intrinsic->operands, holds) || intrinsic->steps > 1) continue;
    double products = 1;
    for (size_t axis = 0; axis < intrinsic->stage->axes.size(); ++axis)
      products *= real(intrinsic->extent(axis));
    best = std::max(best, products / intrinsic->cost);
  }
  return best * target.fma_units;
}

/// The cycles of a convolution in tiles of `tile` x `tile` results, or with 0 of the direct form.
double cycles_with(const Profile& p, const Convolution& conv, const Target& target, int64_t tile,
                   bool do_weights_vary) {
  const auto extent = [&](size_t axis) { return real(p.extents[axis]); };
  const bool has_bytes = is_integer(conv.input.dtype());
  if (tile == 0)
    return p.points() / products_in_a_cycle(has_bytes ? DType::u8 : DType::f32, target);
  const DType transformed = has_bytes ? DType::i16 : DType::f32;
  const double rate = products_in_a_cycle(transformed, target);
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
  const double weights = points * channels * filters * size_of(transformed) / 8;
  const double each_call = do_weights_vary ? points * channels * filters : 0;
  return std::max(products, weights) + 0.2 * weights + transforms + each_call;
}

}  // namespace

void rewrite_convolutions(Script& script) {
  if (script.arithmetic() == Arithmetic::strict) return;
  const StageGraph graph(script);
  const auto varies = [&](const Load& read) { return !graph.knowledge.is_constant(read.buffer); };
  for (const StageGraph::Node& node : graph.nodes) {
    const auto conv = match_convolution(*node.block);
    if (!conv || node.is_constant || node.form != StageForm::regular) continue;
    const bool do_weights_vary = any_node<Load>(conv->weights, varies);
    const bool may_round =
        script.arithmetic() == Arithmetic::approximate && is_float(conv->input.dtype());
    std::vector<Option> forms;
    for (const int64_t tile : {0, 2, 4}) {
      if (tile < 4 || may_round)
        forms.push_back(
            {tile, cycles_with(node.profile, *conv, script.target(), tile, do_weights_vary)});
    }
    const Decided tile =
        script.decide(node.block->name + ".winograd", std::move(forms), Affects::packing);
    if (tile.value > 0)
      script.apply<prim::Winograd>(script.block(node.block->name), tile.operand());
  }
}

}  // namespace tw
