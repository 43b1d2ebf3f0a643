#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "ir/stmt.h"

namespace tw {

/// If `e`, a part of the value of `user`, is the term of `reduction` with other names for its axes:
/// the user's axis for each of the reduction's. The term must use every axis.
std::optional<std::vector<Expr>> as_term_of(const Block& reduction, const Block& user,
                                            const Expr& e);

/// Whether some part of `user` is that.
bool repeats_term(const Block& reduction, const Block& user);

/// The factors of a product or a square of floats.
std::optional<std::pair<Expr, Expr>> factors_of(const Expr& e);

/// Whether `term` is one of those, or a choice that may give one. A sum takes it unrounded.
bool may_be_product(const Expr& term);

}  // namespace tw
