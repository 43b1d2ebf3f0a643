// Where in the rows of a buffer the lanes of a gather lie.
#pragma once

#include <cstdint>

#include "ir/expr.h"

namespace tw::cpu {

/// The buffer is a whole number of rows of `length`, and each lane is at `place` in one of them.
struct RowPlace {
  int64_t length = 1;
  int64_t place = 0;
};

/// With the longest rows that the constants of its index and its buffer's extent show.
///
///   x[3 * k[0:8] + 2], of 3 * n elements    =>    place 2 of 3
RowPlace row_place_of(const Load& read);

}  // namespace tw::cpu
