#pragma once

#include <optional>
#include <vector>

#include "ir/stmt.h"

namespace tw {

/// If `e`, a part of the value of `user`, is the term of `reduction` with other names for its axes:
/// the user's axis for each of the reduction's. The term must use every axis.
std::optional<std::vector<Expr>> as_term_of(const Block& reduction, const Block& user,
                                            const Expr& e);

/// Whether some part of `user` is that.
bool repeats_term(const Block& reduction, const Block& user);

}  // namespace tw
