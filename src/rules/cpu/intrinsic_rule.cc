#include <algorithm>
#include <array>
#include <cmath>

#include "analysis/blocks.h"
#include "analysis/find.h"
#include "analysis/intrinsic_match.h"
#include "analysis/products.h"
#include "ir/build.h"
#include "rules/cpu/block_product.h"
#include "rules/cpu/coded_weights.h"
#include "rules/cpu/reduction_steps.h"
#include "rules/cpu/rules.h"
#include "rules/rewrite_tensorize.h"
#include "rules/stage_graph.h"
#include "schedule/intrinsics.h"
#include "support/integers.h"
#include "support/lists.h"

namespace tw {
namespace {

// Cycles for each element that is converted and stored, or that goes into a sum for a zero point.
constexpr double kConvertCycles = 0.15;
// And for each that is transposed as it is packed.
constexpr double kTransposedPackCycles = 1;
// A product on tile registers takes this much longer than its instructions, since it waits for its
// operands. They must also be configured, and each result goes through memory.
constexpr double kTileSlowdown = 2;
constexpr double kTileSetupCycles = 500;
// A factor may have this many elements for each of its tensor's, as 4-bit weights do.
constexpr double kMostExpansion = 2;

/// The extents of an intrinsic that the rule can tile around: a row of dot products, or a matrix
/// product.
struct InstructionShape {
  int64_t rows;
  int64_t columns;
  int64_t depth;
};

std::optional<InstructionShape> shape_of(const Intrinsic& intrinsic) {
  const size_t rank = intrinsic.rank();
  const Store& store = store_of(*intrinsic.stage);
  const size_t last = rank + (intrinsic.steps > 1 ? 1 : 0);
  if (rank > 2 || intrinsic.stage->axes.size() != last + 1 || intrinsic.operands.size() != 2 ||
      store.reducer != Reducer::sum || as_binary(store.value, BinaryOp::mul) == nullptr) {
    return std::nullopt;
  }
  return InstructionShape{rank == 2 ? intrinsic.extent(0) : 1, intrinsic.extent(rank - 1),
                          intrinsic.steps * intrinsic.extent(last)};
}

double padding_factor(int64_t extent, int64_t tile) {
  return real(round_up(extent, tile)) / real(extent);
}

/// A reduction axis that is one whole subscript of each operand. Best is one that wastes little of
/// its last group, and then one along which the operands are contiguous.
std::optional<size_t> grouped_axis(const Profile& p, int64_t depth) {
  const auto operands = filtered(p.reads, [&](const Operand& read) { return p.is_reduced(read); });
  std::optional<size_t> best;
  double least = std::numeric_limits<double>::infinity();
  for (size_t axis = p.rank; axis < p.extents.size(); ++axis) {
    if (!all_of(operands, [&](const Operand& read) { return read.dimension_of(axis) >= 0; }))
      continue;
    double cost = padding_factor(p.extents[axis], depth);
    for (const Operand& read : operands) cost *= read.strides[axis] == 1 ? 1 : 1.05;
    if (p.extents[axis] > 1 && cost <= least) std::tie(best, least) = std::pair(axis, cost);
  }
  return best;
}

/// One way to compute a stage.
struct Method {
  const Intrinsic* intrinsic;
  std::array<DType, 2> types;
  double cycles;
};

class IntrinsicRule {
 public:
  IntrinsicRule(Script& script, const Knowledge& knowledge, const Block& block,
                std::vector<Factor> factors, bool is_in_blocks)
      : s_(script),
        knowledge_(knowledge),
        block_(block),
        factors_(std::move(factors)),
        p_(profile_when_stored()),
        is_in_blocks_(is_in_blocks) {}

