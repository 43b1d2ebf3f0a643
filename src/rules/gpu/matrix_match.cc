#include "analysis/blocks.h"
#include "analysis/intrinsic_match.h"
#include "analysis/products.h"
#include "rules/gpu/rules.h"
#include "rules/gpu/steps.h"
#include "rules/stage_graph.h"
#include "schedule/intrinsics.h"
#include "support/integers.h"
#include "support/lists.h"

namespace tw::gpu {
namespace {

// Tensor cores are about this much faster than the other units, which bounds the padding that pays.
constexpr double kMostPadding = 12;
// With this many uses of each element, a launch that transposes an operand costs little beside the
// sum.
constexpr double kUsesToTranspose = 2048;

bool computes_term(const Script& s, const Block& block, const MatrixUse& use) {
  const Store& own = store_of(*use.intrinsic->stage);
  const Store& store = store_of(block);
  if (own.reducer != store.reducer || own.buffer->dtype != store.buffer->dtype) return false;
  const auto loops = mapped(use.axes, [&](size_t axis) { return block.axes[axis].var; });
  const TermMatch match = match_term(*use.intrinsic, store.value, loops);
  // Fragments are copies of tensors, so each operand must be no more than an element.
  return match.difference.empty() && all_of(match.operands, [&](const Expr& operand) {
           const auto* read = operand.as<Load>();
           return read != nullptr && is_always_in_bounds(s.func(), block, *read);
         });
}

/// A warpgroup reads whole tiles of two matrices, and cannot mask their terms.
bool has_whole_steps(const Profile& p, const Block& block, const MatrixUse& use) {
  const size_t terms = use.axes[2];
  const auto is_matrix = [&](const Operand& read) {
    return read.uses(terms) && read.uses(use.axes[0]) != read.uses(use.axes[1]);
  };
  return as_int(block.axes[terms].extent).value_or(1) % use.extent_along(terms) == 0 &&
         all_of(p.reads, is_matrix) &&
         p.reads[0].uses(use.axes[0]) != p.reads[1].uses(use.axes[0]) &&
         p.extents[use.axes[0]] >= use.extent_along(use.axes[0]) && p.extents[use.axes[1]] >= 16;
}

/// The work in whole instructions over the work that is needed; a little more for what is slow to
/// load or store, or leaves a block little to reuse.
double waste(const Profile& p, const MatrixUse& use) {
  double factor = 1;
  for (const size_t axis : use.axes) {
    const auto extent = real(p.extents[axis]);
    factor *=
        real(round_up(p.extents[axis], use.extent_along(axis))) / extent * (1 + 2 / (extent + 16));
  }
  for (const Operand& read : p.reads) {
    if (!any_of(use.axes, [&](size_t axis) { return read.strides[axis] == 1; })) factor *= 1.5;
  }
  return p.write.strides[use.axes[1]] == 1 ? factor : 1.05 * factor;
}

}  // namespace

void narrow_factors(Script& s) {
  if (!device(s).has_tensor_cores()) return;
  const StageGraph graph(s);
  for (const StageGraph::Node& node : graph.nodes) {
    if (!node.profile.is_contraction() || node.form != StageForm::regular) continue;
    const std::vector<Factor> factors = factors_of(s.func(), *node.block);
    for (const DType type : {DType::f16, DType::bf16}) {
      const auto is_stored_so = [&](const Factor& f) { return f.source->dtype == type; };
      const auto fits = [&](const Factor& f) {
        return convert_factor(Outline(s.func()), *node.block, f, type).has_value();
      };
      if (all_of(factors, is_stored_so) || !all_of(factors, fits)) continue;
      const std::string name(name_of(type));
      s.apply<prim::CastOperands>(s.block(node.block->name), std::vector{name, name});
      break;
    }
  }
}

std::optional<MatrixUse> match_matrix(const Script& s, const Stage& stage, int64_t lanes) {
  const Profile& p = stage.profile;
  const Ref<Block> block = s.get(stage.block);
  if (p.reads.size() != 2) return std::nullopt;
  std::optional<MatrixUse> best;
  const auto consider = [&](const MatrixUse& use) {
    const bool is_better = waste(p, use) < (best ? waste(p, *best) : kMostPadding);
    if (is_better && use.axes[0] != use.axes[1] && computes_term(s, *block, use) &&
        (!use.is_for_warpgroups() || has_whole_steps(p, *block, use)))
      best = use;
  };
  for (const Intrinsic* intrinsic : intrinsics_for(s.target())) {
    if (intrinsic->fragments.at(0).lanes != lanes ||
        (intrinsic->flushes_subnormals && s.arithmetic() == Arithmetic::strict))
      continue;
    for (size_t pair = 0; pair < p.rank * p.rank; ++pair) {
      for (const size_t terms : axes_between(p.rank, p.extents.size()))
        consider({intrinsic, {pair / p.rank, pair % p.rank, terms}});
    }
  }
  return best;
}

std::optional<BlockRef> transpose_operand(Script& s, const Knowledge& knowledge,
                                          const Stage& stage) {
  const Profile& p = stage.profile;
  const std::optional<MatrixUse> use = match_matrix(s, stage, kWarpLanes);
  // The copy has its dimensions in the order of the axes.
  if (!use || use->axes.back() + 1 != p.extents.size()) return std::nullopt;
  for (const Operand& read : p.reads) {
    const auto is_bare = [](const Operand::Dimension& d) { return d.bare_axis >= 0; };
    if (read.bytes > 1 || read.strides.back() <= 1 || !all_of(read.dimensions, is_bare) ||
        p.reads[0].buffer == p.reads[1].buffer)
      continue;
    const std::string& name = read.buffer->name;
    const bool pays = knowledge.constants.contains(name) ||
                      p.points() >= kUsesToTranspose * read.footprint(p.extents);
    // Stored traces know the decision by this label.
    if (s.decide_whether(stage.label("turn_" + name), pays, Affects::packing))
      return s.apply<prim::Reindex>(stage.block, name);
  }
  return std::nullopt;
}

}  // namespace tw::gpu
