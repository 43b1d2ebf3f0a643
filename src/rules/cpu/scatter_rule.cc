#include <algorithm>
#include <bit>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "analysis/blocks.h"
#include "rules/axis_loops.h"
#include "rules/cpu/rules.h"
#include "support/integers.h"
#include "support/lists.h"

namespace tw {
namespace {

// To read a subscript and check it.
constexpr double kAddressCycles = 1;
// For an owner to find, mostly by a wrong guess of the branch, that a term is another's.
constexpr double kPassingCycles = 8;
// A thread's part of a row should be several cache lines.
constexpr int64_t kNarrowestPart = 64;

// Producers compute what about this many points need at a time.
constexpr int64_t kChunkPoints = 2048;

using Names = std::vector<std::string>;

enum Sharing : uint8_t { serial, by_rows, by_columns, by_owners, by_parts };

class ScatterRule {
 public:
  ScatterRule(Script& script, const Knowledge& knowledge, BlockRef block, Names producers)
      : s_(script),
        knowledge_(knowledge),
        producers_(std::move(producers)),
        axes_(script, block),
        stage_(axes_.stage),
        p_(stage_.profile),
        loops_(stage_.loops),
        threads_(script.target().threads) {
    if (p_.rank > 0 && contains(axes_.free, p_.rank - 1) && p_.extents[p_.rank - 1] > 1)
      columns_ = p_.rank - 1;
    rows_ = filtered(axes_.free, [&](size_t axis) { return axis != columns_; });
    // The lanes of a vector must agree on the element that a subscript picks.
    if (columns_ && !contains(axes_.sources, *columns_)) {
      // A wide subscript is one scalar for all of them.
      int64_t lanes = s_.target().lanes(p_.write.buffer->dtype);
      for (const Operand& read : p_.reads) {
        if (read.uses(*columns_))
          lanes = std::min<int64_t>(lanes, s_.target().lanes(read.buffer->dtype));
      }
      lanes_ =
          std::min<int64_t>(lanes, std::bit_ceil(static_cast<uint64_t>(p_.extents[*columns_])));
    }
  }

  /// Returns the producers that it has taken in.
  Names apply() {
    const auto sharing = static_cast<Sharing>(decide_sharing());
    if (sharing == by_parts) return privatise();
    // With threads, each stage does better in a pass of its own than with the terms of one thread.
    const std::optional<LoopRef> chunks =
        sharing == by_rows || threads_ == 1 ? cut_into_chunks() : std::nullopt;
    Loops tasks;
    if (sharing != serial) tasks = axes_.of(rows_);
    if (sharing == by_columns)
      tasks.push_back(
          cut(*columns_, round_up(ceil_div(p_.extents[*columns_], threads_), kNarrowestPart)));
    if (sharing == by_owners) {
      const int64_t owners =
          s_.decide(stage_.label("owners"), threads_, {2 * threads_, 4 * threads_}).value;
      tasks.push_back(cut(axes_.addressed[0], ceil_div(p_.extents[axes_.addressed[0]], owners)));
    }

    Loops order = tasks;
    for (const size_t axis : axes_.order) {
      const bool is_placed = (sharing != serial && contains(rows_, axis)) ||
                             contains(axes_.addressed, axis) || (axis == columns_ && lanes_ > 1);
      if (chunks && axis == axes_.terms[0]) order.push_back(*chunks);
      if (!is_placed) order.push_back(loops_[axis]);
    }
    std::optional<LoopRef> unrolled;
    if (lanes_ == 1 && has_long_last_term(order)) {
      const Loops steps = s_.split(order.back(), {s_.decide(stage_.label("unroll"), 4, {1, 2, 8})});
      order.back() = steps[0];
      order.push_back(unrolled.emplace(steps[1]));
    }
    for (const size_t axis : axes_.addressed) order.push_back(loops_[axis]);
    if (lanes_ > 1) {
      const int64_t most = ceil_div(p_.extents[*columns_], lanes_);
      const Loops vectors = s_.split(loops_[*columns_], {std::min<int64_t>(most, 4), lanes_});
      append(order, vectors);
      unrolled = vectors[1];
      s_.vectorize(vectors[2]);
    }
    s_.reorder(order);
    if (unrolled) s_.unroll(*unrolled);
    if (!tasks.empty()) s_.parallel(tasks);
    return chunks ? take_producers(*chunks) : Names();
  }

 private:
  std::optional<LoopRef> cut_into_chunks() {
    // Its long sum then clears scratch memory for the whole target.
    if (producers_.empty() || axes_.terms.empty() || axes_.work < p_.elements() || lanes_ > 1)
      return std::nullopt;
    const size_t axis = axes_.terms[0];
    const double inner = p_.points(axes_.terms) / real(p_.extents[axis]);
    const auto size =
        round_up(std::max<int64_t>(static_cast<int64_t>(kChunkPoints / inner), 1), p_.lanes);
    if (p_.extents[axis] < 4 * size || p_.extents[axis] >= kEndlessExtent) return std::nullopt;
    return cut(axis, size);
  }

