// A fragment is cut into the tiles of its instruction, and a lane holds a few elements of each:
//
//   for i < 32: for j < 8: y[i, j] = f(c[i, j])
//   =>  for t < 2: threadIdx.x lane < 32: for e < 4: y[t * 16 + row(lane, e), column(lane, e)] =
//   f(c[t, 0, e])
#include <ranges>

#include "analysis/intrinsic_match.h"
#include "analysis/iteration.h"
#include "arith/simplify.h"
#include "ir/build.h"
#include "ir/rewrite.h"
#include "lower/buffers.h"
#include "lower/gpu/device_code.h"
#include "lower/gpu/passes.h"
#include "support/lists.h"

namespace tw::gpu {
namespace {

/// For a fragment's two axes. A loop is missing where it would run once.
using Loops = std::array<Var, 2>;

/// How a tensor is cut into fragments.
struct Tiling {
  const Fragment* fragment;
  /// Its dimension for each axis. There is none if the instruction reads the same all along one.
  std::array<std::optional<size_t>, 2> dimensions;
  Buffer registers;  ///< With tiles along those dimensions, and a last one for a lane's elements.
};

/// The loops over a lane's elements of a fragment.
struct Elements {
  explicit Elements(const Fragment& fragment)
      : fragment(fragment), places(image_of(fragment.places, {lane, group, member})) {}

  Expr number() const { return group * fragment.run + member; }

  Stmt around(Stmt body) const {
    body = For{member, fragment.run, LoopKind::vectorized, std::move(body)};
    body = For{group, fragment.elements() / fragment.run, LoopKind::unrolled, std::move(body)};
    return For{lane, kWarpLanes, LoopKind::thread_x, std::move(body)};
  }

  const Fragment& fragment;
  Var lane = new_var("lane");
  Var group = new_var("group");
  Var member = new_var("member");
  std::vector<Expr> places;
};

/// A condition that holds if `condition` does in some iteration of `loop`.
Expr in_some_iteration(const Expr& condition, const For& loop) {
  const auto slope = slope_of(condition, loop.var);
  if (!slope) return bool_imm(true);
  return substitute(condition, {{loop.var, *slope < 0 ? Expr(0) : loop.extent - 1}});
}

class Spreader {
 public:
  explicit Spreader(const Func& func) : facts_(func) {
    for (const Temp& temp : func.temps) {
      if (temp.scope == Scope::warp) in_warps_.push_back(temp.buffer);
    }
  }

  Func run(Func func) {
    if (in_warps_.empty() && intrinsics_in(func.body).empty()) return func;
    // An operand is written before its instruction says how, so all instructions come first.
    func.body = walk(std::move(func.body), &Spreader::instruction_in);
    func.body = walk(std::move(func.body), &Spreader::result_in);
    func.body = walk(std::move(func.body), &Spreader::store_in);
    for (Temp& temp : func.temps) {
      if (temp.scope == Scope::warp) temp = {tiling_of(temp.buffer).registers, Scope::local};
    }
    return func;
  }

 private:
  /// Replaces each nest for which `change` gives something.
  Stmt walk(Stmt s, Stmt (Spreader::*change)(const StoreNest&)) {
    if (const std::optional<StoreNest> nest = as_nest(s)) {
      const Facts::Scope scope(facts_);
      for (const For* loop : nest->loops) facts_.bind(loop->var, loop->extent);
      const Stmt changed = (this->*change)(*nest);
      return changed.defined() ? changed : s;
    }
    const Facts::Scope scope(facts_, s);
    return map_children(std::move(s), [&](Stmt child) { return walk(std::move(child), change); });
  }

  const Tiling& tiling_of(const Buffer& buffer) const {
    if (!tilings_.contains(buffer)) {
      fail(
          "'{}' is in the scope 'warp', but is neither an operand nor a result of a matrix "
          "instruction; tensorize first, or choose another scope",
          buffer->name);
    }
    return tilings_.at(buffer);
  }

  /// Notes that `loops` run along the axes of a fragment of the tensor.
  void learn(const Buffer& buffer, const std::vector<Expr>& indices, const Fragment& fragment,
             const Loops& loops) {
    Tiling tiling = {&fragment};
    std::vector<Expr> shape = buffer->shape;
    for (size_t d = 0; d < indices.size(); ++d) {
      for (size_t axis = 0; axis < loops.size(); ++axis) {
        if (!loops.at(axis).defined() || !uses(indices[d], loops.at(axis))) continue;
        if (tiling.dimensions.at(axis) || !shape[d].same_as(buffer->shape[d])) misaligned(buffer);
        tiling.dimensions.at(axis) = d;
        shape[d] = ceil_div(shape[d], fragment.shape.at(axis));
      }
    }
    shape.emplace_back(fragment.elements());
    tiling.registers = Buffer(buffer->name, buffer->dtype, std::move(shape));
    const Tiling& known = tilings_.try_emplace(buffer, tiling).first->second;
    if (known.fragment != &fragment || known.dimensions != tiling.dimensions) {
      fail("'{}' would be a fragment of two kinds; copy it through shared memory", buffer->name);
    }
  }

