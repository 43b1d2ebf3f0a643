#include <algorithm>
#include <bit>
#include <cmath>

#include "analysis/blocks.h"
#include "rules/gpu/rules.h"
#include "rules/gpu/steps.h"
#include "rules/inline_rule.h"
#include "support/integers.h"
#include "support/lists.h"

namespace tw::gpu {
namespace {

// A thread holds about this many words of a row by choice, and no more than the second.
constexpr double kUsualWords = 16;
constexpr double kMostWords = 64;
// With more threads, each would have too few registers for that.
constexpr int64_t kMostHoldingThreads = 512;
// A warp has no need of barriers, which is worth a longer share of the row.
constexpr double kMostWordsInWarp = 32;
// Few rows longer than this fit in the caches at once, so each gets as many threads as can be.
constexpr double kLongRow = 16384;
// The steps of a loop over a long row whose loads are in flight together.
constexpr int64_t kOverlappedSteps = 4;

/// Whether only the group needs the member's tensor, which then never leaves the chip.
bool is_internal(const StageGraph& graph, const RowGroup& group, size_t member) {
  const StageGraph::Node& node = graph.nodes[member];
  return member != group.root && !node.is_pinned &&
         all_of(node.readers, [&](size_t r) { return group.members.contains(r); });
}

/// The words of one row of a tensor, where each element has a register of its own.
double row_words(const Operand& tensor, double rows) {
  return std::max(size_of(tensor.buffer->dtype) / 4, 1) * tensor.elements() / rows;
}

/// Whether a read takes each element of a row once, in order. All such readers of a tensor give an
/// element to the same thread.
bool reads_in_step(const Profile& reader, const Operand& read) {
  int last = -1;
  for (const Operand::Dimension& dimension : read.dimensions) {
    if (dimension.extent == 1) continue;
    if (dimension.bare_axis < 0 || reader.extents[dimension.bare_axis] != dimension.extent)
      return false;
    if (dimension.bare_axis < last && !reader.reduces()) return false;
    last = dimension.bare_axis;
  }
  return read.elements() == reader.points();
}

/// The most words of a row that the largest team holds in its registers; 0 if its length is open.
double row_capacity(const Script& s, const StageGraph& graph, const RowGroup& group) {
  for (const auto& [member, row_axes] : group.members) {
    const std::vector<Axis>& axes = graph.nodes[member].block->axes;
    for (size_t axis = 0; axis < axes.size(); ++axis) {
      if (!contains(row_axes, axis) && !as_int(axes[axis].extent)) return 0;
    }
  }
  const Gpu& gpu = device(s);
  const int64_t threads = std::min(most_threads(gpu), kMostHoldingThreads);
  return kMostWords *
         real(group.lies_across(graph) ? std::max<int64_t>(threads / gpu.warp_size, 1) : threads);
}

/// Whether all members that read a tensor do so in step.
bool is_read_in_step(const StageGraph& graph, const RowGroup& group, const Buffer& buffer) {
  return all_of(group.members, [&](const auto& member) {
    const Profile& p = graph.nodes[member.first].profile;
    return all_of(p.reads, [&](const Operand& read) {
      return read.buffer != buffer || reads_in_step(p, read);
    });
  });
}

class RowRule {
 public:
  RowRule(Script& script, const StageGraph& graph, const RowGroup& group)
      : s_(script),
        graph_(graph),
        group_(group),
        gpu_(device(script)),
        across_(group.lies_across(graph)) {
    for (const auto& [member, axes] : group.members) {
      if (is_internal(graph, group, member))
        on_chip_.push_back(graph.nodes[member].profile.write.buffer);
      members_.push_back(member_of(member, axes));
    }
  }

  void apply() {
    const int64_t lanes = choose_lanes();
    const auto [abreast, team] = across_ ? decide_across() : decide_along(lanes);
    const Decided each = decide_rows_of_team(team.value);
    Loops merged;
    for (Member& member : members_) {
      const Loops order = concatenated({member.rows, member.outer, member.shared, member.inner});
      s_.reorder(order);
      if (member.shared.empty() && !member.outer.empty()) std::swap(member.shared, member.outer);
      const auto inside = order.empty() ? LoopOrBlock(member.stage.block) : order[0];
      const Loops rows = s_.split(joined_loop(s_, member.rows, inside), {abreast, each});
      merged.push_back(rows[1]);
      unroll_innermost(s_, {rows[2]}, each.value);
    }
    if (merged.size() > 1) s_.apply<prim::Merge>(merged);
    const Loops around = s_.loops(members_.back().stage.block);

    std::vector<Spread> spreads;
    for (const Member& member : members_) {
      if (!member.shared.empty()) spreads.push_back(share_out(member, team, lanes));
    }
    bind(s_, around.at(0), ThreadAxis::block_x);
    bind(s_, around.at(1), across_ ? ThreadAxis::thread_x : ThreadAxis::thread_y);
    for (const Spread& loops : spreads)
      bind(s_, loops.threads, across_ ? ThreadAxis::thread_y : ThreadAxis::thread_x);
    for (const Spread& loops : spreads) vectorize(s_, loops.lanes);
  }