  void apply() {
    if (p_.rank == 0 || is_copied_many_times(0) || is_copied_many_times(1)) return;
    const DType wide = factors_[0].whole.dtype();
    // An integer multiplication is two instructions, and the addition a third.
    const double plain = p_.points() / p_.lanes * (is_float(wide) ? 1 : 3) / s_.target().fma_units;
    std::vector<Method> methods = {{nullptr, {wide, wide}, plain}};
    for (const Intrinsic* intrinsic : intrinsics_for(s_.target())) {
      if (const auto method = method_with(*intrinsic)) methods.push_back(*method);
    }
    auto options = mapped(methods, [&](const Method& method) {
      return Option{&method - methods.data(), method.cycles};
    });
    const Method& method =
        methods[s_.decide(block_.name + ".intrinsic", std::move(options), Affects::packing).value];
    if (method.intrinsic == nullptr && !repeats_conversion()) return;
    const BlockRef block = s_.block(block_.name);
    s_.apply<prim::CastOperands>(
        block, mapped(method.types, [](DType type) { return std::string(name_of(type)); }));
    if (method.intrinsic == nullptr) return;
    s_.apply<prim::Annotate>(block, kTensorizeMark, method.intrinsic->name);
    if (is_in_blocks_)
      decode_in_registers(s_, block_.name,
                          shape_of(*method.intrinsic)->depth / method.intrinsic->steps);
  }

 private:
  /// Of the stage as it will be, with a tensor for each factor.
  Profile profile_when_stored() const {
    const auto stored = [](const Factor& factor) {
      return load(Buffer("", factor.whole.dtype(), factor.shape), factor.indices);
    };
    Block block = block_;
    Store store = store_of(block);
    store.value = binary(BinaryOp::mul, stored(factors_[0]), stored(factors_[1]));
    block.body = std::move(store);
    return profile_of(s_.func(), block, s_.target());
  }

  const Operand& operand_of(const Factor& factor) const {
    return p_.reads[&factor - factors_.data()];
  }

  /// As a window would be, if its factor had to be stored for each axis.
  bool is_copied_many_times(size_t factor) const {
    const auto count = [&](const std::vector<Expr>& shape) {
      return volume(mapped(shape, [&](const Expr& extent) { return estimate(s_.func(), extent); }));
    };
    if (is_in_blocks_ && varying_elements(factors_[factor]) == 0) return false;
    return count(factors_[factor].shape) > kMostExpansion * count(factors_[factor].source->shape);
  }

  /// The elements of a factor that a call has to work on.
  double varying_elements(const Factor& factor) const {
    const bool is_constant = !any_node<Load>(
        factor.whole, [&](const Load& read) { return !knowledge_.is_constant(read.buffer); });
    return is_constant ? 0 : operand_of(factor).footprint(p_.extents) / operand_of(factor).bytes;
  }

  bool repeats_conversion() const {
    return p_.is_contraction() && any_of(factors_, [&](const Factor& factor) {
             return factor.whole.as<Load>() == nullptr && varying_elements(factor) > 0;
           });
  }

  /// The share of an instruction's results that lie inside the stage; 0 if it has no fitting axes.
  /// Tile registers serve even one row, so that all sizes of a range can share packed weights.
  double share_used(const InstructionShape& shape, bool on_tiles) const {
    double best = 0;
    const auto is_own = [&](size_t axis, size_t factor) {
      return operand_of(factors_[factor]).uses(axis) &&
             !operand_of(factors_[1 - factor]).uses(axis);
    };
    for (size_t column = 0; column < p_.rank; ++column) {
      const double share = 1 / padding_factor(p_.extents[column], shape.columns);
      if (shape.rows == 1) best = std::max(best, share);
      for (size_t row = 0; shape.rows > 1 && row < p_.rank; ++row) {
        const auto gives_rows = [&](size_t factor) {
          return (is_own(row, factor) || p_.extents[row] == 1) && is_own(column, 1 - factor);
        };
        if ((on_tiles || p_.extents[row] >= shape.rows) && p_.extents[column] > 1 &&
            (gives_rows(0) || gives_rows(1)))
          best = std::max(best, share / padding_factor(p_.extents[row], shape.rows));
      }
    }
    return best;
  }

