// Conditions on sizes alone. Their variables are independent and bounded, so far more can be
// decided about them than about indices: products, quotients and remainders need not be opaque.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "ir/func.h"

namespace tw {

/// An extent that is at least 0 exactly where a comparison of two extents holds.
Expr margin_of(const Expr& comparison);

/// Whether `margin` is at least 0 at all values of the sizes, or at none. Nothing if it is neither,
/// or if that cannot be shown with a bounded amount of work.
std::optional<bool> holds_throughout(const Expr& margin, std::span<const Size> sizes);

/// What the sizes of a call must meet, besides their ranges.
struct Requirement {
  std::string text;  ///< "Add 'masked' needs total == past + new"
  Expr margin;
};

/// An expression of named sizes. A name such as "past + 1" is put in quotes.
std::string spelled(const Expr& e);

}  // namespace tw
