// A tensorized nest becomes one store, which all lanes make together.
#include <ranges>

#include "analysis/blocks.h"
#include "analysis/conditions.h"
#include "analysis/find.h"
#include "analysis/intrinsic_match.h"
#include "arith/simplify.h"
#include "ir/build.h"
#include "ir/equal.h"
#include "ir/rewrite.h"
#include "lower/buffers.h"
#include "lower/gpu/fragments.h"
#include "support/lists.h"

namespace tw::gpu {
namespace {

// In every fragment, this many neighbouring lanes share a row.
constexpr int kLanesOfARow = 4;

/// A condition that holds if `condition` does in some iteration of `loop`.
Expr in_some_iteration(const Expr& condition, const For& loop) {
  const auto slope = slope_of(condition, loop.var);
  if (!slope) return bool_imm(true);
  return substitute(condition, {{loop.var, *slope < 0 ? Expr(0) : loop.extent - 1}});
}

/// One tensorized nest.
class Product {
 public:
  Product(const Func& func, const StoreNest& nest, Tilings& tilings, Facts& facts)
      : func_(func),
        nest_(nest),
        store_(nest.body.store),
        intrinsic_(*nest.loops[0]->intrinsic),
        tile_(intrinsic_.fragments[0]),
        tilings_(tilings),
        facts_(facts),
        by_axis_(nest.loops.size()) {
    for (size_t i = 0; i < by_axis_.size(); ++i)
      by_axis_[intrinsic_.loop_order()[i]] = nest.loops[i]->var;
    const auto* choice = store_.value.as<Select>();
    if (choice != nullptr) mask_ = choice->condition;
    operands_ = match_term(intrinsic_, choice != nullptr ? choice->if_true : store_.value, by_axis_)
                    .operands;
    tilings.learn({store_.buffer, store_.indices}, tile_, {by_axis_[0], by_axis_[1]});
    for (size_t operand = 0; operand < operands_.size(); ++operand) learn_operand(operand);
  }

  Stmt instruction() {
    sort_conditions();
    std::vector<Expr> whole = {first_of(0), first_of(1)};
    for (const size_t operand : {1, 0}) {
      if (!is_in_registers(operand))
        append(whole, std::array{moved(operand, by_axis_[operand]), moved(operand, by_axis_[2])});
    }
    Stmt body = If{conjunction(of_elements_), multiply(whole)};
    if (!of_terms_.empty()) {
      const For& depth = *nest_.loops[0];
      std::vector<Expr> is_whole;
      for (const Expr& e : of_terms_) append(is_whole, for_all(e, {depth.var, depth.extent}));
      body = If{conjunction(is_whole), std::move(body), guarded(of_elements_, tail())};
    }
    return For{new_var("lane"), tile_.lanes, LoopKind::thread_x,
               guarded(of_earlier_, std::move(body))};
  }

  /// A masked term has a first operand of 0, so the instruction is right unless the second is not
  /// finite. Where the `loops` around it hold a masked term and give no finite results, this takes
  /// their terms again one by one. Empty if there is no mask.
  Stmt repair(const std::vector<const For*>& loops) {
    if (!mask_.defined()) return {};
    const auto picks_result = [&](const For* loop) { return any_uses(store_.indices, loop->var); };
    const auto tiles = filtered(loops, picks_result);
    const auto steps = filtered(loops, [&](const For* loop) { return !picks_result(loop); });
    const auto in_tiles = [&](Stmt body) { return in_copies(tiles, std::move(body)); };
    const Elements each(tile_);
    const Load sum = result(each.number());
    const Buffer doubt(store_.buffer->name + ".doubt", store_.buffer->dtype, {1});
    const Expr zero = number(doubt->dtype, 0);
    const Substitution places = {{by_axis_[0], each.places[0]}, {by_axis_[1], each.places[1]}};
    const auto of_results = filtered(nest_.body.conditions, [&](const Expr& e) {
      return !uses(e, by_axis_[2]) &&
             !any_of(steps, [&](const For* loop) { return uses(e, loop->var); });
    });
    std::vector<Stmt> check = {Store{doubt, {0}, zero}};
    check.push_back(in_tiles(each.around(substitute(
        guarded(of_results,
                Store{doubt, {0}, load(doubt, {0}) + binary(BinaryOp::mul, element_of(sum), zero)}),
        places))));
    for (int mask = 1; mask < kWarpLanes; mask *= 2)
      check.emplace_back(
          Store{doubt, {0}, load(doubt, {0}) + warp_shuffle(load(doubt, {0}), mask)});

    Stmt terms = one_term(each, steps, tiles, places);
    terms = For{by_axis_[2], intrinsic_.extent(2), LoopKind::serial, std::move(terms)};
    for (const For* loop : std::views::reverse(steps))
      terms = in_copy_of({loop->var, loop->extent, LoopKind::serial}, std::move(terms));
    check.emplace_back(
        If{negation(eq(load(doubt, {0}), zero)),
           seq({in_tiles(each.around(Store{sum.buffer, sum.indices, zero})), std::move(terms)})});

    std::vector<const For*> all = loops;
    append(all, nest_.loops);
    const Expr is_unmasked = everywhere_in(all, mask_, facts_);
    return If{is_unmasked.defined() ? negation(is_unmasked) : bool_imm(true),
              allocated({doubt}, seq(std::move(check)))};
  }

