// The one way in which the tuner compares times, of candidates and of whole models.
#pragma once

#include <cstddef>
#include <optional>
#include <utility>
#include <vector>

#include "support/function_ref.h"
#include "tune/timing.h"

namespace tw {

/// The samples of each of `count` rivals. They take turns, and each round begins with the next of
/// them, so that the machine's drift falls on all alike. A turn that fails gives no sample.
/// `goes_on` is asked before each round, with the number of rounds so far and the latest's seconds.
template <class Sample>
std::vector<std::vector<Sample>> race(size_t count,
                                      FunctionRef<std::optional<Sample>(size_t)> take_turn,
                                      FunctionRef<bool(int, double)> goes_on) {
  std::vector<std::vector<Sample>> samples(count);
  double latest = 0;
  for (int round = 0; goes_on(round, latest); ++round) {
    const double start = now();
    for (size_t turn = 0; turn < count; ++turn) {
      const size_t rival = (turn + round) % count;
      if (auto sample = take_turn(rival)) samples[rival].push_back(*std::move(sample));
    }
    latest = now() - start;
  }
  return samples;
}

}  // namespace tw
