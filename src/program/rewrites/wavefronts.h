// A scan along two axes, taken by diagonals. No element of a diagonal reads another, so a step is a
// row of vectors, even where the scan has no free axis.
//
//   d[i, j] = f(d[i - 1, j], d[i, j - 1]);  y = d[N - 1, M - 1]
//   =>  w[s, i] = f(w[s - 1, i - 1], w[s - 1, i]) if 0 <= s - i < M else 0;
//       y = w[N + M - 2, N - 1]
#pragma once

#include <cstdint>
#include <optional>

#include "program/program.h"

namespace tw::program {

/// It suits a long scan with few rows, which touches no whole table but its own. A table that is
/// stored by rows would have to be gathered, and so would one that it looks things up in.
std::optional<Program> take_wavefronts(const Program& program, int64_t size);

}  // namespace tw::program