 private:
  struct Member {
    Stage stage;
    Loops rows;
    Loops outer;        ///< Each thread runs through these,
    Loops shared;       ///< the team shares these out,
    Loops inner;        ///< and each thread runs through these again.
    double length = 1;  ///< Of `shared`.
  };

  Member member_of(size_t index, const std::vector<size_t>& row_axes) {
    Member member = {Stage(s_, *graph_.nodes[index].block)};
    const Profile& p = member.stage.profile;
    const auto spatial =
        filtered(axes_between(0, p.rank), [&](size_t axis) { return !contains(row_axes, axis); });
    std::vector<size_t> terms = axes_between(p.rank, p.extents.size());
    if (!p.reads.empty()) {
      const Operand& largest = *std::ranges::max_element(
          p.reads, {}, [&](const Operand& r) { return r.footprint(p.extents); });
      std::ranges::stable_sort(terms, std::greater<>(), [&](size_t axis) {
        return largest.uses(axis) ? std::abs(largest.strides[axis]) : Operand::kIrregular;
      });
    }
    const double results = p.elements() / group_.rows(graph_);
    const double each = p.points() / p.elements();
    const bool shares_terms = p.reduces() && results < std::min<double>(each, gpu_.warp_size);
    member.rows = member.stage.loops_of(row_axes);
    member.length = shares_terms ? each : results;
    if (member.length == 1 && !p.reduces()) {
      // Each thread computes a row's one value for itself.
      member.inner = member.stage.loops_of(spatial);
    } else {
      member.shared = member.stage.loops_of(shares_terms ? terms : spatial);
      (shares_terms ? member.outer : member.inner) =
          member.stage.loops_of(shares_terms ? spatial : terms);
    }
    return member;
  }

  double length() const { return std::ranges::max(members_, {}, &Member::length).length; }
  std::string label(std::string_view decision) const {
    return members_.back().stage.label(decision);
  }

  /// One number for all members, so that each thread meets its own elements again.
  int64_t choose_lanes() const {
    int64_t lanes = across_ ? 1 : kGpuVectorBytes;
    int64_t widest = 1;
    for (const Member& member : members_) {
      if (member.length < length()) continue;
      const bool holds_terms = !member.inner.empty() && member.stage.profile.reduces();
      const int64_t own =
          holds_terms ? 1 : aligned_lanes(s_, member.stage.block, member.shared, on_chip_);
      if (const int64_t period = period_of_terms(member);
          members_.size() <= 2 && !across_ && period > 1)
        return period;
      const bool is_on_chip =
          all_of(member.stage.profile.reads,
                 [&](const Operand& r) { return contains(on_chip_, r.buffer); }) &&
          (member.stage.profile.reduces() || contains(on_chip_, member.stage.profile.write.buffer));
      if (is_on_chip) continue;
      lanes = std::min(lanes, own);
      widest = std::max(widest, own);
    }
    return std::min({lanes, widest, power_of_two_above(length())});
  }

  /// Where several terms share a byte or a scale, a thread takes all of them, so that it loads
  /// whole vectors of codes and knows the place of each. Else 1.
  int64_t period_of_terms(const Member& member) const {
    const Ref<Block> block = s_.get(member.stage.block);
    if (!reduces(*block) || member.shared != Loops{member.stage.loops.back()}) return 1;
    const Axis& terms = block->axes.back();
    int64_t period = 1;
    for (const Load* read : loads_of(*block)) {
      for (const Expr& index : read->indices) {
        visit<Binary>(index, [&](const Binary& node) {
          if ((node.op == BinaryOp::floor_div || node.op == BinaryOp::floor_mod) &&
              uses(node.a, terms.var))
            period = std::max(period, std::min(as_int(node.b).value_or(1), kLongestUnrolled));
        });
      }
    }
    return std::has_single_bit(static_cast<uint64_t>(period)) &&
                   as_int(terms.extent).value_or(1) % period == 0
               ? period
               : 1;
  }

  /// The words of a row that stay in its team's registers.
  double held_words() const {
    double most = 0;
    for (const Member& member : members_) {
      const Operand& own = member.stage.profile.write;
      if (contains(on_chip_, own.buffer))
        most = std::max(most, row_words(own, group_.rows(graph_)));
    }
    return most;
  }