  [[noreturn]] static void misaligned(const Buffer& buffer) {
    fail(
        "a block does not take '{}' in whole fragments; each axis of the instruction must index "
        "one dimension, from a multiple of its extent, and the loops of the other blocks that "
        "touch it are best left as compute_at made them",
        buffer->name);
  }

  /// The indices of the tile in which an access is while its `loops` are at 0.
  std::vector<Expr> tile_at(const Buffer& buffer, std::vector<Expr> indices, const Loops& loops) {
    const Tiling& tiling = tiling_of(buffer);
    for (size_t axis = 0; axis < loops.size(); ++axis) {
      const std::optional<size_t> dimension = tiling.dimensions.at(axis);
      if (!dimension) continue;
      const int64_t size = tiling.fragment->shape.at(axis);
      const Var& loop = loops.at(axis);
      Expr& index = indices[*dimension];
      index = simplify(loop.defined() ? index - loop : index, facts_);
      if (alignment_of(index, size) != size) misaligned(buffer);
      index = floor_div(index, size);
    }
    for (const Var& loop : loops) {
      if (loop.defined() && any_uses(indices, loop)) misaligned(buffer);
    }
    return indices;
  }

  Stmt instruction_in(const StoreNest& nest) {
    if (nest.loops.empty() || nest.loops[0]->intrinsic == nullptr) return {};
    const Intrinsic& intrinsic = *nest.loops[0]->intrinsic;
    const Store& store = nest.body.store;
    std::vector<Var> by_axis(nest.loops.size());
    for (size_t i = 0; i < by_axis.size(); ++i)
      by_axis[intrinsic.loop_order()[i]] = nest.loops[i]->var;
    const For& depth = *nest.loops[0];

    std::vector<Expr> of_terms;     // Those that cut the instruction's reduction short.
    std::vector<Expr> of_earlier;   // The other conditions on the reduction.
    std::vector<Expr> of_elements;  // For the tile as a whole.
    const Stmt& outer = nest.loops.back()->body;
    const bool has_both = outer.as<If>()->then_body.as<If>() != nullptr;
    for (const Expr& condition : has_both ? conjuncts(outer.as<If>()->condition) : of_terms) {
      if (facts_.proves(condition)) continue;
      of_earlier.push_back(in_some_iteration(condition, depth));
      if (uses(condition, depth.var)) of_terms.push_back(condition);
    }
    for (Expr condition :
         conjuncts((has_both ? outer.as<If>()->then_body : outer).as<If>()->condition)) {
      for (const For* loop : nest.loops) condition = in_some_iteration(condition, *loop);
      of_elements.push_back(std::move(condition));
    }

    const Loops result_loops = {by_axis[0], by_axis[1]};
    learn(store.buffer, store.indices, intrinsic.fragments[0], result_loops);
    std::vector<Expr> result = tile_at(store.buffer, store.indices, result_loops);
    result.emplace_back(0);
    const auto multiply = [&](std::vector<Expr> operands) -> Stmt {
      operands.insert(operands.begin(), number(store.buffer->dtype, 0));
      return Store{.buffer = tiling_of(store.buffer).registers,
                   .indices = result,
                   .value = instruction(intrinsic, std::move(operands)),
                   .reducer = Reducer::sum,
                   .speculative = true};
    };

    // In the last tile of a reduction, the terms that are not there become zero times zero.
    std::vector<Expr> whole;
    std::vector<Expr> masked;
    std::vector<Stmt> masking;
    const TermMatch match = match_term(intrinsic, store.value, by_axis);
    for (size_t operand = 0; operand < match.operands.size(); ++operand) {
      const auto* read = match.operands[operand].as<Load>();
      if (read == nullptr || !contains(in_warps_, read->buffer)) {
        fail("'{}' takes its operands from fragments; cache_read both of them in the scope 'warp'",
             intrinsic.name);
      }
      const std::vector<size_t> axes = intrinsic.axes_of(operand);
      const Loops loops = {by_axis[axes[0]], by_axis[axes[1]]};
      const Fragment& fragment = intrinsic.fragments[operand + 1];
      learn(read->buffer, read->indices, fragment, loops);
      const auto element = [&](const Expr& which) {
        std::vector<Expr> indices = tile_at(read->buffer, read->indices, loops);
        indices.push_back(which);
        return load(tiling_of(read->buffer).registers, std::move(indices));
      };
      whole.push_back(element(0));

      const Elements each(fragment);
      const Buffer copy(read->buffer->name + ".tail", read->buffer->dtype, {fragment.elements()});
      const Expr is_there = substitute(conjunction(of_terms),
                                       {{depth.var, each.places[loops[0] == depth.var ? 0 : 1]}});
      masking.push_back(
          each.around(Store{copy,
                            {each.number()},
                            select(is_there, element(each.number()), number(copy->dtype, 0))}));
      masked.push_back(load(copy, {0}));
    }

    Stmt body = If{conjunction(of_elements), multiply(whole)};
    if (!of_terms.empty()) {
      Stmt tail = seq({seq(std::move(masking)), multiply(masked)});
      for (const Expr& copy : masked)
        tail = Allocate{.buffer = copy.as<Load>()->buffer, .body = tail};
      std::vector<Expr> is_whole;
      for (const Expr& e : of_terms) append(is_whole, for_all(e, {depth.var, depth.extent}));
      body = If{conjunction(is_whole), std::move(body), guarded(of_elements, std::move(tail))};
    }
    return For{new_var("lane"), kWarpLanes, LoopKind::thread_x,
               guarded(of_earlier, std::move(body))};
  }

