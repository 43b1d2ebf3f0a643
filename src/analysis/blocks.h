// Properties of one stage: a block with a store.
#pragma once

#include <vector>

#include "analysis/iteration.h"
#include "analysis/outline.h"
#include "arith/facts.h"
#include "ir/rewrite.h"

namespace tw {

inline const Buffer& target_of(const Block& block) { return store_of(block).buffer; }
inline bool reduces(const Block& block) { return store_of(block).reducer != Reducer::none; }

/// Every load, in order of evaluation. The pointers last as long as the block.
std::vector<const Load*> loads_of(const Block& block);
std::vector<const Load*> loads_of(const Block& block, const Buffer& buffer);
/// The buffers that it reads, in order of first use.
std::vector<Buffer> sources_of(const Block& block);

/// Whether a load is in bounds on the block's whole domain, whatever conditions are around it.
bool is_always_in_bounds(const Func& func, const Block& block, const Load& read);

std::vector<Axis> axes_of(const Block& block, AxisKind kind);
std::vector<Axis> axes_used_by(const Expr& e, const Block& block);
std::vector<Expr> extents_of(const std::vector<Axis>& axes);
/// Their variables.
std::vector<Expr> indices_of(const std::vector<Axis>& axes);

/// Whether an axis of that kind has no values, so that the store never runs.
bool has_empty_axis(const Block& block, AxisKind kind);
/// Whether `var` occurs in the binding of an axis of that kind.
bool drives(const Var& var, const Block& block, AxisKind kind);
/// The loops that drive a reduction axis, outermost first.
Sites reduction_loops(const Site* stage);
/// The others, inside `outer`: they say which element the stage writes, or repeat its work.
Sites spatial_loops(const Site* outer, const Site* stage);
/// The outermost reduction loop or, if there is none, the stage itself.
const Site* reduction_start(const Site* stage);
/// Whether the loops around a stage are its own, serial, and one for each axis in order.
bool is_plain_nest(const Outline& outline, const Site* stage);

/// Each axis and its binding.
Substitution bindings_of(const Block& block);
/// `e` with `values` in place of the axes.
Expr at_axes(const Expr& e, const std::vector<Axis>& axes, const std::vector<Expr>& values);
std::vector<Expr> spatial_bindings(const Block& block);
/// `e` with 0 for the variable of each loop around `stage` that runs once.
Expr without_unit_loops(Expr e, const Site* stage);

/// When an iteration runs the body: the guard, and each axis being in its domain.
std::vector<Expr> conditions_of(const Block& block);
/// Those of the conditions that say which elements it writes: the ones with no reduction loop.
std::vector<Expr> spatial_conditions_of(const Site* stage);
/// The same, of the guard alone.
std::vector<Expr> spatial_guard_of(const Site* stage);

/// The points of its domain that a stage takes in `loops`.
IterationSpace points_in(const Sites& loops, const Site* stage);
/// The elements that it writes in them.
IterationSpace elements_in(const Sites& loops, const Site* stage);

/// `body` in a loop like `loop`. Passes know a loop by its variable, so the copy has its own.
Stmt in_copy_of(const For& loop, Stmt body);
/// The same for a nest, outermost first.
Stmt in_copies_of(const Sites& loops, Stmt body);

/// A nest that stores the reducer's identity to all that `stage` updates inside `from`, which is
/// one of its loops or the stage itself. It has copies of the loops from there in that do not
/// reduce.
Stmt initialiser_of(const Site* stage, const Site* from, BlockId id, std::string name);

/// What is known inside `loop`, or with null outside all loops.
Facts facts_inside(const Outline& outline, const Site* loop);
/// What is known where a stage's body runs, in terms of its loops.
Facts facts_at_body(const Outline& outline, const Site* stage);

}  // namespace tw
