// Making nodes. Each function checks its operands' types and derives the result's; none
// simplifies, beyond what its comment says.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "ir/stmt.h"

namespace tw {

/// Wraps `value` to an integer or boolean type.
Expr int_imm(DType type, int64_t value);
/// Rounds `value` to a float type.
Expr float_imm(DType type, double value);
Expr bool_imm(bool value);
/// A small whole number in any type, in every lane.
Expr number(Type type, int64_t value);
Var new_var(std::string name, Type type = DType::index);

Expr unary(UnaryOp op, Expr a);
Expr binary(BinaryOp op, Expr a, Expr b);
Expr mul_add(Expr a, Expr b, Expr c);
/// Returns `value` itself if it has that type.
Expr cast(DType type, Expr value);
Expr select(Expr condition, Expr if_true, Expr if_false);
/// `formulas[index]`. Once the index is unrolled, only one remains.
Expr one_of(const Expr& index, const std::vector<Expr>& formulas);
Expr load(Buffer buffer, std::vector<Expr> indices, Expr mask = {});
Expr checked_index(Expr value, Expr extent, std::string place, Expr mask = {});
Expr ramp(Expr base, Expr stride, int lanes);
/// Returns `value` itself if it has that many lanes.
Expr broadcast(Expr value, int lanes);
Expr shuffle(Expr a, Expr b, std::vector<int> picks);
Expr reduce_lanes(Reducer reducer, Expr value);
Expr instruction(const Intrinsic& intrinsic, std::vector<Expr> arguments);
Expr context(ContextKind kind, std::vector<Expr> arguments = {});
Expr thread_index(ThreadAxis axis, Expr extent);
Expr warp_shuffle(Expr value, int lane_mask);
Expr reduce(Reduce reduction);
Expr fit(DType type, Expr value);

// On `index` operands these fold constants, and drop an added 0 or a factor of 1.
Expr operator+(Expr a, Expr b);
Expr operator-(Expr a, Expr b);
Expr operator*(Expr a, Expr b);
Expr floor_div(Expr a, Expr b);
Expr floor_mod(Expr a, Expr b);
Expr ceil_div(Expr a, const Expr& b);
Expr min(Expr a, Expr b);
Expr max(Expr a, Expr b);

Expr lt(Expr a, Expr b);
Expr le(Expr a, Expr b);
Expr eq(Expr a, Expr b);
Expr negation(Expr a);
/// The conjunction of `conditions`, all of which are evaluated; true if there are none.
Expr conjunction(std::span<const Expr> conditions);
/// The conditions that `condition` is the conjunction of.
std::vector<Expr> conjuncts(const Expr& condition);

/// The product of `index` expressions.
Expr product(std::span<const Expr> factors);

/// The value that `reducer` leaves any other unchanged with.
Expr identity_of(Reducer reducer, DType type);
BinaryOp operator_of(Reducer reducer);

/// One after another. Drops empty statements and splices nested sequences; a single statement is
/// returned as it is.
Stmt seq(std::vector<Stmt> stmts);
/// The statements of a `Seq`, or else `stmt` alone, or none if it is empty.
std::vector<Stmt> statements(const Stmt& stmt);
/// `body`, run only if all the conditions hold.
Stmt guarded(std::span<const Expr> conditions, Stmt body);

BlockId new_block_id();

/// A block in its plain nest: one new serial loop for each axis, in order, and bound to it.
/// The bindings that `axes` comes with are ignored. `value` is stored at the spatial axes.
Stmt plain_nest(std::string name, std::vector<Axis> axes, Buffer buffer, Expr value,
                Reducer reducer = Reducer::none);

}  // namespace tw