  std::optional<Method> method_with(const Intrinsic& intrinsic) const {
    const auto shape = shape_of(intrinsic);
    if (!shape || (intrinsic.flushes_subnormals && s_.arithmetic() == Arithmetic::strict) ||
        target_of(*intrinsic.stage)->dtype != target_of(block_)->dtype) {
      return std::nullopt;
    }
    if (is_in_blocks_ ? shape->rows > 1 : intrinsic.steps > 1) return std::nullopt;
    if (intrinsic.steps > 1 && p_.extents.back() % shape->depth != 0) return std::nullopt;
    const auto axis = grouped_axis(p_, shape->depth);
    const double share = share_used(*shape, intrinsic.tiles != nullptr);
    if (!axis || share == 0) return std::nullopt;
    const double instructions = p_.points() * padding_factor(p_.extents[*axis], shape->depth) /
                                share / real(shape->rows * shape->columns * shape->depth);
    double multiplying = instructions * intrinsic.cost / s_.target().fma_units;
    if (intrinsic.tiles != nullptr) {
      // The operands of a last group that is not full are copied, which takes as long again.
      const int64_t terms = p_.extents[*axis];
      const double copied = terms % shape->depth != 0 ? 1 / real(ceil_div(terms, shape->depth)) : 0;
      multiplying = multiplying * kTileSlowdown * (1 + copied) + kTileSetupCycles +
                    p_.elements() / share * kConvertCycles;
    }
    std::optional<Method> best;
    std::array types = {intrinsic.operands[0]->dtype, intrinsic.operands[1]->dtype};
    for (int order = 0; order < 2; ++order, std::swap(types[0], types[1])) {
      const auto preparing = conversion_cycles(types);
      if (!preparing || !keeps_limit(intrinsic, factors_[1 - order])) continue;
      const double cycles = multiplying + *preparing + transposing_cycles(*axis);
      if (!best || cycles < best->cycles) best = Method{&intrinsic, types, cycles};
    }
    return best;
  }

  /// `last` is the factor that would be the instruction's last operand.
  bool keeps_limit(const Intrinsic& intrinsic, const Factor& last) const {
    if (intrinsic.limit == 0) return true;
    const Outline outline(s_.func());
    const auto stored = convert_factor(outline, block_, last, intrinsic.operands.back()->dtype);
    return is_within_limit(outline, stored->element, intrinsic.limit);
  }

  /// An intrinsic's lanes lie along a spatial axis, so some factor must be packed that way. Plain
  /// code could take its lanes along the terms instead.
  double transposing_cycles(size_t axis) const {
    double least = std::numeric_limits<double>::infinity();
    for (const Factor& factor : factors_) {
      const Operand& operand = operand_of(factor);
      for (size_t lanes = 0; lanes < p_.rank; ++lanes) {
        if (!operand.uses(lanes) || 2 * p_.extents[lanes] < p_.lanes) continue;
        least = std::min(least, operand.strides[axis] == 1
                                    ? varying_elements(factor) * kTransposedPackCycles
                                    : 0);
      }
    }
    return std::isinf(least) ? 0 : least;
  }

  std::optional<double> conversion_cycles(const std::array<DType, 2>& types) const {
    const Outline outline(s_.func());
    double elements = 0;
    for (size_t i = 0; i < 2; ++i) {
      const auto conversion = convert_factor(outline, block_, factors_[i], types.at(i));
      if (!conversion) return std::nullopt;
      // What is used once is converted in registers, as it would be with no intrinsic.
      const double own = varying_elements(factors_[i]);
      if (conversion->element.as<Load>() == nullptr && p_.points() > 1.5 * own) elements += own;
      if (conversion->offset.defined())
        elements += varying_elements(factors_[1 - i]) + p_.elements();
      // The weights' sums would have to be fetched for each block.
      if (conversion->offset.defined() && is_in_blocks_ && own > 0) elements += p_.elements();
    }
    return elements * kConvertCycles;
  }

