// Products of a few rows with a long argument of short rows, as of a group's queries with the keys
// in a cache, and of its weights with the values. They are bound by memory, which is fast only if
// the argument is read once and in order.
#pragma once

#include <optional>

#include "rules/cpu/tasks.h"

namespace tw {

struct ThinProduct {
  size_t read;    ///< The long argument, among the profile's reads.
  size_t rows;    ///< The axis that it does not have,
  size_t across;  ///< that along its rows,
  size_t down;    ///< and that from one row to the next. One of these two is the sum's.
};

std::optional<ThinProduct> as_thin_product(const Knowledge& knowledge, const Func& func,
                                           const Block& block, const Profile& profile);

/// Whether threads that took whole batches of it would wait for longer than more teams take.
bool shares_unevenly(const Profile& profile, const ThinProduct& product, const Target& target);

/// Where threads have shared the terms, returns true, and the stage is left to add their results.
bool schedule_thin_product(Script& script, const Stage& stage, const ThinProduct& product,
                           const Setting& setting);

}  // namespace tw
