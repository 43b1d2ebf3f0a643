// The conditions under which a stage takes a term, or reads an element.
//
// Ragged bounds, masks and the subscripts of a scatter are all conditions in a stage's value. A
// primitive need not know them to keep them, and lowering turns them into the bounds of loops.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "arith/facts.h"
#include "ir/func.h"
#include "support/function_ref.h"

namespace tw {

/// A ragged axis of this extent or more cannot be run through to its end, so a schedule must let
/// its loop stop at its bound.
constexpr int64_t kEndlessExtent = INT32_MAX;

/// A schedule can take apart the phases of a condition whose period is at most this.
constexpr int64_t kLongestPeriod = 8;

inline bool is_endless(const Axis& axis) { return as_int(axis.extent) >= kEndlessExtent; }

/// Whether the value of `e` comes from a tensor, or its evaluation can fail.
bool holds_data(const Expr& e);

/// The index 0, unless `condition` holds. The call then fails with the message `place`.
Expr fail_if(Expr condition, std::string place);
/// Whether `fail_if` would give it, so that it guards no subscript.
bool is_assertion(const CheckedIndex& check);

/// Calls `f` with each load, and the conditions that hold wherever it is evaluated.
void each_read(const Expr& e, FunctionRef<void(const Load&, const std::vector<Expr>&)> f);

/// `<`, `<=` or `==` of indices that holds exactly where a comparison of integers does, or empty.
/// An integer of data becomes an atom.
///
///   not i32(j) >= n[b]    =>    j < index(n[b])
Expr as_index_comparison(const Expr& condition, const Facts& facts);

/// Those that follow from `condition`.
std::vector<Expr> index_comparisons(const Expr& condition, const Facts& facts);

/// For such a comparison, the form that is at least 0, or for `==` is 0, exactly where it holds.
Linear difference_of(const Expr& comparison);

/// What is known of a block's axes from its domain. With `user`, only of those that it uses.
Facts facts_on_axes(const Func& func, const Block& block, const Expr& user = {});

/// Whether `e` reads inside its tensors wherever the axes that it uses are in their domain.
bool is_safe_anywhere(const Func& func, const Block& block, const Expr& e);

/// Whether storing `value` with `store` leaves the element as it is.
bool is_neutral(const Func& func, const Store& store, const Expr& value);

/// Whether a block only copies an `inout` parameter's old value onto itself.
bool is_idle(const Func& func, const Block& block);

/// A condition that confines an axis, given other axes, and outside which a stage does nothing.
struct Limit {
  enum class Kind : uint8_t { lower, upper, exact };
  Kind kind;
  size_t axis;
  std::vector<size_t> sources;  ///< The axes that it, or a condition before it, depends on.
  /// Whether data says where the range starts: it is a lower bound, or an end less a start.
  bool has_start;
};

/// Those that are exact, as the subscripts of a scatter are, and those that depend on data.
std::vector<Limit> limits_of(const Func& func, const Block& block);

}  // namespace tw
