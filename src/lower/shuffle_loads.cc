#include <algorithm>
#include <bit>
#include <functional>
#include <optional>

#include "arith/simplify.h"
#include "ir/build.h"
#include "ir/rewrite.h"
#include "lower/passes.h"
#include "lower/vectors.h"
#include "lower/walks.h"
#include "support/lists.h"

namespace tw {
namespace {

/// One lane of a vector of indices, or of conditions on them. Empty for any other.
Expr lane_of_indices(const Expr& e, int lane) {
  if (const auto* steps = e.as<Ramp>()) return steps->base + steps->stride * lane;
  if (const auto* all_lanes = e.as<Broadcast>()) return all_lanes->value;
  if (e.lanes() == 1) return e;
  if (e.dtype() != DType::index && e.dtype() != DType::boolean) return {};
  std::vector<Expr> parts;
  each_child(e, [&](const Expr& child) { parts.push_back(lane_of_indices(child, lane)); });
  if (!all_of(parts, [](const Expr& part) { return part.defined(); })) return {};
  if (const auto* node = e.as<Binary>()) return binary(node->op, parts[0], parts[1]);
  if (const auto* node = e.as<Unary>()) return unary(node->op, parts[0]);
  return e.as<Select>() != nullptr ? select(parts[0], parts[1], parts[2]) : Expr();
}

/// Where the lanes of a load lie, if at constant distances from one another.
struct LanePattern {
  Linear first;                                 ///< The least of them.
  std::vector<std::optional<int64_t>> offsets;  ///< From that one, for the lanes that are on.
  int64_t span = 0;
};

std::optional<LanePattern> pattern_of(const Load& read, Facts& facts) {
  LanePattern pattern;
  Interval range = {Interval::kHighest, Interval::kLowest};
  for (int lane = 0; lane < read.indices[0].lanes(); ++lane) {
    const Expr mask = read.mask.defined() ? lane_of_indices(read.mask, lane) : bool_imm(true);
    const Expr index = lane_of_indices(read.indices[0], lane);
    const auto is_on = mask.defined() ? as_int(simplify(mask, facts)) : std::nullopt;
    if (!index.defined() || !is_on) return std::nullopt;
    pattern.offsets.emplace_back();
    if (*is_on == 0) continue;
    const Linear place(simplify(index, facts));
    if (range.lo > range.hi) pattern.first = place;
    const Linear offset = place - pattern.first;
    if (!offset.is_constant()) return std::nullopt;
    pattern.offsets.back() = offset.constant;
    range = hull(range, Interval::point(offset.constant));
  }
  if (range.lo > range.hi) return std::nullopt;
  pattern.first.constant += range.lo;
  pattern.span = range.hi - range.lo + 1;
  for (auto& offset : pattern.offsets) {
    if (offset) *offset -= range.lo;
  }
  return pattern;
}

Expr as_shuffle(Ref<Load> read, Facts& facts) {
  const Expr& index = read->indices[0];
  if (index.lanes() == 1 || index.as<Ramp>() != nullptr || index.as<Broadcast>() != nullptr)
    return read;
  const auto pattern = pattern_of(*read, facts);
  if (!pattern || pattern->span > kShuffledStride * index.lanes()) return read;
  // The last part is moved back, so that nothing is read outside the lanes' own span.
  const auto width = static_cast<int>(
      std::bit_floor(static_cast<uint64_t>(std::min<int64_t>(pattern->span, index.lanes()))));
  std::vector<int64_t> starts;
  std::vector<int> picks;
  for (const auto& offset : pattern->offsets) {
    const int64_t start = std::min(offset.value_or(0) / width * width, pattern->span - width);
    add_once(starts, start);
    const int64_t part = std::ranges::find(starts, start) - starts.begin();
    picks.push_back(static_cast<int>(part * width + offset.value_or(0) - start));
  }
  const auto part_at = [&](int64_t start) {
    const Expr first = (pattern->first + start).to_expr();
    return width == 1 ? broadcast(load(read->buffer, {first}), 2)
                      : load(read->buffer, {ramp(first, 1, width)});
  };
  Expr value = shuffle_all(mapped(starts, part_at), std::move(picks));
  return read->mask.defined() ? select(read->mask, value, number(value.type(), 0)) : value;
}

}  // namespace

Func shuffle_loads(Func func) {
  Facts facts(func);
  const auto shuffled = [&](Ref<Load> read) { return as_shuffle(std::move(read), facts); };
  func.body = rewrite_in_scope(std::move(func.body), facts, [&](Stmt s) {
    return map_children(std::move(s), std::identity(),
                        [&](Expr e) { return rewrite<Load>(std::move(e), shuffled); });
  });
  return func;
}

}  // namespace tw
