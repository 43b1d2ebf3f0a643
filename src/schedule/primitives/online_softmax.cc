// The split form of an online softmax. "analysis/cascade.h" has the rule that it follows from.
#include <algorithm>
#include <ranges>
#include <utility>

#include "analysis/conditions.h"
#include "arith/simplify.h"
#include "ir/build.h"
#include "ir/equal.h"
#include "ir/rewrite.h"
#include "schedule/editor.h"
#include "schedule/nests.h"
#include "schedule/primitives.h"
#include "schedule/primitives/cascades.h"
#include "support/lists.h"

namespace tw {
namespace {

/// Each new tensor of blocks has the block as its first dimension.
class CascadeSplitter {
 public:
  CascadeSplitter(Editor& editor, const Cascade& cascade, int64_t size)
      : editor_(editor), cascade_(cascade), extreme_(*cascade.extreme->block), size_(size) {
    Facts facts(editor.func());
    blocks_ = simplify(ceil_div(extreme_.axes.back().extent, size), facts);
  }

  void apply() {
    const Site* stage = cascade_.extreme;
    const Store& store = store_of(extreme_);
    const Buffer extremes =
        add_blocks(stage, stage->name() + "_blocks", extreme_.axes, store.value, store.reducer);
    stand_ins_ = add_map(stage, stage->name() + "_finite", extremes->shape,
                         [&](const Indices& at) { return made_finite(load(extremes, at)); });
    combine(stage, load(extremes, in_block(extreme_.axes.back().var, store.indices)));
    for (const SeparatedSum& sum : cascade_.sums) split(sum);
    finish_cascade(editor_, cascade_);
  }

 private:
  using Indices = std::vector<Expr>;

  /// A new stage that later sums may need too, and its value in the axes of the extreme.
  struct Shared {
    Expr value;
    Buffer tensor;
  };

  static Indices in_block(const Expr& block, Indices indices) {
    indices.insert(indices.begin(), block);
    return indices;
  }

  Buffer add_stage(const Site* before, const std::string& name, const std::vector<Axis>& axes,
                   const Expr& value, Reducer reducer) {
    const auto spatial = filtered(axes, [](const Axis& a) { return a.kind == AxisKind::spatial; });
    const Buffer tensor = editor_.add_temp(name, value.dtype(), extents_of(spatial), Scope::global);
    editor_.insert_before(child_holding(nullptr, editor_.now(before)),
                          plain_nest(tensor->name, axes, tensor, value, reducer));
    return tensor;
  }

  Buffer add_map(const Site* before, const std::string& name, const Indices& shape,
                 FunctionRef<Expr(const Indices&)> value) {
    std::vector<Axis> axes;
    for (const Expr& extent : shape)
      axes.push_back({new_var("ax" + std::to_string(axes.size())), extent});
    return add_stage(before, name, axes, value(indices_of(axes)), Reducer::none);
  }

  /// The reduction of `term` over each block of the last of `axes`.
  Buffer add_blocks(const Site* before, const std::string& name, const std::vector<Axis>& axes,
                    const Expr& term, Reducer reducer) {
    std::vector<Axis> own = {{new_var("block"), blocks_}};
    for (const Axis& axis : axes) own.push_back({new_var(axis.var->name), axis.extent, axis.kind});
    own.back().extent = size_;
    Indices at = indices_of({own.begin() + 1, own.end()});
    at.back() = own[0].var * size_ + at.back();
    Facts facts(editor_.func());
    for (const Axis& axis : own) facts.bind(axis.var, axis.extent);
    const Expr value = select(lt(at.back(), axes.back().extent), at_axes(term, axes, at),
                              identity_of(reducer, term.dtype()));
    return add_stage(before, name, own, simplify(value, facts), reducer);
  }

  /// Makes the last axis of a reduction that of the blocks, and `term` its term.
  void combine(const Site* stage, const Expr& term) {
    editor_.edit_store(stage, [&](Store& store) { store.value = term; });
    editor_.edit_block(stage, [&](Block& block) { block.axes.back().extent = blocks_; });
    editor_.edit_loop(stage->parent, [&](For& loop) { loop.extent = blocks_; });
  }

  /// The tensor of an earlier stage with that value, or else the one that `add` makes.
  Buffer shared(const Expr& value, FunctionRef<Buffer()> add) {
    for (const Shared& known : shared_) {
      if (equal(known.value, value)) return known.tensor;
    }
    return shared_.emplace_back(value, add()).tensor;
  }

