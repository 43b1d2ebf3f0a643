// A fragment is cut into the tiles of its instruction, and a lane holds a few elements of each:
//
//   for i < 32: for j < 8: y[i, j] = f(c[i, j])
//   =>  for t < 2: threadIdx.x lane < 32: for e < 4: y[t * 16 + row(lane, e), column(lane, e)] =
//   f(c[t, 0, e])
//
// A row's values are all in four neighbouring lanes. So a reduction along the rows is one within
// each lane and two shuffles, and leaves its result in all of the row's elements of one tile.

#include "analysis/conditions.h"
#include "analysis/find.h"
#include "arith/simplify.h"
#include "ir/build.h"
#include "ir/rewrite.h"
#include "lower/buffers.h"
#include "lower/gpu/fragments.h"
#include "lower/gpu/passes.h"
#include "support/lists.h"

namespace tw::gpu {
namespace {

class Spreader {
 public:
  explicit Spreader(const Func& func) : facts_(func), tilings_(func) {}

  Func run(Func func) {
    const auto is_fragment = [](const Temp& temp) { return temp.scope == Scope::warp; };
    if (!any_of(func.temps, is_fragment) && intrinsics_in(func.body).empty()) return func;
    // An operand is written before its instruction says how, so all instructions come first.
    func.body = spread_instructions(func, std::move(func.body), tilings_, facts_);
    // What is known to be a matrix says more about its neighbours than a vector does.
    for (const int axes : {2, 1}) {
      least_axes_ = axes;
      for (has_learnt_ = true; std::exchange(has_learnt_, false);)
        walk(func.body, &Spreader::learn_from);
    }
    func.body = walk(std::move(func.body), &Spreader::store_in);
    for (Temp& temp : func.temps) {
      if (is_fragment(temp)) temp = {tilings_.of(temp.buffer).registers, Scope::local};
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

  /// The fragments that a store reads, and then the one that it writes.
  std::vector<Load> fragments_in(const Store& store) const {
    std::vector<Load> accesses;
    visit<Load>(store.value, [&](const Load& read) { accesses.push_back(read); });
    accesses.push_back({store.buffer, store.indices});
    return filtered(accesses, [&](const Load& a) { return tilings_.is_fragment(a.buffer); });
  }

  /// The number of a fragment's axes along which the tensor is known to differ, or else -1.
  int axes_of(const Load& access) const {
    if (!tilings_.knows(access.buffer)) return -1;
    const auto& dimensions = tilings_.of(access.buffer).dimensions;
    return static_cast<int>(
        std::ranges::count_if(dimensions, [](auto d) { return d.has_value(); }));
  }

  /// The access that says most about which lane does what.
  const Load& leader(const std::vector<Load>& accesses) const {
    return *std::ranges::max_element(accesses, {}, [&](const Load& a) { return axes_of(a); });
  }

  /// The loops of `nest` that run along the axes of an access to a fragment.
  FragmentLoops loops_along(const Load& access, const StoreNest& nest) {
    FragmentLoops loops;
    for (size_t axis = 0; axis < loops.size(); ++axis) {
      const std::optional<size_t> dimension = tilings_.of(access.buffer).dimensions.at(axis);
      if (!dimension) continue;
      const Linear index(simplify(access.indices[*dimension], facts_));
      for (const For* loop : nest.loops) {
        if (!is_bound(loop->kind) && index.factor_of(loop->var) == 1) loops.at(axis) = loop->var;
      }
    }
    return loops;
  }

  /// What is computed from a fragment or into one, element by element, is cut as that is. Changes
  /// nothing.
  Stmt learn_from(const StoreNest& nest) {
    const std::vector<Load> accesses = fragments_in(nest.body.store);
    if (accesses.empty() || axes_of(leader(accesses)) < least_axes_) return {};
    const Load& known = leader(accesses);
    for (const Load& access : accesses) {
      if (tilings_.knows(access.buffer)) continue;
      tilings_.learn(access, *tilings_.of(known.buffer).fragment, loops_along(known, nest));
      has_learnt_ = true;
    }
    return {};
  }

  /// The loops along the fragments of a store, on which all its accesses must agree.
  FragmentLoops loops_of(const std::vector<Load>& accesses, const StoreNest& nest) {
    const Store& store = nest.body.store;
    const Fragment& fragment = *tilings_.of(leader(accesses).buffer).fragment;
    FragmentLoops loops = loops_along(leader(accesses), nest);
    if (store.reducer != Reducer::none) {
      // Its one loop of terms is its innermost.
      const Var& terms = nest.loops.back()->var;
      if (!tilings_.is_fragment(store.buffer) || tilings_.of(store.buffer).dimensions[1] ||
          fragment.run != 2 || fragment.shape[1] != 8 || any_uses(store.indices, terms) ||
          fragment.run_axis != 1 || (loops[1].defined() && loops[1] != terms))
        fail("'{}' can reduce a fragment only along its rows, and into the scope 'warp'",
             store.buffer->name);
      loops[1] = terms;
    }
    for (const Load& access : accesses) {
      const Tiling& tiling = tilings_.of(access.buffer);
      const FragmentLoops own = loops_along(access, nest);
      for (size_t axis = 0; axis < loops.size(); ++axis) {
        if (tiling.fragment->name != fragment.name ||
            (tiling.dimensions.at(axis) && own.at(axis) != loops.at(axis)))
          Tilings::misaligned(access.buffer);
      }
    }
    return loops;
  }

  Stmt store_in(const StoreNest& nest) {
    const Store& store = nest.body.store;
    const std::vector<Load> accesses = fragments_in(store);
    if (accesses.empty()) return {};
    const FragmentLoops loops = loops_of(accesses, nest);
    const Tiling& tiling = tilings_.of(leader(accesses).buffer);
    const Fragment& fragment = *tiling.fragment;

    const Elements each(fragment);
    std::array<Iterator, 2> tiles = {{{new_var("row_tile"), 1}, {new_var("column_tile"), 1}}};
    std::vector<Expr> conditions;
    Substitution places;
    for (size_t axis = 0; axis < loops.size(); ++axis) {
      const auto own = std::ranges::find(nest.loops, loops.at(axis), &For::var);
      if (own == nest.loops.end()) {
        // Of the lanes that hold one value, the first stores it.
        if (tiling.dimensions.at(axis) || !tilings_.is_fragment(store.buffer))
          conditions.push_back(lt(each.places[axis], 1));
        continue;
      }
      const bool is_operand = axis == 1 && tilings_.is_fragment(store.buffer);
      const int64_t width = is_operand ? tilings_.of(store.buffer).width : 1;
      const int64_t size = fragment.shape.at(axis);
      tiles.at(axis).extent = ceil_div((*own)->extent, size * width) * width;
      places.emplace_back(loops.at(axis), tiles.at(axis).var * size + each.places[axis]);
      conditions.push_back(lt(loops.at(axis), (*own)->extent));
    }
    append(conditions, nest.body.conditions);
    const auto in_registers = [&](const Load& access, const Expr& element) {
      return tilings_.in_registers(access, loops, element, facts_, {tiles[0].var, tiles[1].var});
    };
    const auto to_registers = [&](Buffer& buffer, std::vector<Expr>* indices) {
      if (!tilings_.is_fragment(buffer)) return;
      Load moved = in_registers({buffer, std::move(*indices)}, each.number());
      buffer = moved.buffer;
      *indices = std::move(moved.indices);
    };
    const auto in_tiles = [&](size_t axis, Stmt body) -> Stmt {
      const auto& [var, count] = tiles.at(axis);
      return For{var, count, as_int(count) ? LoopKind::unrolled : LoopKind::serial,
                 std::move(body)};
    };
    Stmt body =
        in_tiles(1, each.around(substitute(
                        guarded(conditions, rewrite_accesses(store, to_registers)), places)));
    if (store.reducer != Reducer::none) {
      body = across_row(each, store.reducer, std::move(body), [&](const Expr& element) {
        return in_registers({store.buffer, store.indices}, element);
      });
      // Where one of these fails, the result may not exist.
      const auto of_all_lanes = [&](const Expr& c) {
        return !uses_any(c, loops) && !holds_data(c);
      };
      body = guarded(filtered(nest.body.conditions, of_all_lanes), std::move(body));
    }
    const auto is_other = [&](const For* loop) { return !contains(loops, loop->var); };
    return in_loops_like(filtered(nest.loops, is_other), in_tiles(0, std::move(body)));
  }

  /// Starts the results that `partial` reduces onto, and then combines those of each row.
  static Stmt across_row(const Elements& each, Reducer reducer, Stmt partial,
                         FunctionRef<Load(const Expr&)> result) {
    const Load own = result(each.number());
    const Load first = result(each.group * 2);
    const Load second = result(each.group * 2 + 1);

    const auto combine = [&](const Expr& other) -> Stmt {
      return Store{first.buffer, first.indices,
                   binary(operator_of(reducer), element_of(first), other)};
    };
    return seq(
        {each.around(Store{own.buffer, own.indices, identity_of(reducer, own.buffer->dtype)}),
         std::move(partial),
         each.around_groups(
             seq({combine(element_of(second)), combine(warp_shuffle(element_of(first), 1)),
                  combine(warp_shuffle(element_of(first), 2)),
                  Store{second.buffer, second.indices, element_of(first)}}))});
  }

  Facts facts_;
  Tilings tilings_;
  int least_axes_ = 0;
  bool has_learnt_ = false;
};

}  // namespace

Func spread_fragments(Func func) {
  Spreader spreader(func);
  return spreader.run(std::move(func));
}

}  // namespace tw::gpu
