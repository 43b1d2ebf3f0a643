#include "front/lang/operations.h"

namespace tw::lang {
namespace {

/// The enumerator in [first, last] that is spelled `word`.
template <class Enum>
std::optional<Enum> find_named(std::string_view word, Enum first, Enum last) {
  for (int i = static_cast<int>(first); i <= static_cast<int>(last); ++i) {
    if (name_of(static_cast<Enum>(i)) == word) return static_cast<Enum>(i);
  }
  return std::nullopt;
}

template <class Enum>
void add_names(std::vector<std::string>& names, Enum first, Enum last) {
  for (int i = static_cast<int>(first); i <= static_cast<int>(last); ++i) {
    names.emplace_back(name_of(static_cast<Enum>(i)));
  }
}

}  // namespace

BinaryOp binary_op(std::string_view word) {
  if (const auto op = find_named(word, BinaryOp::add, BinaryOp::ne)) return *op;
  internal_error("'{}' is not a binary operator", word);
}

std::optional<UnaryOp> float_function(std::string_view word) {
  return find_named(word, UnaryOp::sqrt, UnaryOp::round);
}

std::optional<Reducer> reducer_of(std::string_view word) {
  if (finds_position(word)) return find_named(word.substr(3), Reducer::max, Reducer::min);
  return find_named(word, Reducer::sum, Reducer::descending);
}

Reducer combiner_of(std::string_view assignment) {
  if (assignment == "+=") return Reducer::sum;
  if (assignment == "*=") return Reducer::prod;
  return reducer_of(assignment.substr(0, assignment.size() - 1)).value_or(Reducer::none);
}

std::vector<std::string> function_names() {
  std::vector<std::string> names = {"abs",  "min",   "max",      "clamp",
                                    "relu", "atan2", "popcount", "bitcast"};
  add_names(names, UnaryOp::sqrt, UnaryOp::round);
  add_names(names, DType::boolean, DType::f64);
  return names;
}

std::vector<std::string> reducer_names() {
  return {"sum", "prod", "max", "min", "argmax", "argmin", "argsort", "argsort_descending"};
}

}  // namespace tw::lang