  Script& s_;
  const Knowledge& knowledge_;
  const Block& block_;
  std::vector<Factor> factors_;
  Profile p_;
  bool is_in_blocks_;  ///< Its results are those of the blocks of a longer product.
};

/// As if the operand were stored with each group's elements together.
void count_in_groups(Operand& read, size_t axis, int64_t size) {
  Operand::Dimension& dimension = read.dimensions[read.dimension_of(axis)];
  const int64_t span = read.strides[axis] * dimension.extent;
  dimension.extent = ceil_div(dimension.extent, size);
  for (size_t other = 0; other < read.strides.size(); ++other) {
    int64_t& stride = read.strides[other];
    if (other != axis && stride != Operand::kIrregular && std::abs(stride) >= span)
      stride = stride / span * dimension.extent * read.strides[axis];
  }
  read.bytes *= static_cast<int>(size);
  // The last widening is the instruction's own.
  read.decoding = std::max(read.decoding - 1, 0.0);
}

}  // namespace

void choose_intrinsics(Script& script) {
  const StageGraph graph(script);
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    const StageGraph::Node& node = graph.nodes[index];
    std::vector<Factor> factors = factors_of(script.func(), *node.block);
    if (!factors.empty() && !node.is_constant && node.form == StageForm::regular &&
        !has_empty_axis(*node.block, AxisKind::spatial))
      IntrinsicRule(script, graph.knowledge, *node.block, std::move(factors),
                    sum_of_blocks(graph, index).has_value())
          .apply();
  }
}

std::optional<TermGroup> group_terms(Script& script, Stage& stage) {
  const auto mark = tensorize_mark(*script.get(stage.block));
  if (!mark) return std::nullopt;
  const Intrinsic& intrinsic = *find_intrinsic(*mark);
  const InstructionShape shape = *shape_of(intrinsic);
  Profile& p = stage.profile;
  const auto axis = grouped_axis(p, shape.depth);
  if (!axis || intrinsic.steps > 1) {
    // What was inlined since, such as the unpacking of 4-bit weights, reads across the groups. Or
    // the sum of its blocks has been written out.
    script.apply<prim::Unannotate>(stage.block, kTensorizeMark);
    return std::nullopt;
  }
  // Each row of a tile register counts as a vector.
  const int64_t vectors = intrinsic.tiles != nullptr ? shape.rows : 1;
  p.operations = intrinsic.cost / real(vectors);
  for (Operand& read : p.reads) {
    if (read.uses(*axis)) count_in_groups(read, *axis, shape.depth);
    p.operations += read.decoding;
  }
  p.extents[*axis] = ceil_div(p.extents[*axis], shape.depth);
  p.lanes = static_cast<int>(shape.rows * shape.columns / vectors);
  p.instruction_rows = shape.rows;
  p.tile_registers = intrinsic.tiles != nullptr ? intrinsic.tiles->count : 0;
  p.grouped_axis = *axis;
  const Loops cut = script.split(stage.loops[*axis], {shape.depth});
  stage.loops[*axis] = cut[0];
  return TermGroup{*axis, intrinsic.tiles != nullptr ? intrinsic.group_size() : shape.depth, cut[1],
                   shape.columns};
}

void orient_tiles(Script& script, BlockRef stage, const Loops& loops) {
  const Ref<Block> block = script.get(stage);
  const Expr term = substitute(store_of(*block).value, bindings_of(*block));
  const auto vars = mapped(loops, [&](LoopRef loop) { return script.get(loop)->var; });
  for (const Intrinsic* other : intrinsics_for(script.target())) {
    if (other->tiles == nullptr || !match_term(*other, term, vars).difference.empty()) continue;
    if (other->name != tensorize_mark(*block))
      script.apply<prim::Annotate>(stage, kTensorizeMark, other->name);
    return;
  }
}

}  // namespace tw