  /// The team sizes up to `most` whose threads have room for their shares, or else the largest.
  std::vector<int64_t> team_sizes(int64_t least, int64_t most) const {
    return powers_of_two(
        std::min(std::max(least, power_of_two_above(held_words() / kMostWords)), most), most);
  }

  /// The rows of a block, and the threads of a row.
  std::pair<Decided, Decided> decide_along(int64_t lanes) {
    const double rows = group_.rows(graph_);
    const int64_t vectors = power_of_two_above(length() / real(lanes));
    const bool holds = held_words() > kUsualWords;
    const int64_t most =
        std::min({most_threads(gpu_), vectors, holds ? kMostHoldingThreads : kMaxExtent});
    // Eight threads make whole cache lines.
    const std::vector<int64_t> sizes = team_sizes(8, most);
    const double longest = group_.longest_row(graph_);
    int64_t preferred = std::min(power_of_two_above(longest / kUsualWords),
                                 holds || longest > kLongRow ? kMaxExtent : kUsualThreads);
    if (longest <= kMostWordsInWarp * gpu_.warp_size)
      preferred = std::min<int64_t>(preferred, gpu_.warp_size);
    if (holds && preferred > kUsualThreads) preferred /= 2;
    preferred = std::max(preferred, power_of_two_above(resident_threads(gpu_) / 4 / rows));
    const Decided team =
        s_.decide(label("threads"), std::clamp(preferred, sizes.front(), sizes.back()), sizes);

    const int64_t room = std::min(
        {std::max<int64_t>(std::min(most_threads(gpu_), kMostHoldingThreads) / team.value, 1),
         most_threads(gpu_, ThreadAxis::thread_y), power_of_two_above(rows)});
    const int64_t in_warp = std::clamp<int64_t>(gpu_.warp_size / team.value, 1, room);
    const int64_t usual = std::min(kUsualThreads / 2 / team.value,
                                   power_of_two_above(rows / gpu_.multiprocessors / 2));
    return {
        s_.decide(label("rows"), std::clamp(usual, in_warp, room), powers_of_two(in_warp, room)),
        team};
  }

  std::pair<Decided, Decided> decide_across() {
    const double rows = group_.rows(graph_);
    const int64_t abreast =
        std::min({int64_t{gpu_.warp_size}, power_of_two_above(rows), most_threads(gpu_)});
    const int64_t threads = held_words() > kUsualWords
                                ? std::min(most_threads(gpu_), kMostHoldingThreads)
                                : most_threads(gpu_);
    const int64_t most =
        std::min({std::max<int64_t>(threads / abreast, 1), most_threads(gpu_, ThreadAxis::thread_y),
                  power_of_two_above(length())});
    const std::vector<int64_t> sizes = team_sizes(1, most);
    const int64_t preferred =
        std::max(power_of_two_above(std::min(resident_threads(gpu_) / 2 / rows, length() / 4)),
                 power_of_two_above(held_words() / kUsualWords));
    const Decided team =
        s_.decide(label("team"), std::clamp(preferred, sizes.front(), sizes.back()), sizes);
    const int64_t room = std::min(std::max(threads / team.value, abreast),
                                  std::max(power_of_two_above(rows), abreast));
    const int64_t usual = std::clamp(kUsualThreads / 2 / team.value, abreast, room);
    return {s_.decide(label("threads"), usual, powers_of_two(abreast, room)), team};
  }

  /// Where each thread walks through a run of a tensor that all rows share, its loads are far apart
  /// from its neighbours'. A team then takes several rows, and loads that run once.
  Decided decide_rows_of_team(int64_t threads) {
    const auto rereads = [&](const Member& member) {
      const Profile& p = member.stage.profile;
      return !member.inner.empty() && any_of(p.reads, [&](const Operand& read) {
        return p.is_reduced(read) &&
               read.footprint(p.extents) * group_.rows(graph_) <= p.points() * read.bytes;
      });
    };
    if (across_ || !any_of(members_, rereads)) return 1;
    const int64_t spare =
        power_of_two_above(2 * group_.rows(graph_) * real(threads) / resident_threads(gpu_));
    return s_.decide(label("rows_of_team"), std::min<int64_t>(spare, 8), {1, 2, 4, 8});
  }

