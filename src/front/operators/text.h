// The text of formulas, put together from values, extents and numbers.
#pragma once

#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "program/formulas.h"
#include "program/sizes/element.h"
#include "support/function_ref.h"
#include "support/lists.h"

namespace tw::ops {

using namespace program;
using program::Program;  // Not the public class.

using Buffers = std::vector<Buffer>;
/// Positions in a shape.
using Axes = std::vector<size_t>;

/// A tensor that is broadcast against a shape.
struct Aligned {
  Buffer value;
  /// Where its first axis lies. By default its last axis is the shape's last.
  std::optional<size_t> first;
};

/// What stands for a `{}` of a pattern. Only text that is given as such may need parentheses.
struct Piece {
  Piece(std::string text);
  Piece(std::string_view text);
  Piece(const char* text);
  Piece(DType type);  ///< Its name, which is also its cast.
  Piece(double number);
  template <class Int>
    requires std::is_integral_v<Int>
  Piece(Int number) : Piece(Expr(number)) {}
  Piece(Expr index);
  Piece(Dims shape);  ///< For messages only.
  Piece(const Buffer& value);
  Piece(Aligned tensor);
  Piece(const Element& element);  ///< Of a float, only a number.
  Piece(const Piece&);
  Piece& operator=(const Piece&);
  ~Piece();

  std::string text;
  Expr index;
  std::optional<Dims> shape;
  std::optional<Aligned> tensor;
};

using Pieces = std::vector<Piece>;

/// The name that formulas read it by.
std::string name_in_formulas(const Buffer& tensor);

/// With a tensor as its name.
std::string in_formula(const Piece& piece);

/// As `fmt::format`: each `{}` is the next piece, or else `{2}` is the third.
std::string fill(std::string_view pattern, std::span<const Piece> pieces,
                 FunctionRef<std::string(const Piece&)> spell = &in_formula);

template <class... Args>
std::string text(std::string_view pattern, const Args&... args) {
  return fill(pattern, std::initializer_list<Piece>{args...});
}

/// The index of the defined tensor along `axis`: `i0`, `i1`, ...
Expr index(size_t axis);
/// Those of the axes from `first` up to `end`.
Pieces indices(size_t first, size_t end);
inline Pieces indices(size_t rank) { return indices(0, rank); }
Axes axes_between(size_t first, size_t end);

/// A shape or subscripts with another item at `axis`.
template <class T>
std::vector<T> with(std::vector<T> list, size_t axis, const std::type_identity_t<T>& item) {
  list.at(axis) = item;
  return list;
}

template <class T>
std::vector<T> operator+(std::vector<T> a, const std::vector<T>& b) {
  append(a, b);
  return a;
}

/// "t3[i0, k0]". `tensor` is a value, or "self".
std::string read(const Piece& tensor, const Pieces& subscripts);
/// With the defined tensor's own indices, but `subscript` at `axis`.
std::string read_along(const Buffer& tensor, size_t axis, const Piece& subscript);
/// `value if all the conditions hold else otherwise`, or just `value` if there are none.
std::string guarded(const std::string& value, const std::vector<std::string>& conditions,
                    const Piece& otherwise);
std::string zero(DType type);
/// The least value of a type, or `-inf`.
std::string lowest(DType type);
/// The indices of a reduction or a scatter: `k0`, `k1`, ...
class Ranges {
 public:
  /// A new index that runs up to `extent`.
  Expr add(const Expr& extent);
  /// One for each axis of `shape`.
  Pieces add_all(const Dims& shape);
  /// A new index, or just 0 for an extent of 1.
  Expr add_unless_single(const Expr& extent);
  /// `reducer(term for ...)`, or `term` if there are no indices.
  std::string reduce(std::string_view reducer, const std::string& term) const;
  bool empty() const { return ranges_.empty(); }
  /// "for k0 < 3, k1 < 4"
  std::string clause() const;

 private:
  std::vector<std::string> ranges_;
};

}  // namespace tw::ops
