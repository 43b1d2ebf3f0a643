// A scan that looks only one step back needs only one step's memory:
//
//   for b < n: t[b, i] = f(t[b - 1, i] if 0 < b else 0) if first <= b else that
//   y[i] = t[n - 1, i]
//   =>  t[i] = 0;  for first <= b < n: t[i] = f(t[i]) if first <= b else t[i];  y[i] = t[i]
#include <ranges>

#include "analysis/blocks.h"
#include "analysis/conditions.h"
#include "analysis/find.h"
#include "analysis/legality.h"
#include "arith/simplify.h"
#include "ir/build.h"
#include "ir/equal.h"
#include "lower/gpu/passes.h"
#include "lower/surround.h"
#include "support/lists.h"

namespace tw::gpu {
namespace {

/// Gives the blocks of one scan's tensor a version without the dimension of its steps.
class Carrier {
 public:
  Carrier(const Outline& outline, const Buffer& all)
      : outline_(outline),
        all_(all),
        latest_(all->name, all->dtype, {all->shape.begin() + 1, all->shape.end()}),
        writer_(outline.writers(all).at(0)) {
    const Expr step = simplify(without_unit_loops(writer_->block->axes[0].binding, writer_));
    for (const Site* loop : loops_around(writer_)) {
      const For& own = *loop->loop;
      if (own.kind == LoopKind::serial && equal(own.extent, all->shape[0]) &&
          uses(writer_->block->axes[0].binding, own.var) &&
          (is_const(own.extent, 1) || step.same_as(own.var)))
        steps_ = loop;
    }
    if (steps_ == nullptr || outline.writers(all).size() > 1) refuse();
  }

  const Site* steps() const { return steps_; }
  const Buffer& latest() const { return latest_; }

  /// Changes the copies in `blocks`, and returns the nest that goes before the steps.
  Stmt apply(std::map<const Site*, Block>& blocks) {
    for (const Site* reader : outline_.readers(all_)) {
      Block& block = blocks.try_emplace(reader, *reader->block).first->second;
      Store store = store_of(block);
      store.value = in_place(std::move(store.value), reader);
      block.body = std::move(store);
    }
    Block& update = blocks.try_emplace(writer_, *writer_->block).first->second;
    std::ranges::rotate(update.axes, update.axes.begin() + 1);
    update.axes.back().kind = AxisKind::reduction;
    update.role = BlockRole::update;
    const std::vector<Axis> axes = axes_of(update, AxisKind::spatial);
    update.body = Store{latest_, indices_of(axes), store_of(update).value};
    if (!start_.defined()) return {};
    const Block init = {.id = new_block_id(),
                        .name = update.name + "_init",
                        .role = BlockRole::init,
                        .axes = axes,
                        .guard = update.guard,
                        .body = Store{latest_, indices_of(axes), start_}};
    return substitute(in_copies_of(loops_between(steps_, writer_), init), {{steps_->loop->var, 0}});
  }

 private:
  [[noreturn]] void refuse() const {
    fail(
        "the scan '{0}' can be in registers only if one loop takes the steps along its first "
        "dimension, each reads the last as `{0}[t - 1, ...] if 0 < t else` a number, and only the "
        "final step is read after them; leave it in the scope 'global'",
        all_->name);
  }

  Expr in_place(Expr e, const Site* reader) {
    const auto* choice = e.as<Select>();
    const auto* read = (choice != nullptr ? choice->if_true : e).as<Load>();
    const bool starts = choice != nullptr && choice->if_false.as<FloatImm>() != nullptr;
    if (read == nullptr || read->buffer != all_ || (choice != nullptr && !starts))
      return map_children(std::move(e),
                          [&](Expr child) { return in_place(std::move(child), reader); });

    Facts facts = facts_at_body(outline_, reader);
    const auto in_loops = [&](const Expr& own) {
      return simplify(substitute(own, bindings_of(*reader->block)), facts);
    };
    const auto is_at = [&](const Expr& step) {
      return is_const(in_loops(read->indices[0] - step), 0);
    };
    const Var& step = steps_->loop->var;
    const std::vector<Expr> rest(read->indices.begin() + 1, read->indices.end());
    const Expr now = load(latest_, rest);
    const Site* part = steps_->holds(reader) ? child_holding(steps_, reader) : reader;
    const Site* written = child_holding(steps_, writer_);
    std::vector<Expr> at = read->indices;
    if (steps_->holds(reader) && part <= written) {
      const std::vector<Expr>& own = store_of(*writer_->block).indices;
      if (choice == nullptr || !is_at(step - 1) ||
          !equal(in_loops(choice->condition), in_loops(lt(0, step))) ||
          (start_.defined() && !equal(start_, choice->if_false)) ||
          (part == written && (reader != writer_ || !equal(rest, {own.begin() + 1, own.end()}))))
        refuse();
      start_ = choice->if_false;
      at[0] = at[0] + 1;
    } else if (!is_at(steps_->holds(reader) ? Expr(step) : all_->shape[0] - 1)) {
      refuse();
    }
    if (!provides(outline_, common_loop({steps_->parent}), {writer_}, reader, {{reader, at}}, all_))
      refuse();
    return choice != nullptr && part > written ? select(choice->condition, now, choice->if_false)
                                               : now;
  }

