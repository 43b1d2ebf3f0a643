#include <numeric>

#include "analysis/find.h"
#include "arith/linear.h"
#include "ir/build.h"
#include "ir/rewrite.h"
#include "lower/buffers.h"
#include "lower/passes.h"
#include "lower/vectors.h"

namespace tw {
namespace {

constexpr int64_t kMostWays = 8;

/// Where the lanes have no factor in common with the number of values, one permutation of each
/// puts all of its lanes where they go in their vectors, and blends do the rest.
Stmt blended(const Store& first, const std::vector<Expr>& values) {
  const int lanes = first.value.lanes();
  const auto ways = static_cast<int>(values.size());
  Substitution turned;
  for (int way = 0; way < ways; ++way) {
    std::vector<int> picks(lanes);
    for (int lane = 0; lane < lanes; ++lane) picks[(lane * ways + way) % lanes] = lane;
    turned.emplace_back(new_var("turned", first.value.type()),
                        shuffle(values[way], values[way], std::move(picks)));
  }
  std::vector<Stmt> stores;
  for (int start = 0; start < ways * lanes; start += lanes) {
    Store part = first;
    part.indices = {ramp(first.indices[0].as<Ramp>()->base + start, 1, lanes)};
    part.value = turned[0].first;
    for (int way = 1; way < ways; ++way) {
      std::vector<int> picks(lanes);
      for (int lane = 0; lane < lanes; ++lane)
        picks[lane] = lane + ((start + lane) % ways == way ? lanes : 0);
      part.value = shuffle(part.value, turned[way].first, std::move(picks));
    }
    stores.emplace_back(std::move(part));
  }
  return with_lets(turned, seq(std::move(stores)));
}

/// The whole vectors that do what the first few of `stmts` do, and the number of those; or 0.
std::pair<Stmt, size_t> interleaved(std::span<const Stmt> stmts) {
  const auto* first = stmts[0].as<Store>();
  const auto* start = first != nullptr ? first->indices[0].as<Ramp>() : nullptr;
  const int64_t ways = start != nullptr ? as_int(start->stride).value_or(0) : 0;
  if (ways < 2 || ways > std::min(kMostWays, std::ssize(stmts))) return {};
  std::vector<Expr> values;
  for (const Stmt& s : stmts.first(ways)) {
    const auto* store = s.as<Store>();
    const auto* steps = store != nullptr ? store->indices[0].as<Ramp>() : nullptr;
    if (steps == nullptr || store->buffer != first->buffer || store->mask.defined() ||
        store->value.type() != first->value.type() || !is_const(steps->stride, ways) ||
        Linear(steps->base) != Linear(start->base) + std::ssize(values)) {
      return {};
    }
    if (loads_from(store->value, first->buffer)) return {};
    values.push_back(store->value);
  }
  const int lanes = first->value.lanes();
  if (std::gcd<int64_t>(ways, lanes) == 1 && size_of(first->value.dtype()) >= 4)
    return {blended(*first, values), ways};
  std::vector<int> picks;
  for (int lane = 0; lane < lanes; ++lane) {
    for (int way = 0; way < ways; ++way) picks.push_back(way * lanes + lane);
  }
  Store whole = *first;
  whole.value = shuffle_all(std::move(values), std::move(picks));
  whole.indices = {ramp(start->base, 1, whole.value.lanes())};
  return {std::move(whole), ways};
}

}  // namespace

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

Func interleave_stores(Func func) {
  func.body = rewrite<Seq>(std::move(func.body), [](Ref<Seq> node) {
    std::vector<Stmt> stmts = std::move(node).take().stmts;
    for (size_t i = 0; i < stmts.size();) {
      auto [whole, count] = interleaved(std::span(stmts).subspan(i));
      std::fill_n(stmts.begin() + static_cast<ptrdiff_t>(i), count, Stmt());
      if (count > 0) stmts[i] = std::move(whole);
      i += std::max<size_t>(count, 1);
    }
    return seq(std::move(stmts));
  });
  return func;
}

}  // namespace tw
