// Loops are chosen from the outside in. Each must take no read to a later step, and settles those
// that it takes to an earlier one. The rest are left to the loops inside it, until no member
// waits for itself. Members that can share no further loop go on in groups of their own.
#include "program/stages/scan_order.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <optional>

#include "arith/simplify.h"
#include "ir/build.h"
#include "ir/rewrite.h"
#include "support/lists.h"

namespace tw::program {
namespace {

class StepOrderer {
 public:
  StepOrderer(const std::vector<ScanMember>& members, const std::vector<ScanRead>& reads,
              const SourceText& text)
      : members_(members), reads_(reads), text_(text), loops_(members.size()) {}

  std::vector<OrderedMember> run() && {
    Members all(members_.size());
    std::iota(all.begin(), all.end(), 0);
    order(all, mapped(reads_, [](const ScanRead& read) { return &read; }));
    return mapped(order_, [&](size_t member) { return OrderedMember{member, loops_[member]}; });
  }

 private:
  using Members = std::vector<size_t>;
  using Reads = std::vector<const ScanRead*>;

  /// One axis of each member of a group, and a way to go along them.
  struct Level {
    std::map<size_t, size_t> axes;
    bool is_backward = false;

    size_t position() const { return axes.rbegin()->second; }
  };

  /// Those whose elements `member` waits for, through any chain of the reads.
  static Members awaited(size_t member, const Reads& reads) {
    Members found;
    for (size_t next = 0; next <= found.size(); ++next) {
      const size_t reader = next == 0 ? member : found[next - 1];
      for (const ScanRead* read : reads) {
        if (read->reader == reader) add_once(found, read->writer);
      }
    }
    return found;
  }

  static bool is_in_cycle(const ScanRead* read, const Reads& reads) {
    return contains(awaited(read->writer, reads), read->reader);
  }
  static bool has_cycle(const Reads& reads) {
    return any_of(reads, [&](const ScanRead* read) { return is_in_cycle(read, reads); });
  }

  void order(const Members& group, const Reads& pending) {
    const bool has_steps = has_cycle(pending);
    if (has_steps && take_steps(group, pending)) return;
    for (Members rest = group; !rest.empty();) {
      const Members first = first_component(rest, pending);
      if (has_steps && first.size() == group.size()) refuse(group, pending);
      std::erase_if(rest, [&](size_t member) { return contains(first, member); });
      if (!has_steps) {
        order_.push_back(first[0]);
        continue;
      }
      order(first, filtered(pending, [&](const ScanRead* read) {
              return contains(first, read->reader) && contains(first, read->writer);
            }));
    }
  }

  /// The earliest of `rest` that wait for none of the others, but perhaps for one another.
  static Members first_component(const Members& rest, const Reads& pending) {
    for (const size_t member : rest) {
      const Members needed = awaited(member, pending);
      Members own = filtered(rest, [&](size_t m) { return m == member || contains(needed, m); });
      if (all_of(own,
                 [&](size_t m) { return m == member || contains(awaited(m, pending), member); }))
        return own;
    }
    internal_error("a graph has no first component");
  }

  /// Puts the whole group in a further loop, if there is one that helps.
  bool take_steps(const Members& group, const Reads& pending) {
    const std::vector<Level> levels = levels_of(group);
    const std::optional<Level> steps = choose(levels, pending);
    if (!steps) return false;
    // Only an axis that no read moves along can be outside the steps.
    for (const Level& level : levels) {
      const auto stays = [&](const ScanRead* read) {
        return subscript(level, *read).same_as(index(level, read->reader));
      };
      if (level.position() < steps->position() && are_apart(level, *steps) && is_unshared(level) &&
          all_of(pending, stays))
        share(level);
    }
    share(*steps);
    order(group, left_by(*steps, pending));
    return true;
  }

  /// With each axis of the last member go those that it subscripts, and so on.
  std::vector<Level> levels_of(const Members& group) const {
    std::vector<Level> levels;
    for (size_t axis = 0; axis < members_[group.back()].axes.size(); ++axis) {
      Level level = {{{group.back(), axis}}};
      for (size_t round = 1; round < group.size(); ++round) {
        for (const ScanRead& read : reads_) {
          if (contains(group, read.writer)) follow(read, level);
        }
      }
      for (const size_t member : group) level.axes.emplace(member, axis);
      if (is_unshared(level)) levels.push_back(std::move(level));
    }
    return levels;
  }