  Names take_producers(LoopRef chunks) {
    const Names taken = filtered(producers_, [&](const std::string& name) {
      return !s_.refusal_of([&] { s_.compute_at(s_.block(name), chunks); });
    });
    for (const std::string& name : taken)
      schedule_stage(s_, knowledge_, Stage(s_, s_.block(name)), {chunks});
    return taken;
  }

  bool has_long_last_term(const Loops& order) const {
    if (axes_.terms.empty() || s_.get(order.back()) != s_.get(loops_[axes_.terms.back()]))
      return false;
    const size_t axis = axes_.terms.back();
    const auto limits = limits_of(s_.func(), *s_.get(stage_.block));
    return p_.extents[axis] >= 64 &&
           !any_of(limits, [&](const Limit& limit) { return limit.axis == axis; });
  }

  /// Leaves the axis a loop of `size`, and gives the loop around that.
  LoopRef cut(size_t axis, int64_t size) {
    const Loops parts = s_.split(loops_[axis], {size});
    loops_[axis] = parts[1];
    return parts[0];
  }

  double addresses() const {
    return lanes_ > 1 ? axes_.work / real(p_.extents[*columns_]) : axes_.work;
  }
  double cycles() const {
    return axes_.work / real(lanes_) * (p_.operations / 2 + real(std::ssize(p_.reads)) / 2 + 1) +
           addresses() * kAddressCycles;
  }

  int64_t decide_sharing() {
    if (threads_ == 1 || cycles() < kTeamCycles) return serial;
    const double rows = p_.points(rows_);
    std::vector<Option> options = {{serial, cycles()}};
    if (rows > 1) options.push_back({by_rows, shared_cycles(cycles(), rows, threads_)});
    if (rows >= 4 * threads_) return s_.decide(stage_.label("sharing"), std::move(options)).value;
    if (columns_ && p_.extents[*columns_] >= 2 * kNarrowestPart) {
      const double tasks =
          real(std::min<int64_t>(threads_, p_.extents[*columns_] / kNarrowestPart));
      // Parts of rows stream less well than whole ones.
      options.push_back({by_columns, shared_cycles(1.2 * cycles(), rows * tasks, threads_)});
    }
    if (!axes_.addressed.empty() && !axes_.terms.empty() &&
        p_.extents[axes_.addressed[0]] >= threads_) {
      options.push_back(
          {by_owners, shared_cycles(cycles() + addresses() * kPassingCycles * threads_,
                                    rows * threads_, threads_)});
    }
    if (can_privatise()) {
      const double merging = 3 * p_.elements() / p_.lanes * real(parts());
      options.push_back({by_parts, shared_cycles(cycles(), real(parts()), threads_) + merging});
    }
    return s_.decide(stage_.label("sharing"), std::move(options)).value;
  }

  /// Large copies cost more to clear and to merge than several for each thread gain in balance.
  int64_t parts() const { return int64_t{p_.elements() * 256 > axes_.work ? 1 : 4} * threads_; }

  bool can_privatise() const {
    return reduces(*s_.get(stage_.block)) && !axes_.addressed.empty() && !axes_.terms.empty() &&
           !is_part_ && p_.extents[axes_.terms[0]] >= parts() &&
           p_.extents[axes_.terms[0]] < kEndlessExtent;
  }

  Names privatise() {
    const size_t axis = axes_.terms[0];
    // However many terms a call brings, the copies stay small beside them.
    const int64_t least = s_.func().sizes.empty() ? 1 : static_cast<int64_t>(8 * p_.elements());
    const LoopRef part = cut(axis, std::max(ceil_div(p_.extents[axis], parts()), least));
    s_.reorder(
        concatenated({{part}, mapped(axes_.order, [&](size_t each) { return loops_[each]; })}));
    ScatterRule copies(s_, knowledge_, s_.apply<prim::Rfactor>(part, 0), producers_);
    copies.is_part_ = true;
    Names taken = copies.apply();
    schedule_scatter(s_, knowledge_, stage_.block, {});
    return taken;
  }

  Script& s_;
  const Knowledge& knowledge_;
  Names producers_;
  ScatterAxes axes_;
  const Stage& stage_;
  const Profile& p_;
  Loops loops_;
  int threads_;
  std::optional<size_t> columns_;  // The last axis, if it is free.
  std::vector<size_t> rows_;       // The other free axes.
  int64_t lanes_ = 1;
  bool is_part_ = false;
};

}  // namespace

std::vector<std::string> schedule_scatter(Script& script, const Knowledge& knowledge,
                                          BlockRef block, std::vector<std::string> producers) {
  return ScatterRule(script, knowledge, block, std::move(producers)).apply();
}

}  // namespace tw