  /// The loops of `nest` that run along the axes of an access to a fragment.
  Loops loops_along(const Tiling& tiling, const std::vector<Expr>& indices, const StoreNest& nest) {
    Loops loops;
    for (size_t axis = 0; axis < loops.size(); ++axis) {
      const std::optional<size_t> dimension = tiling.dimensions.at(axis);
      if (!dimension) continue;
      const Linear index(simplify(indices[*dimension], facts_));
      for (const For* loop : nest.loops) {
        if (!is_bound(loop->kind) && index.factor_of(loop->var) == 1) loops.at(axis) = loop->var;
      }
    }
    return loops;
  }

  /// The fragments that a store reads, and then the one that it writes.
  std::vector<Load> fragments_in(const Store& store) const {
    std::vector<Load> accesses;
    visit<Load>(store.value, [&](const Load& read) { accesses.push_back(read); });
    accesses.push_back({store.buffer, store.indices});
    return filtered(accesses, [&](const Load& a) { return contains(in_warps_, a.buffer); });
  }

  /// What is computed from a fragment, element by element, is cut as that is. Changes nothing.
  Stmt result_in(const StoreNest& nest) {
    const std::vector<Load> accesses = fragments_in(nest.body.store);
    if (accesses.size() < 2 || tilings_.contains(accesses.back().buffer)) return {};
    const Tiling& tiling = tiling_of(accesses[0].buffer);
    learn(accesses.back().buffer, accesses.back().indices, *tiling.fragment,
          loops_along(tiling, accesses[0].indices, nest));
    return {};
  }

  Stmt store_in(const StoreNest& nest) {
    const Store& store = nest.body.store;
    const std::vector<Load> accesses = fragments_in(store);
    if (accesses.empty()) return {};

    const Tiling& tiling = tiling_of(accesses[0].buffer);
    const Fragment& fragment = *tiling.fragment;
    const Loops loops = loops_along(tiling, accesses[0].indices, nest);
    for (const Load& access : accesses) {
      const Tiling& other = tiling_of(access.buffer);
      const bool is_whole = other.dimensions[0] && other.dimensions[1];
      if (other.fragment != &fragment || (!is_whole && accesses.size() > 1) ||
          (!is_whole && access.buffer != store.buffer) ||
          loops_along(other, access.indices, nest) != loops) {
        misaligned(access.buffer);
      }
    }

    const Elements each(fragment);
    Loops tiles;
    std::vector<Expr> conditions;
    Substitution places;
    for (size_t axis = 0; axis < loops.size(); ++axis) {
      if (loops.at(axis).defined()) {
        tiles.at(axis) = new_var(loops.at(axis)->name + "_tile");
        places.emplace_back(loops.at(axis),
                            tiles.at(axis) * fragment.shape.at(axis) + each.places[axis]);
      } else if (tiling.dimensions.at(axis)) {
        conditions.push_back(lt(each.places[axis], 1));
      }
    }
    const auto to_registers = [&](Buffer& buffer, std::vector<Expr>* indices) {
      if (!contains(in_warps_, buffer)) return;
      *indices = tile_at(buffer, std::move(*indices), loops);
      for (size_t axis = 0; axis < loops.size(); ++axis) {
        const std::optional<size_t> dimension = tiling_of(buffer).dimensions.at(axis);
        if (dimension && tiles.at(axis).defined()) {
          (*indices)[*dimension] = (*indices)[*dimension] + tiles.at(axis);
        }
      }
      indices->push_back(each.number());
      buffer = tiling_of(buffer).registers;
    };
    for (const For* loop : nest.loops) {
      if (contains(loops, loop->var)) conditions.push_back(lt(loop->var, loop->extent));
    }
    append(conditions, nest.body.conditions);
    Stmt body =
        each.around(substitute(guarded(conditions, rewrite_accesses(store, to_registers)), places));
    for (const For* loop : std::views::reverse(nest.loops)) {
      const size_t axis = std::ranges::find(loops, loop->var) - loops.begin();
      if (axis == loops.size()) {
        body = For{loop->var, loop->extent, loop->kind, std::move(body)};
        continue;
      }
      const Expr count = ceil_div(loop->extent, fragment.shape.at(axis));
      body = For{tiles.at(axis), count, as_int(count) ? LoopKind::unrolled : LoopKind::serial,
                 std::move(body)};
    }
    return body;
  }

  Facts facts_;
  std::vector<Buffer> in_warps_;
  std::map<Buffer, Tiling> tilings_;
};

}  // namespace

Func spread_fragments(Func func) {
  Spreader spreader(func);
  return spreader.run(std::move(func));
}

}  // namespace tw::gpu
