#include "lower/vectors.h"

#include <algorithm>
#include <numeric>

#include "ir/build.h"

namespace tw {

Expr shuffle_all(std::vector<Expr> parts, std::vector<int> picks) {
  while (parts.size() > 2) {
    std::vector<int> both(2 * static_cast<size_t>(parts[0].lanes()));
    std::iota(both.begin(), both.end(), 0);
    std::vector<Expr> pairs;
    for (size_t i = 0; i < parts.size(); i += 2)
      pairs.push_back(shuffle(parts[i], parts[std::min(i + 1, parts.size() - 1)], both));
    parts = std::move(pairs);
  }
  return shuffle(parts.front(), parts.back(), std::move(picks));
}

int group_lanes(Type type) {
  constexpr int kGroupBytes = 16;
  return std::min<int>(type.lanes, kGroupBytes / size_of(type.scalar));
}

// Each round interleaves pairs of rows.
std::vector<Expr> transpose_squares(std::vector<Expr> rows, int unit,
                                    FunctionRef<Expr(Expr)> keep) {
  const auto count = static_cast<int>(rows.size());
  const int lanes = rows[0].lanes();
  for (int round = 1; round < count; round *= 2) {
    const std::vector<Expr> old = rows;
    for (int i = 0; i < count; ++i) {
      std::vector<int> picks;
      for (int lane = 0; lane < lanes; ++lane) {
        const int position = lane / unit % count;
        const int source = i % 2 * (count / 2) + position / 2;
        picks.push_back(position % 2 * lanes + lane + (source - position) * unit);
      }
      rows[i] = keep(shuffle(old[i / 2], old[i / 2 + count / 2], std::move(picks)));
    }
  }
  return rows;
}

}  // namespace tw
