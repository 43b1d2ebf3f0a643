// What rewrites share: making a program from another, and asking about the old one.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ir/rewrite.h"
#include "program/dataflow.h"

namespace tw::program {

/// Hands each definition and scatter in turn to `change`, which may add ops to `made` and then give
/// one to take its place, for the same tensor. Nothing if it gave none. No op may come between
/// joint definitions, so it does not get those.
std::optional<Program> change_ops(
    const Program& program, FunctionRef<std::optional<Op>(Program& made, const Op& op)> change);

/// `wanted`, with a number if a tensor has that name.
std::string unused_name(const Program& program, const std::string& wanted);

/// Adds a tensor that holds `value` at each point of `axes`, and has indices of its own for them.
/// Its name is `name`, with a number if that is taken. One with a dot and then a word, such as
/// "y.part", meets none of the user's. The axes start at 0.
Buffer add_definition(Program& program, const std::string& name, const IndexRanges& axes,
                      const Expr& value);
/// The same, giving the read of it at the indices of `axes`.
Expr stored_over(Program& program, const std::string& name, const IndexRanges& axes,
                 const Expr& value);
/// As `add_definition`, for a scan: `value` is given the new tensor, so that it can read it.
Buffer add_scan(Program& program, const std::string& name, DType dtype, const IndexRanges& axes,
                FunctionRef<Expr(const Buffer&)> value);

/// An expression of the sizes, at the values that a schedule should suit best. At least 1.
int64_t typical_extent(const Program& program, const Expr& extent);
/// The product of that for the ends of ranges that start at 0.
double typical_points(const Program& program, const IndexRanges& ranges);

/// The values of the sizes that are compiled in.
Substitution known_sizes(const Program& program);

/// The same program without the definitions that no output depends on.
Program without_unused(const Program& program);

/// An integer of data as a subscript that a rewrite knows to be in range. No call fails for it.
Expr trusted(const Expr& subscript);

/// The factors of a product, however it is bracketed; or `e` alone.
std::vector<Expr> factors_of_product(const Expr& e);
/// From left to right. There is at least one.
Expr product_of_factors(const std::vector<Expr>& factors);

bool is_size(const Program& program, const Var& var);
/// Whether the range runs from 0 to an expression of the sizes.
bool is_fixed(const Program& program, const IndexRange& range);
bool are_fixed(const Program& program, const IndexRanges& ranges);
/// Whether a subscript or a bound in `e` comes from a tensor, so that evaluating it may fail.
bool looks_up(const Expr& e);
/// Whether the index stands in `e` only as a whole subscript of a dimension of its own extent.
bool only_subscripts(const Expr& e, const IndexRange& range);

}  // namespace tw::program
