#include <algorithm>
#include <bit>
#include <numeric>

#include "analysis/find.h"
#include "arith/linear.h"
#include "ir/build.h"
#include "ir/rewrite.h"
#include "lower/buffers.h"
#include "lower/passes.h"
#include "lower/vectors.h"
#include "support/lists.h"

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
    add_let(turned, "turned", shuffle(values[way], values[way], std::move(picks)));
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

/// Each lane gets a short store for each run of adjacent values. The last run overlaps the one
/// before, and no value is stored before all are computed.
Stmt stored_in_runs(const Store& first, const std::vector<Expr>& values, int run) {
  const Ramp& steps = *first.indices[0].as<Ramp>();
  Substitution lets;
  const auto named = [&](Expr value) -> Expr { return add_let(lets, "field", std::move(value)); };
  const std::vector<Expr> fields = mapped(values, named);
  std::vector<Stmt> stores;
  for (int64_t next = 0; next < std::ssize(fields); next += run) {
    const int64_t start = std::min(next, std::ssize(fields) - run);
    const std::vector<Expr> rows =
        transpose_squares({fields.begin() + start, fields.begin() + start + run}, 1, named);
    for (int lane = 0; lane < first.value.lanes(); ++lane) {
      std::vector<int> picks(run);
      std::iota(picks.begin(), picks.end(), lane - lane % run);
      const Linear place = Linear(steps.base) + Linear(steps.stride) * lane + start;
      stores.emplace_back(Store{first.buffer,
                                {ramp(place.to_expr(), 1, run)},
                                shuffle(rows[lane % run], rows[lane % run], std::move(picks))});
    }
  }
  return with_lets(lets, seq(std::move(stores)));
}

/// The values of the first few of `stmts` that store adjacent fields of the same records.
std::vector<Expr> adjacent_fields(std::span<const Stmt> stmts, const Store& first, int64_t ways) {
  std::vector<Expr> values;
  for (const Stmt& s : stmts.first(std::min(ways, std::ssize(stmts)))) {
    const auto* store = s.as<Store>();
    const auto* steps = store != nullptr ? store->indices[0].as<Ramp>() : nullptr;
    if (steps == nullptr || store->buffer != first.buffer || store->mask.defined() ||
        store->value.type() != first.value.type() || !is_const(steps->stride, ways) ||
        Linear(steps->base) != Linear(first.indices[0].as<Ramp>()->base) + std::ssize(values) ||
        loads_from(store->value, first.buffer)) {
      break;
    }
    values.push_back(store->value);
  }
  return values;
}

/// The longer stores that do what the first few of `stmts` do, and the number of those; or 0.
std::pair<Stmt, size_t> interleaved(std::span<const Stmt> stmts) {
  const auto* first = stmts[0].as<Store>();
  const auto* start = first != nullptr ? first->indices[0].as<Ramp>() : nullptr;
  const int64_t ways = start != nullptr ? as_int(start->stride).value_or(0) : 0;
  if (ways < 2) return {};
  std::vector<Expr> values = adjacent_fields(stmts, *first, ways);
  const int lanes = first->value.lanes();
  const int run = group_lanes(first->value.type());
  const bool has_runs =
      std::ssize(values) >= run && std::has_single_bit(static_cast<unsigned>(lanes));
  const bool fills_vectors = std::ssize(values) == ways && ways <= kMostWays;
  if (has_runs && (!fills_vectors || (ways > 2 && ways % run == 0 && !first->streaming))) {
    // Values that wait for their stores take registers.
    if (std::ssize(values) >= 2 * run) values.resize(run);
    return {stored_in_runs(*first, values, run), values.size()};
  }
  if (!fills_vectors) return {};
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