  void follow(const ScanRead& read, Level& level) const {
    if (!level.axes.contains(read.reader)) return;
    const auto moves = [&](const Expr& e) { return uses(e, index(level, read.reader)); };
    const std::vector<Expr>& at = read.subscripts;
    size_t own = level.axes.at(read.reader);
    if (own >= at.size() || !moves(at[own])) own = std::ranges::find_if(at, moves) - at.begin();
    if (own < at.size()) level.axes.emplace(read.writer, own);
  }

  /// Whether each member has its axis, and no loop for it yet.
  bool is_unshared(const Level& level) const {
    return all_of(level.axes, [&](const auto& entry) {
      const size_t member = entry.first;
      const auto is_its = [&](const SharedLoop& loop) { return loop.axis == index(level, member); };
      return entry.second < members_[member].axes.size() && !any_of(loops_[member], is_its);
    });
  }

  static bool are_apart(const Level& a, const Level& b) {
    return all_of(a.axes,
                  [&](const auto& entry) { return b.axes.at(entry.first) != entry.second; });
  }

  /// One that needs no further loop is best, since it leaves the other axes in any order.
  std::optional<Level> choose(const std::vector<Level>& levels, const Reads& pending) const {
    for (const bool must_finish : {true, false}) {
      for (const bool is_backward : {false, true}) {
        for (Level level : levels) {
          level.is_backward = is_backward;
          const auto is_no_later = [&](const ScanRead* read) {
            return goes_back(level, *read, 0, is_backward);
          };
          const auto may_be_earlier = [&](const ScanRead* read) {
            return !goes_back(level, *read, 0, !is_backward);
          };
          if (all_of(pending, is_no_later) &&
              (must_finish ? !has_cycle(left_by(level, pending)) : any_of(pending, may_be_earlier)))
            return level;
        }
      }
    }
    return std::nullopt;
  }

  Reads left_by(const Level& level, const Reads& pending) const {
    return filtered(pending, [&](const ScanRead* read) {
      return !goes_back(level, *read, 1, level.is_backward);
    });
  }

  const Var& index(const Level& level, size_t member) const {
    return members_[member].axes[level.axes.at(member)].var;
  }

  static const Expr& subscript(const Level& level, const ScanRead& read) {
    return read.subscripts[level.axes.at(read.writer)];
  }

  /// Whether the read is sure to go back by that many steps or more.
  bool goes_back(const Level& level, const ScanRead& read, int64_t steps, bool is_backward) const {
    const auto* check = subscript(level, read).as<CheckedIndex>();
    const Expr& then = check != nullptr ? check->value : subscript(level, read);
    const Expr now = index(level, read.reader);
    return then.dtype() == DType::index &&
           read.facts.proves(is_backward ? le(now + steps, then) : le(then + steps, now));
  }

  void share(const Level& level) {
    const Var var = new_var(index(level, level.axes.rbegin()->first)->name);
    Expr extent;
    for (const auto& [member, axis] : level.axes) {
      const Expr& own = members_[member].axes[axis].extent;
      extent = extent.defined() ? simplify(max(extent, own)) : own;
    }
    for (const auto& [member, axis] : level.axes)
      loops_[member].push_back({var, extent, level.is_backward, members_[member].axes[axis].var});
  }

  [[noreturn]] void refuse(const Members& group, const Reads& pending) const {
    const std::vector<Level> levels = levels_of(group);
    const Reads unmoved = filtered(pending, [&](const ScanRead* read) {
      return !any_of(levels, [&](const Level& level) {
        return goes_back(level, *read, 1, false) || goes_back(level, *read, 1, true);
      });
    });
    const Reads hopeless =
        filtered(unmoved, [&](const ScanRead* read) { return is_in_cycle(read, unmoved); });
    const ScanRead& read = hopeless.empty() ? *pending.back() : *hopeless[0];
    text_.fail(read.origin.at, "'{}' reads {} in an order that cannot be run: {}",
               read.origin.spelling,
               read.writer == read.reader ? "its own definition" : "a tensor that depends on it",
               hopeless.empty()
                   ? "no axis has all the reads of this scan going the same way, so one of them "
                     "would find an element that is not computed yet"
                   : "no subscript is sure to be smaller, or sure to be larger, than the index "
                     "that is being defined, so the element may not be computed yet");
  }

  const std::vector<ScanMember>& members_;
  const std::vector<ScanRead>& reads_;
  const SourceText& text_;
  std::vector<SharedLoops> loops_;
  Members order_;
};

}  // namespace

std::vector<OrderedMember> order_steps(const std::vector<ScanMember>& members,
                                       const std::vector<ScanRead>& reads, const SourceText& text) {
  return StepOrderer(members, reads, text).run();
}

}  // namespace tw::program