 private:
  const Load& read(size_t operand) const { return *operands_[operand].as<Load>(); }
  bool is_in_registers(size_t operand) const { return tilings_.is_fragment(read(operand).buffer); }

  FragmentLoops loops_of(size_t operand) const {
    const std::vector<size_t> axes = intrinsic_.axes_of(operand);
    return {by_axis_[axes[0]], by_axis_[axes[1]]};
  }

  void learn_operand(size_t operand) {
    const auto* access = operands_[operand].as<Load>();
    const Temp* temp = access != nullptr ? find_temp(func_, access->buffer) : nullptr;
    const Scope scope = temp != nullptr ? temp->scope : Scope::global;
    if (scope == Scope::warp && operand + 1 < intrinsic_.fragments.size()) {
      const Fragment& fragment = intrinsic_.fragments[operand + 1];
      const int64_t length = intrinsic_.extent(intrinsic_.axes_of(operand)[1]);
      tilings_.learn(*access, fragment, loops_of(operand), length / fragment.shape[1]);
    } else if (!intrinsic_.is_for_warpgroups()) {
      fail("'{}' takes its operands from fragments; cache_read both of them in the scope 'warp'",
           intrinsic_.name);
    } else if (scope != Scope::shared || !temp->layout.from.empty()) {
      fail(
          "'{}' takes its second operand from shared memory in its plain layout, and its first "
          "from there or from the scope 'warp'; cache_read them so",
          intrinsic_.name);
    }
  }

  void sort_conditions() {
    const For& depth = *nest_.loops[0];
    const Stmt& outer = nest_.loops.back()->body;
    const bool has_both = outer.as<If>()->then_body.as<If>() != nullptr;
    for (const Expr& condition : has_both ? conjuncts(outer.as<If>()->condition) : of_terms_) {
      if (facts_.proves(condition)) continue;
      const Expr somewhere = of_earlier_.emplace_back(in_some_iteration(condition, depth));
      const Expr everywhere = conjunction(for_all(condition, {depth.var, depth.extent}));
      if (!equal(simplify(somewhere, facts_), simplify(everywhere, facts_)))
        of_terms_.push_back(condition);
    }
    for (Expr condition :
         conjuncts((has_both ? outer.as<If>()->then_body : outer).as<If>()->condition)) {
      for (const For* loop : nest_.loops) condition = in_some_iteration(condition, *loop);
      of_elements_.push_back(std::move(condition));
    }
  }

  Load result(const Expr& element) const {
    return tilings_.in_registers({store_.buffer, store_.indices}, {by_axis_[0], by_axis_[1]},
                                 element, facts_);
  }

  /// The element of an operand in shared memory at which only the loop `var` has left 0.
  Expr moved(size_t operand, const Var& var) const {
    Substitution corner;
    for (const Var& own : by_axis_) corner.emplace_back(own, own.same_as(var) ? 1 : 0);
    return substitute(operands_[operand], corner);
  }

  Expr first_of(size_t operand) const {
    if (!is_in_registers(operand)) return moved(operand, {});
    return element_of(tilings_.in_registers(read(operand), loops_of(operand), 0, facts_));
  }

  Stmt multiply(std::vector<Expr> operands) const {
    operands.insert(operands.begin(), number(store_.buffer->dtype, 0));
    const Load first = result(0);
    return Store{.buffer = first.buffer,
                 .indices = first.indices,
                 .value = tw::instruction(intrinsic_, std::move(operands)),
                 .reducer = Reducer::sum,
                 .speculative = true};
  }

  /// In the last tile of a reduction, the terms that are not there become zero times zero.
  Stmt tail() const {
    if (intrinsic_.is_for_warpgroups()) {
      fail("'{}' takes only whole steps of {} terms; pad_einsum first, or take mma.sync",
           intrinsic_.name, intrinsic_.extent(2));
    }
    std::vector<Buffer> copies;
    std::vector<Stmt> steps;
    for (size_t operand = 0; operand < operands_.size(); ++operand) {
      const Elements each(intrinsic_.fragments[operand + 1]);
      const FragmentLoops loops = loops_of(operand);
      const Buffer& from = read(operand).buffer;
      const Buffer& copy = copies.emplace_back(from->name + ".tail", from->dtype,
                                               std::vector<Expr>{each.fragment.elements()});
      const Expr is_there = substitute(
          conjunction(of_terms_), {{by_axis_[2], each.places[loops[0] == by_axis_[2] ? 0 : 1]}});
      const Expr own =
          element_of(tilings_.in_registers(read(operand), loops, each.number(), facts_));
      steps.push_back(
          each.around(Store{copy, {each.number()}, select(is_there, own, number(from->dtype, 0))}));
    }
    steps.push_back(multiply({load(copies[0], {0}), load(copies[1], {0})}));
    return allocated(copies, seq(std::move(steps)));
  }