  const Outline& outline_;
  Buffer all_;
  Buffer latest_;
  const Site* writer_;
  const Site* steps_ = nullptr;
  Expr start_;
};

/// The forms, in the loops around the steps, that are at least 0 wherever a stage changes anything
/// in any thread of the block.
std::vector<Linear> demands_of(const Outline& outline, const Site* steps, const Site* stage) {
  const Store& store = store_of(*stage->block);
  const auto* choice = store.value.as<Select>();
  if (choice == nullptr || !equal(choice->if_false, load(store.buffer, store.indices))) return {};
  const auto varies = [&](const Site* loop) {
    return loop > steps || is_bound_to_threads(loop->loop->kind);
  };
  const std::vector<Iterator> inner = iterators_of(filtered(loops_around(stage), varies));
  Facts facts = facts_inside(outline, stage);
  std::vector<Linear> demands;
  for (const Expr& part : conjuncts(choice->condition)) {
    const Expr comparison = as_index_comparison(part, facts_on_axes(outline.func(), *stage->block));
    const auto slack = comparison.defined() ? slack_of(comparison) : std::nullopt;
    if (!slack) continue;
    Linear form(
        without_unit_loops(substitute(slack->to_expr(), bindings_of(*stage->block)), stage));
    const Linear moving = extract_moving(form, inner);
    const int64_t most = facts.bounds(moving).hi;
    const auto is_settled = [&](const Load& read) {
      return !any_of(outline.writers(read.buffer), [&](const Site* writer) {
        return child_holding(nullptr, steps)->holds(writer);
      });
    };
    bool is_known = most < kMaxExtent && !holds_data(moving.to_expr());
    visit<Load>(form.to_expr(), [&](const Load& read) { is_known = is_known && is_settled(read); });
    if (is_known) demands.push_back(form + most);
  }
  return demands;
}

/// The first step that may change anything, and how many follow. At least one is left, since it
/// may hold the check of a bound.
Range needed_steps(const Outline& outline, const Site* steps) {
  std::optional<std::vector<Linear>> common;
  for (const Site* stage : outline.stages(steps)) {
    if (steps->holds(outline.home(target_of(*stage->block)))) continue;
    const std::vector<Linear> own = demands_of(outline, steps, stage);
    common =
        filtered(common.value_or(own), [&](const Linear& form) { return contains(own, form); });
  }
  const For& loop = *steps->loop;
  Expr first = 0;
  Expr end = loop.extent;
  for (const Linear& form : common.value_or(std::vector<Linear>())) {
    const std::optional<Bound> bound = bound_on(le(0, form.to_expr()), loop.var);
    if (!bound) continue;
    const Expr rest = bound->rest.to_expr();
    if (bound->step < 0) end = min(end, floor_div(rest, -bound->step) + 1);
    if (bound->step > 0) first = max(first, Expr(0) - floor_div(rest, bound->step));
  }
  Facts facts = facts_inside(outline, steps->parent);
  first = simplify(min(first, loop.extent - 1), facts);
  return {first, simplify(max(end - first, 1), facts)};
}

}  // namespace

Func carry_in_place(Func func) {
  std::vector<uint64_t> loops;
  std::vector<Temp> temps = func.temps;
  Surroundings edits;
  {
    const Outline outline(func);
    std::map<const Site*, Block> blocks;
    for (Temp& temp : temps) {
      if (!temp.stays_whole || (temp.scope != Scope::local && temp.scope != Scope::warp)) continue;
      Carrier carrier(outline, temp.buffer);
      edits[carrier.steps()->id()].before.push_back(carrier.apply(blocks));
      add_once(loops, carrier.steps()->id());
      temp = {carrier.latest(), temp.scope};
    }
    for (auto& [site, block] : blocks) edits[site->id()].replacement = std::move(block);
  }
  if (loops.empty()) return func;
  func.temps = std::move(temps);
  func.body = surround(std::move(func.body), std::move(edits));

  std::map<uint64_t, Range> ranges;
  // Under a causal mask the last blocks take the most steps, and should not be the last to start.
  std::vector<uint64_t> reversed;
  {
    const Outline outline(func);
    for (const uint64_t loop : loops) {
      const Range& range = ranges[loop] = needed_steps(outline, outline.find(loop));
      for (const Site* outer : loops_around(outline.find(loop))) {
        if (is_bound_to_blocks(outer->loop->kind) && is_const(range.min, 0) &&
            uses(range.extent, outer->loop->var))
          reversed.push_back(outer->id());
      }
    }
  }
  func.body = rewrite<For>(std::move(func.body), [&](Ref<For> node) {
    if (contains(reversed, node->var->id)) {
      For& blocks = node.edit();
      blocks.body =
          substitute(std::move(blocks.body), {{blocks.var, blocks.extent - 1 - blocks.var}});
      return node;
    }
    const auto range = ranges.find(node->var->id);
    if (range == ranges.end()) return node;
    For& loop = node.edit();
    loop.extent = range->second.extent;
    loop.body = substitute(std::move(loop.body), {{loop.var, loop.var + range->second.min}});
    return node;
  });
  return func;
}

}  // namespace tw::gpu