  Spread share_out(const Member& member, const Decided& team, int64_t lanes) {
    const Spread loops = spread(s_, member.shared, team, member.length == length() ? lanes : 1);
    s_.reorder(concatenated({{loops.threads, loops.steps}, member.inner, {loops.lanes}}));
    const int64_t steps = extent_of(s_, loops.steps);
    if (!member.inner.empty()) {
      unroll_innermost(s_, member.inner, kLongestUnrolled);
    } else if (lanes > kGpuVectorBytes) {
      // A vector that long has loads enough in flight.
    } else if (steps <= (held_words() > kUsualWords ? static_cast<int64_t>(kMostWords)
                                                    : 2 * kOverlappedSteps)) {
      unroll_innermost(s_, {loops.steps}, steps);
    } else {
      s_.unroll(s_.split(loops.steps, {lanes > 1 ? kOverlappedSteps : 2 * kOverlappedSteps})[1]);
    }
    return loops;
  }

  Script& s_;
  const StageGraph& graph_;
  const RowGroup& group_;
  const Gpu& gpu_;
  bool across_;
  std::vector<Buffer> on_chip_;
  std::vector<Member> members_;
};

}  // namespace

bool inline_long_rows(Script& s, const StageGraph& graph, const RowGroup& group) {
  const double capacity = row_capacity(s, graph, group);
  bool inlined = false;
  for (const auto& [member, axes] : group.members) {
    const StageGraph::Node& node = graph.nodes[member];
    const double words = row_words(node.profile.write, group.rows(graph));
    if (node.profile.reduces() || !is_internal(graph, group, member) || words <= 2) continue;
    if (words <= capacity && is_read_in_step(graph, group, node.profile.write.buffer)) continue;
    const auto looks_it_up = [&](size_t reader) {
      return gathers_from(*graph.nodes[reader].block, node.profile.write.buffer);
    };
    if (any_of(node.readers, looks_it_up)) continue;
    s.apply<prim::ComputeInline>(s.block(node.block->name));
    inlined = true;
  }
  return inlined;
}

bool cache_rows(Script& s, const StageGraph& graph, const RowGroup& group) {
  const double capacity = row_capacity(s, graph, group);
  std::vector<Buffer> own;
  std::map<Buffer, std::vector<size_t>> readers;
  for (const auto& [member, axes] : group.members) {
    const Profile& p = graph.nodes[member].profile;
    own.push_back(p.write.buffer);
    for (const Operand& read : p.reads) {
      if (!contains(dimensions_along(p, read.buffer, axes), -1))
        add_once(readers[read.buffer], member);
    }
  }
  double held = 0;
  for (const auto& [buffer, members] : readers) {
    if (members.size() < 2 || contains(own, buffer) || graph.knowledge.is_constant(buffer) ||
        !is_read_in_step(graph, group, buffer))
      continue;
    const auto& reads = graph.nodes[members[0]].profile.reads;
    const double words =
        row_words(*std::ranges::find(reads, buffer, &Operand::buffer), group.rows(graph));
    if (words <= 2 || held + words > (held > 0 ? capacity / 2 : capacity)) continue;
    held += words;
    auto blocks = mapped(members, [&](size_t m) { return s.block(graph.nodes[m].block->name); });
    s.apply<prim::CacheRead>(blocks[0], buffer->name, "global",
                             std::vector(blocks.begin() + 1, blocks.end()));
  }
  return held > 0;
}

void schedule_rows(Script& script, const StageGraph& graph, const RowGroup& group) {
  RowRule(script, graph, group).apply();
}

BlockRef factor_rows(Script& s, const StageGraph& graph, const RowGroup& group) {
  const Gpu& gpu = device(s);
  const Stage stage(s, *graph.nodes[group.heaviest_reduction(graph).value()].block);
  const Profile& p = stage.profile;
  const double abreast =
      group.lies_across(graph) ? std::min<double>(gpu.warp_size, p.elements()) : 1;
  const double blocks = std::ceil(p.elements() / abreast);
  // Enough blocks to fill the device, each with enough work to pay for its own reduction.
  const int64_t usual = power_of_two_above(
      std::min(resident_threads(gpu) / kUsualThreads, p.points() / 8192) / blocks);
  const int64_t parts = s.decide(stage.label("parts"), std::max<int64_t>(usual, 2),
                                 powers_of_two(std::max<int64_t>(usual / 8, 2), 4 * usual))
                            .value;
  const std::vector<size_t> terms = axes_between(p.rank, p.extents.size());
  const auto enough =
      std::ranges::find_if(terms, [&](size_t axis) { return 2 * p.extents[axis] >= parts; });
  const size_t axis = enough != terms.end()
                          ? *enough
                          : std::ranges::max(terms, {}, [&](size_t a) { return p.extents[a]; });
  // Whole steps of a block leave a tail only in the last part.
  const int64_t length = ceil_div(p.extents[axis], parts);
  return factor_axis(
      s, stage, axis,
      round_up(length, std::min<int64_t>(power_of_two_above(real(length) / 8), 4 * kUsualThreads)));
}

}  // namespace tw::gpu