  /// Adds one term to each of a lane's results. No register is picked by an index, so that the
  /// loops over the terms can stay loops.
  Stmt one_term(const Elements& each, const std::vector<const For*>& steps,
                const std::vector<const For*>& tiles, const Substitution& places) const {
    const Var& term = by_axis_[2];
    const DType sum_type = store_.buffer->dtype;
    const Buffer held(read(0).buffer->name + ".held", sum_type, {kLanesOfARow});
    std::vector<Stmt> parts;
    Expr first = cast(sum_type, operands_[0]);
    if (is_in_registers(0)) {
      std::vector<Expr> own;
      for (int64_t tile = 0; tile < tilings_.of(read(0).buffer).width; ++tile) {
        for (int64_t member = 0; member < tile_.run; ++member) {
          own.push_back(element_of(tilings_.in_registers(
              read(0), loops_of(0), each.group * tile_.run + member, facts_, {0, tile})));
        }
      }
      Expr mine =
          one_of(floor_div(term, tile_.shape[1]) * tile_.run + floor_mod(term, tile_.run), own);
      for (const For* loop : steps) {
        if (!uses(mine, loop->var)) continue;
        std::vector<Expr> choices;
        for (int64_t i = 0; i < *as_int(loop->extent); ++i)
          choices.push_back(substitute(mine, {{loop->var, i}}));
        mine = one_of(loop->var, choices);
      }
      parts.emplace_back(Store{held, {0}, cast(sum_type, mine)});
      std::vector<Expr> neighbours = {load(held, {0})};
      for (int mask = 1; mask < kLanesOfARow; ++mask) {
        parts.emplace_back(Store{held, {mask}, warp_shuffle(load(held, {0}), mask)});
        neighbours.push_back(load(held, {mask}));
      }
      first = one_of(binary(BinaryOp::bit_xor, floor_mod(each.lane, kLanesOfARow),
                            floor_mod(floor_div(term, tile_.run), kLanesOfARow)),
                     neighbours);
    }
    const Load sum = result(each.number());
    const Expr added = mul_add(first, cast(sum_type, operands_[1]), element_of(sum));
    const auto picks_rows = [&](const For* loop) { return uses(operands_[0], loop->var); };
    parts.push_back(in_copies(
        filtered(tiles, [&](const For* loop) { return !picks_rows(loop); }),
        For{each.member, tile_.run, LoopKind::unrolled,
            substitute(guarded(nest_.body.conditions, Store{sum.buffer, sum.indices,
                                                            select(mask_, added, element_of(sum))}),
                       places)}));
    return in_copies(
        filtered(tiles, picks_rows),
        each.around_groups(allocated({held}, substitute(seq(std::move(parts)), places))));
  }

  const Func& func_;
  const StoreNest& nest_;
  const Store& store_;
  const Intrinsic& intrinsic_;
  const Fragment& tile_;  // Of the result.
  Tilings& tilings_;
  Facts& facts_;
  std::vector<Var> by_axis_;
  Expr mask_;
  std::vector<Expr> operands_;
  std::vector<Expr> of_terms_;     // The conditions that cut the instruction's reduction short.
  std::vector<Expr> of_earlier_;   // The other conditions on the reduction.
  std::vector<Expr> of_elements_;  // For the tile as a whole.
};

}  // namespace

Stmt spread_instructions(const Func& func, Stmt body, Tilings& tilings, Facts& facts) {
  const Facts::Scope scope(facts);
  std::vector<const For*> loops;
  const Stmt* inner = &body;
  for (const For* loop = nullptr;
       (loop = inner->as<For>()) != nullptr && loop->intrinsic == nullptr; inner = &loop->body) {
    facts.bind(loop->var, loop->extent);
    loops.push_back(loop);
  }
  Stmt done;
  Stmt repair;
  if (inner->as<For>() != nullptr) {
    const StoreNest nest = as_nest(*inner).value();
    for (const For* loop : nest.loops) facts.bind(loop->var, loop->extent);
    Product product(func, nest, tilings, facts);
    done = product.instruction();
    repair = product.repair(loops);
  } else {
    done = map_children(*inner, [&](Stmt child) {
      return spread_instructions(func, std::move(child), tilings, facts);
    });
  }
  for (const For* loop : std::views::reverse(loops)) {
    For copy = *loop;
    copy.body = std::move(done);
    done = std::move(copy);
  }
  return seq({std::move(done), std::move(repair)});
}

}  // namespace tw::gpu
