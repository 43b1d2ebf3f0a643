// Reading and making the formulas of a program.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "analysis/find.h"
#include "program/program.h"
#include "support/function_ref.h"

namespace tw::program {

/// The type in which the elements of `type` are computed.
constexpr DType arithmetic_type(DType type) { return is_narrow_float(type) ? DType::f32 : type; }
constexpr bool is_byte(DType type) { return type == DType::i8 || type == DType::u8; }
/// The values of an integer type that an `i64` can hold.
Interval values_of(DType type);
/// `value` as `type`. A constant stays a constant wherever that rounds it just once.
Expr converted(DType type, Expr value);
/// The value that a tensor of `type` gives back, once `value` is stored in it.
Expr as_stored(DType type, Expr value);
/// An `index` or an `i64`, as an `i64`.
Expr widened(Expr value);
/// Both stop at the child that settles the answer.
bool any_child(const Expr& e, FunctionRef<bool(const Expr&)> test);
bool all_children(const Expr& e, FunctionRef<bool(const Expr&)> test);

bool is_zero(const Expr& e);

/// Whether evaluating it can neither fail nor read anything.
bool is_pure(const Expr& e);
/// `a and b` if `runs_if` is true, else `a or b`.
Expr logical(Expr a, bool runs_if, Expr b);
struct Logical {
  Expr a;
  bool runs_if;  ///< The value of `a` under which `b` is evaluated.
  Expr b;
};
std::optional<Logical> as_logical(const Expr& e);

/// With no ranges it is the term.
Expr reduced_over(Reducer reducer, IndexRanges ranges, Expr term);
inline bool gives_position(const Reduce& node) {
  return node.finds_position || is_sort(node.reducer);
}
/// "sum", "argmax".
std::string word_for(const Reduce& reduction);
/// Whether both have reductions, and those of `a` were written after those of `b`.
bool stands_later(const Expr& a, const Expr& b);

/// An element of a tensor, in its arithmetic type.
Expr element(const Buffer& tensor, Dims subscripts);
/// The load, if `e` is just that.
const Load* as_element(const Expr& e);
/// Those in subscripts come before the reads that they are subscripts of. They point into `e`.
std::vector<const Load*> reads_of(const Expr& e);
/// Lets `change` replace each element, the inner ones first.
Expr rewrite_reads(Expr e, FunctionRef<std::optional<Expr>(const Load&)> change);
/// The same for each subscript, which `change` gets with the extent of its dimension.
Expr with_subscripts(Expr e, FunctionRef<Expr(const Expr&, const Expr&)> change);

Dims indices_of(const IndexRanges& ranges);
Dims ends_of(const IndexRanges& ranges);
bool has_data_bounds(const IndexRange& range);
bool moves_with(const IndexRange& range, const Var& index);
/// New indices "i0", "i1", ...
IndexRanges new_axes(const Dims& shape);
/// The position of the range whose index `e` is.
std::optional<size_t> axis_of(const IndexRanges& ranges, const Expr& e);
/// The positions of those whose indices `e` uses, in order.
std::vector<size_t> axes_in(const IndexRanges& ranges, const Expr& e);
bool reads_in_place(const Define& reader, const Load& read);
/// `e` with `values` in the places of the ranges' indices, and with new indices for its reductions.
/// A value may be an `i64`.
Expr at_indices(Expr e, const IndexRanges& ranges, const Dims& values);
inline Expr value_at(const Define& define, const Dims& subscripts) {
  return at_indices(define.value, define.axes, subscripts);
}
/// The same for all that differ only in which variables their reductions bind.
Expr canonical(Expr e);

/// The op that gives each element of `tensor` the value for its indices.
Op defining(Buffer tensor, std::string label, FunctionRef<Expr(const Dims&)> value);
/// Adds a tensor that holds `value` for just those of the axes that it uses, and returns the read.
Expr materialized(Program& program, std::string label, const IndexRanges& axes, const Expr& value);

}  // namespace tw::program