  void split(const SeparatedSum& sum) {
    const Site* stage = sum.stage;
    const Block& block = *stage->block;
    const Var& along = block.axes.back().var;
    Substitution to_extreme = {{along, extreme_.axes.back().var}};
    for (size_t d = 0; d < sum.row.size(); ++d)
      to_extreme.emplace_back(Var(sum.row[d]), extreme_.axes[d].var);

    const Expr term = with_local_maps(sum, to_extreme);
    const Buffer sums = add_blocks(stage, block.name + "_blocks", block.axes, term, Reducer::sum);
    const Expr weight = substitute(sum.weight, to_extreme);
    const Buffer weights = shared(weight, [&] {
      return add_map(stage, extreme_.name + "_weights", stand_ins_->shape, [&](const Indices& at) {
        Indices point(at.begin() + 1, at.end());
        point.emplace_back(0);
        return substitute(at_axes(weight, extreme_.axes, point),
                          {{cascade_.stand_in, load(stand_ins_, at)}});
      });
    });

    // From here on, the sum's last axis is the block.
    const Expr part = load(sums, in_block(along, store_of(block).indices));
    Expr rescaled = binary(BinaryOp::mul, part, load(weights, in_block(along, sum.row)));
    if (sum.multiplier.defined()) rescaled = binary(BinaryOp::mul, rescaled, sum.multiplier);
    if (sum.divisor.defined()) rescaled = binary(BinaryOp::div, rescaled, sum.divisor);
    if (!sum.conditions.empty()) {
      // A block with no term owes nothing to the row's extreme, not even a NaN.
      const Expr taken = load(blocks_with_terms(sum, to_extreme), in_block(along, sum.row));
      rescaled = select(lt(number(taken.type(), 0), taken), rescaled, part);
    }
    combine(stage, rescaled);
  }

  /// The sum's local term, which reads a local copy of each of its maps.
  Expr with_local_maps(const SeparatedSum& sum, const Substitution& to_extreme) {
    const Var& along = sum.stage->block->axes.back().var;
    const Expr stand_in = load(stand_ins_, in_block(floor_div(along, size_), sum.row));
    std::vector<std::pair<Expr, Expr>> copies;
    const auto localised = [&](const Expr& e) {
      return rewrite<Load>(
          substitute(e, {{cascade_.stand_in, stand_in}}), [&](const Ref<Load>& read) {
            const auto copy =
                std::ranges::find_if(copies, [&](const auto& c) { return equal(c.first, read); });
            return copy != copies.end() ? copy->second : Expr(read);
          });
    };
    for (const SeparatedSum::Map& map : sum.maps) {
      const Load& read = *map.read.as<Load>();
      const Buffer copy = shared(substitute(map.read, to_extreme), [&] {
        return add_map(sum.stage, read.buffer->name + "_local", read.buffer->shape,
                       [&](const Indices& at) {
                         Substitution axes;
                         for (size_t d = 0; d < at.size(); ++d)
                           axes.emplace_back(Var(read.indices[d]), at[d]);
                         return substitute(localised(map.local), axes);
                       });
      });
      copies.emplace_back(map.read, load(copy, read.indices));
    }
    return localised(sum.local);
  }

  /// Above 0 for each block in which the sum's conditions leave a term.
  Buffer blocks_with_terms(const SeparatedSum& sum, const Substitution& to_extreme) {
    const DType type = stand_ins_->dtype;
    Expr mark = number(type, 1);
    for (const Expr& condition : std::views::reverse(sum.conditions))
      mark = select(substitute(condition, to_extreme), mark, identity_of(Reducer::max, type));
    return shared(without_messages(mark), [&] {
      return add_blocks(sum.stage, extreme_.name + "_taken", extreme_.axes, mark, Reducer::max);
    });
  }

  Editor& editor_;
  const Cascade& cascade_;
  const Block& extreme_;
  int64_t size_;
  Expr blocks_;
  Buffer stand_ins_;
  std::vector<Shared> shared_;
};

}  // namespace

Arithmetic prim::OnlineSoftmax::arithmetic(std::span<const TraceValue>) {
  return Arithmetic::standard;
}

void prim::OnlineSoftmax::apply(Editor& editor) const {
  const Site* stage = editor.stage(block);
  if (size < 1 || size > kMaxExtent)
    refuse(stage, "the size must be from 1 to {}, not {}", kMaxExtent, size);
  const Cascade cascade = required_cascade(editor.outline(), stage, OnlineForm::split);
  CascadeSplitter(editor, cascade, size).apply();
}

}  // namespace tw
