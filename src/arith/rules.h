// The rules for `//`, `%`, `min` and `max`, which the linear normal form leaves as atoms.
#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "arith/facts.h"

namespace tw {

/// Rewrites `a op b`, whose operands are already simple, or returns nothing.
struct Rule {
  BinaryOp op;
  std::string_view statement;  ///< `c`, `d` and `k` are constants, and `c` and `d` positive.
  std::optional<Linear> (*apply)(const Linear& a, const Linear& b, const Facts& facts);
};

/// In the order that they are tried.
std::span<const Rule> rules();

/// `a op b` by the first rule that fits, or else as an atom.
Linear apply_rules(BinaryOp op, const Linear& a, const Linear& b, const Facts& facts);

/// Replaces `x // c * c + x % c` by `x` wherever it stands in `form`.
Linear recombine(Linear form, const Facts& facts);

}  // namespace tw
