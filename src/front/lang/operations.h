// What the words of the language stand for in the IR.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ir/expr.h"

namespace tw::lang {

/// Of an infix operator of arithmetic, or of the functions `min`, `max` and `atan2`.
BinaryOp binary_op(std::string_view word);
/// Of a function that takes one float.
std::optional<UnaryOp> float_function(std::string_view word);
/// Whether the function takes its operand at that operand's own width, even in a subscript.
inline bool reads_bits(std::string_view word) { return word == "popcount" || word == "bitcast"; }
/// For `argmax` and `argmin`, the reducer that finds the extreme.
std::optional<Reducer> reducer_of(std::string_view word);
inline bool finds_position(std::string_view word) { return word == "argmax" || word == "argmin"; }
inline bool sorts(std::string_view word) {
  return is_sort(reducer_of(word).value_or(Reducer::none));
}
/// Of a scatter's assignment: `none` for "=".
Reducer combiner_of(std::string_view assignment);

/// Casts included.
std::vector<std::string> function_names();
std::vector<std::string> reducer_names();

}  // namespace tw::lang
