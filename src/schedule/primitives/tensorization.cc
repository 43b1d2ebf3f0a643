// Primitives that bring a reduction onto a tensor intrinsic.
#include <algorithm>
#include <ranges>

#include "analysis/intrinsic_match.h"
#include "analysis/products.h"
#include "ir/build.h"
#include "ir/equal.h"
#include "ir/print.h"
#include "schedule/editor.h"
#include "schedule/intrinsics.h"
#include "schedule/nests.h"
#include "schedule/primitives.h"
#include "support/lists.h"

namespace tw {
namespace {

const Intrinsic& usable_intrinsic(const Editor& editor, const std::string& name) {
  const std::vector<const Intrinsic*> usable = intrinsics_for(editor.target());
  const Intrinsic* found = find_intrinsic(name);
  if (!contains(usable, found)) {
    const std::string names = joined(mapped(usable, [](const Intrinsic* i) { return i->name; }));
    refuse(nullptr, "{}; {}",
           found == nullptr ? fmt::format("there is no intrinsic '{}'", name)
                            : fmt::format("this target lacks '{}'", name),
           usable.empty() ? "the target has none" : "the target has: " + names);
  }
  if (found->flushes_subnormals && editor.arithmetic() == Arithmetic::strict)
    refuse(nullptr, "'{}' flushes subnormal numbers, which `strict` forbids", name);
  return *found;
}

/// The extents of loops or axes, by their kinds.
std::string describe_extents(const std::vector<std::pair<AxisKind, Expr>>& loops) {
  const auto of_kind = [&](AxisKind kind) {
    std::vector<std::string> extents;
    for (const auto& [own, extent] : loops) {
      if (own == kind) extents.push_back(to_string(extent));
    }
    return extents.empty() ? "none" : joined(extents, " x ");
  };
  return fmt::format("{} (spatial) and {} (reduction)", of_kind(AxisKind::spatial),
                     of_kind(AxisKind::reduction));
}

Sites nest_of(const Editor& editor, const Site* site, const Site* stage,
              const Intrinsic& intrinsic) {
  Sites nest = loops_around(stage);
  const size_t count = intrinsic.stage->axes.size();
  if (site != stage) std::erase_if(nest, [&](const Site* loop) { return !site->holds(loop); });
  if (site == stage && nest.size() > count)
    nest.erase(nest.begin(), nest.end() - static_cast<ptrdiff_t>(count));
  if (nest.size() != count)
    refuse(site, "'{}' takes {} loops, but there are {}", intrinsic.name, count, nest.size());
  if (editor.outline().sites(nest[0]).size() != count + 1)
    refuse(nest[0], "the loops hold more than the block '{}'", stage->name());
  for (const Site* loop : nest) {
    if (loop->loop->kind != LoopKind::serial || !loop->loop->prefetches.empty())
      refuse(loop, "the loop is already marked; tensorize marks it itself");
  }
  return nest;
}

void check_store(const Site* stage, const Intrinsic& intrinsic) {
  const auto describe = [](const Store& store) {
    const std::string_view type = name_of(store.buffer->dtype);
    if (store.reducer == Reducer::none) return fmt::format("a plain store of {}", type);
    return fmt::format("a {} in {}", name_of(store.reducer), type);
  };
  const std::string wanted = describe(store_of(*intrinsic.stage));
  const std::string given = describe(store_of(*stage->block));
  if (wanted != given)
    refuse(stage, "'{}' is {}, but the block is {}", intrinsic.name, wanted, given);
}

/// The stage's term in its loops. A warpgroup's instruction can leave out a mask under which its
/// first operand is 0 anyway.
Expr term_of(const Site* stage, const Intrinsic& intrinsic) {
  const Expr term = substitute(store_of(*stage->block).value, bindings_of(*stage->block));
  const auto* choice = term.as<Select>();
  const bool is_masked = choice != nullptr && equal(choice->if_false, number(term.type(), 0));
  return is_masked && intrinsic.is_for_warpgroups() ? choice->if_true : term;
}

void check_mask(const Editor& editor, const Sites& by_axis, const Site* stage,
                const Intrinsic& intrinsic) {
  const Block& block = *stage->block;
  const auto* mask = store_of(block).value.as<Select>();
  if (mask == nullptr || !intrinsic.is_for_warpgroups()) return;
  const auto is_zero_outside = [&](const Load* read) {
    const Sites& writers = editor.outline().writers(read->buffer);
    const Expr element = substitute(load(read->buffer, read->indices), bindings_of(block));
    if (writers.size() != 1 || reduces(*writers[0]->block) || !uses(element, by_axis[0]->loop->var))
      return false;
    const Block& writer = *writers[0]->block;
    const Expr value = at_axes(store_of(writer).value, writer.axes, read->indices);
    const auto* choice = value.as<Select>();
    return choice != nullptr && equal(choice->if_false, number(value.type(), 0)) &&
           all_of(conjuncts(mask->condition), [&](const Expr& part) {
             return contains_equal(conjuncts(choice->condition), part);
           });
  };
  if (any_of(loads_of(block), is_zero_outside)) return;
  refuse(stage, "'{}' takes a masked term only if the same mask makes its first operand 0",
         intrinsic.name);
}

/// The loop for each of the intrinsic's axes.
Sites match_loops(const Sites& nest, const Site* stage, const Intrinsic& intrinsic) {
  const Block& block = *stage->block;
  const std::vector<Axis>& axes = intrinsic.stage->axes;
  const auto kind_of = [&](const Site* loop) {
    const bool reducing = drives(loop->loop->var, block, AxisKind::reduction);
    if (reducing == drives(loop->loop->var, block, AxisKind::spatial))
      refuse(loop, "the loop must drive spatial axes or reduction axes, and not both");
    return reducing ? AxisKind::reduction : AxisKind::spatial;
  };
  const Expr term = term_of(stage, intrinsic);
  std::string difference;
  Sites loops = nest;
  do {
    if (!std::ranges::equal(loops, axes, [&](const Site* loop, const Axis& axis) {
          return kind_of(loop) == axis.kind && as_int(loop->loop->extent) == as_int(axis.extent);
        })) {
      continue;
    }
    const auto vars = mapped(loops, [](const Site* loop) { return loop->loop->var; });
    const TermMatch match = match_term(intrinsic, term, vars);
    if (match.difference.empty()) return loops;
    if (difference.empty()) difference = match.difference;
  } while (std::ranges::next_permutation(loops).found);
  if (!difference.empty()) refuse(stage, "{}", difference);

  const auto wanted =
      mapped(axes, [](const Axis& axis) { return std::pair(axis.kind, axis.extent); });
  const auto given =
      mapped(nest, [&](const Site* loop) { return std::pair(kind_of(loop), loop->loop->extent); });
  refuse(nest[0], "'{}' takes loops of {}, but these are of {}; split them to fit", intrinsic.name,
         describe_extents(wanted), describe_extents(given));
}

void check_limit(const Editor& editor, const Sites& by_axis, const Site* stage,
                 const Intrinsic& intrinsic) {
  if (intrinsic.limit == 0) return;
  const Block& block = *stage->block;
  const auto vars = mapped(by_axis, [](const Site* loop) { return loop->loop->var; });
  const Expr term = substitute(store_of(block).value, bindings_of(block));
  const Expr operand = match_term(intrinsic, term, vars).operands.back();
  if (is_within_limit(editor.outline(), operand, intrinsic.limit)) return;
  refuse(stage, "'{0}' is exact only if `{1}` is from -{2} to {2}; clamp it to those",
         intrinsic.name, to_string(operand), intrinsic.limit);
}

/// A plain nest over copies of `axes`.
Stmt stage_over(const std::string& name, std::vector<Axis> axes, const Buffer& target,
                const Expr& value, Reducer reducer = Reducer::none) {
  Substitution copies;
  for (Axis& axis : axes) {
    copies.emplace_back(axis.var, new_var(axis.var->name));
    axis.var = Var(copies.back().second);
  }
  return plain_nest(name, std::move(axes), target, substitute(value, copies), reducer);
}

/// The factor, read from a tensor that holds `element`.
Expr stored_factor(Editor& editor, const Factor& factor, const Expr& element,
                   std::vector<Stmt>& nests) {
  Buffer tensor = factor.source;
  const std::vector<Expr> at(factor.at.begin(), factor.at.end());
  if (at.size() != tensor->shape.size() || !equal(element, load(tensor, at))) {
    tensor = editor.add_temp(fmt::format("{}_{}", tensor->name, name_of(element.dtype())),
                             element.dtype(), factor.shape, Scope::global);
    std::vector<Axis> axes(at.size());
    for (size_t d = 0; d < axes.size(); ++d) axes[d] = {factor.at[d], factor.shape[d]};
    nests.push_back(stage_over(tensor->name, axes, tensor, element));
  }
  return cast(factor.whole.dtype(), load(tensor, factor.indices));
}

/// What the offsets add to the sum: (p + x)(q + y) = pq + xq + yp + xy. Empty if there are none.
Expr excess_of(Editor& editor, const Block& block, const std::vector<Factor>& factors,
               const std::vector<Conversion>& conversions, std::vector<Stmt>& nests) {
  Expr excess;
  const auto add = [&](Expr a, Expr b) {
    const Expr term = binary(BinaryOp::mul, std::move(a), std::move(b));
    excess = excess.defined() ? binary(BinaryOp::add, excess, term) : term;
  };
  for (size_t i = 0; i < 2; ++i) {
    if (!conversions[i].offset.defined()) continue;
    const Factor& other = factors[1 - i];
    const auto axes = filtered(block.axes, [&](const Axis& axis) {
      return axis.kind == AxisKind::reduction || uses(other.whole, axis.var);
    });
    const auto spatial = filtered(axes, [](const Axis& a) { return a.kind == AxisKind::spatial; });
    const Buffer sums = editor.add_temp(other.source->name + "_sums", other.whole.dtype(),
                                        extents_of(spatial), Scope::global);
    nests.push_back(stage_over(sums->name, axes, sums, other.whole, Reducer::sum));
    add(conversions[i].offset, load(sums, indices_of(spatial)));
  }
  if (conversions[0].offset.defined() && conversions[1].offset.defined()) {
    Expr both = binary(BinaryOp::mul, conversions[0].offset, conversions[1].offset);
    const auto terms = axes_of(block, AxisKind::reduction);
    const Expr count = product(mapped(terms, [](const Axis& a) { return max(a.extent, 0); }));
    add(both, cast(both.dtype(), count));
  }
  return excess;
}

}  // namespace

void prim::Tensorize::apply(Editor& editor) const {
  const Site* site = editor.site(block_or_loop);
  const Intrinsic& intrinsic = usable_intrinsic(editor, tensor_intrin);
  const Sites stages = editor.outline().stages(site);
  if (stages.size() != 1) refuse(site, "it holds {} blocks, and not one", stages.size());
  const Site* stage = stages[0];
  const Sites nest = nest_of(editor, site, stage, intrinsic);
  check_store(stage, intrinsic);
  const Sites by_axis = match_loops(nest, stage, intrinsic);
  check_limit(editor, by_axis, stage, intrinsic);
  check_mask(editor, by_axis, stage, intrinsic);

  Stmt body = *stage->stmt;
  const std::vector<size_t> order = intrinsic.loop_order();
  for (const size_t axis : std::views::reverse(order)) {
    For loop = *by_axis[axis]->loop;
    loop.kind = axis == order.back() ? LoopKind::vectorized : LoopKind::unrolled;
    if (axis == order.front()) loop.intrinsic = &intrinsic;
    loop.body = std::move(body);
    body = std::move(loop);
  }
  editor.replace(nest[0], std::move(body));
  editor.check_loops();
}

void prim::CastOperands::apply(Editor& editor) const {
  const Site* stage = editor.stage(block);
  const Block& old = *stage->block;
  require_sole_writer(editor.outline(), stage);
  require_plain_nest(editor.outline(), stage);
  const std::vector<Factor> factors = factors_of(editor.func(), old);
  if (factors.empty()) {
    refuse(stage,
           "'{}' is not a sum of products of two tensors' elements, or reads one under a "
           "condition or a check; give that factor a stage of its own",
           old.name);
  }
  if (types.size() != 2) refuse(stage, "give two types, one for each factor");
  std::vector<Conversion> conversions;
  for (size_t i = 0; i < 2; ++i) {
    const auto type = parse_dtype(types[i]);
    if (!type) refuse(stage, "there is no type '{}'", types[i]);
    auto conversion = convert_factor(editor.outline(), old, factors[i], *type);
    if (!conversion)
      refuse(stage, "`{}` may not fit {}; take a wider type", to_string(factors[i].whole),
             types[i]);
    conversions.push_back(std::move(*conversion));
  }

  std::vector<Stmt> before;
  Expr first = stored_factor(editor, factors[0], conversions[0].element, before);
  Expr second = stored_factor(editor, factors[1], conversions[1].element, before);
  const Expr excess = excess_of(editor, old, factors, conversions, before);
  Store store = store_of(old);
  store.value = binary(BinaryOp::mul, std::move(first), std::move(second));
  if (excess.defined()) {
    const Buffer target = store.buffer;
    store.buffer =
        editor.add_temp(target->name + "_raw", target->dtype, target->shape, Scope::global);
    const Expr value = binary(BinaryOp::sub, load(store.buffer, store.indices), excess);
    const auto spatial = axes_of(old, AxisKind::spatial);
    editor.insert_after(child_holding(nullptr, stage),
                        stage_over(store.buffer->name, spatial, target, value));
  }
  editor.edit_store(stage, [&](Store& edited) { edited = store; });
  std::vector<BlockId> touched = {old.id};
  for (const Stmt& nest : before)
    visit<Block>(nest, [&](const Block& b) { touched.push_back(b.id); });
  editor.insert_before(child_holding(nullptr, stage), seq(std::move(before)));
  editor.check_stages(touched);
}

}  // namespace tw
