#include "rules/cpu/shared_passes.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <map>
#include <optional>
#include <set>
#include <tuple>
#include <utility>

#include "analysis/blocks.h"
#include "analysis/conditions.h"
#include "ir/equal.h"
#include "rules/cpu/executed_work.h"
#include "rules/cpu/tasks.h"
#include "support/lists.h"

namespace tw {
namespace {

// How many stages before the last of a group are looked at.
constexpr size_t kSharingWindow = 64;
// The fewest elements of a tile along an axis that is contiguous in memory.
constexpr int64_t kShortestRun = 64;
// Contractions tile better alone, so a pass must save them this share of their time.
constexpr double kLeastGain = 0.03;
constexpr int64_t kWidestCachedBand = 1024;

/// For each stage, the last of those that it would share loops with anyway.
using Owners = std::vector<size_t>;

Owners owners_by_readers(const StageGraph& graph, const Target& target, std::vector<bool> taken) {
  Owners owners = axes_between(0, taken.size());
  for (size_t root = taken.size(); root-- > 0;) {
    if (taken[root] || graph.nodes[root].form != StageForm::regular) continue;
    RowGroup group = grow_row_group(graph, target, root, taken, true);
    if (!contractions_fit(graph, target, group))
      group = grow_row_group(graph, target, root, taken, false);
    auto members = mapped(group.members, [](const auto& member) { return member.first; });
    // The reduction rule has companions of its own.
    if (const auto anchor = graph.anchor_of(root)) {
      members.push_back(*anchor);
      append(members, filtered(graph.nodes[*anchor].producers, [&](size_t producer) {
               return graph.is_private_map(producer) && !graph.nodes[producer].outgrows_arguments &&
                      !graph.reduction_behind(producer);
             }));
    }
    for (const size_t member : members) {
      taken[member] = true;
      owners[member] = root;
    }
  }
  return owners;
}

class PassFinder {
 public:
  PassFinder(const StageGraph& graph, const Target& target, std::vector<bool> taken, bool in_tile)
      : graph_(graph), target_(target), taken_(std::move(taken)), in_tile_(in_tile) {
    for (size_t index = 0; index < taken_.size(); ++index) {
      const StageGraph::Node& stage = node(index);
      if (stage.form != StageForm::regular || stage.is_constant) taken_[index] = true;
      if (taken_[index]) continue;
      const auto note = [&](const Operand& operand) {
        Tensor& tensor = large_[operand.buffer];
        tensor.bytes = std::max(tensor.bytes, operand.footprint(stage.profile.extents));
        tensor.users.insert(index);
      };
      note(stage.profile.write);
      std::ranges::for_each(stage.profile.reads, note);
      large_[stage.profile.write.buffer].outgrows = stage.outgrows_arguments && !in_tile;
    }
    std::erase_if(large_, [&](const auto& entry) {
      const Tensor& tensor = entry.second;
      return tensor.users.size() < 2 ||
             (tensor.bytes <= real(target.l2_bytes) / 2 && !tensor.outgrows);
    });
  }

  std::vector<SharedPass> run() && {
    if (large_.empty()) return {};
    owners_ =
        in_tile_ ? axes_between(0, taken_.size()) : owners_by_readers(graph_, target_, taken_);
    const bool is_contested = any_of(large_, [&](const auto& entry) {
      const std::set<size_t>& users = entry.second.users;
      return any_of(users, [&](size_t user) { return owners_[user] != owners_[*users.begin()]; });
    });
    std::vector<SharedPass> passes;
    for (size_t end = taken_.size(); is_contested && end > 0;) {
      std::optional<Candidate> best = best_candidate(end);
      if (!best) break;
      for (const auto& member : best->pass.group.members) taken_[member.first] = true;
      passes.push_back(std::move(best->pass));
    }
    return passes;
  }

 private:
  /// One that several stages use, and that does not stay in cache from one to the next.
  struct Tensor {
    double bytes = 0;
    bool outgrows = false;
    std::set<size_t> users;
  };

  struct Candidate {
    SharedPass pass;
    bool bounds_memory;
    double saved;

    bool beats(const Candidate& other) const {
      return std::tuple(bounds_memory, pass.pays, saved) >
             std::tuple(other.bounds_memory, other.pass.pays, other.saved);
    }
  };

  /// Of the first few that end before `end`, which moves past the stages at which none does.
  std::optional<Candidate> best_candidate(size_t& end) const {
    std::optional<Candidate> best;
    const size_t first = end - std::min(end, kMostGroupMembers);
    for (size_t root = end; root-- > first;) {
      auto own = taken_[root] ? std::nullopt : candidate_at(root, true);
      if (own && !own->pass.pays) {
        if (auto plainer = candidate_at(root, false)) own = std::move(plainer);
      }
      if (own && (!best || own->beats(*best))) best = std::move(own);
      if (!best) end = root;
    }
    return best;
  }

  const StageGraph::Node& node(size_t index) const { return graph_.nodes[index]; }
  const Profile& profile(size_t index) const { return node(index).profile; }

  /// Where an axis of a stage lies in a tensor that it writes or reads.
  std::optional<Reach> reach_in(const Buffer& tensor, size_t stage, const Reach& reach) const {
    if (profile(stage).write.buffer == tensor)
      return reach.axis < profile(stage).rank ? std::optional(reach) : std::nullopt;
    return follow(reach, node(stage), tensor);
  }

  /// Whether a stage's axis can be cut just as the root's is.
  bool matches(size_t stage, const Reach& reach, size_t root, size_t axis) const {
    return reach.scale == 1 && reach.halo == 0 && !contains(profile(stage).selectors, reach.axis) &&
           profile(stage).extents[reach.axis] == profile(root).extents[axis] &&
           equal(node(stage).block->axes[reach.axis].extent, node(root).block->axes[axis].extent);
  }

  /// The reach of a root axis in each stage that large tensors connect with the root.
  std::map<size_t, Reach> spread(size_t root, size_t axis) const {
    std::map<size_t, Reach> stages;
    std::map<Buffer, Reach> waiting;
    std::set<Buffer> seen;
    const auto add = [&](size_t stage, const Reach& reach) {
      stages[stage] = reach;
      for (const auto& [buffer, tensor] : large_) {
        if (!tensor.users.contains(stage) || seen.contains(buffer)) continue;
        const auto there = reach_in(buffer, stage, reach);
        if (!there) continue;
        waiting[buffer] = *there;
        seen.insert(buffer);
      }
    };
    add(root, {axis});
    while (!waiting.empty()) {
      // Where two tensors disagree on a stage, the larger has its way.
      const auto next = waiting.extract(std::ranges::max_element(
          waiting, {}, [&](const auto& entry) { return large_.at(entry.first).bytes; }));
      for (const size_t user : large_.at(next.key()).users) {
        if (taken_[user] || user > root || user + kSharingWindow < root || stages.contains(user))
          continue;
        if (const auto reach = reach_of_user(user, next.key(), next.mapped())) add(user, *reach);
      }
    }
    return stages;
  }

  /// The axis of a stage that moves along the same dimension of a tensor.
  std::optional<Reach> reach_of_user(size_t user, const Buffer& tensor, const Reach& there) const {
    if (profile(user).write.buffer == tensor) return there;
    for (size_t axis = 0; axis < profile(user).extents.size(); ++axis) {
      const auto own = follow({axis}, node(user), tensor);
      if (own && own->axis == there.axis && own->scale == there.scale) return Reach{axis};
    }
    return std::nullopt;
  }

  /// A stage that joins may wait for one that then cannot, and keep out more than it brings.
  RowGroup best_along(size_t root, size_t axis, bool with_contractions) const {
    std::map<size_t, Reach> connected = spread(root, axis);
    RowGroup best = gather(root, axis, connected, with_contractions);
    const auto is_in = [&](const auto& stage) { return best.members.contains(stage.first); };
    for (const size_t result : std::set(best.results)) {
      if (result == root || all_of(connected, is_in)) continue;
      std::map<size_t, Reach> fewer = connected;
      fewer.erase(result);
      RowGroup other = gather(root, axis, fewer, with_contractions);
      if (saved_bytes(other) <= saved_bytes(best)) continue;
      best = std::move(other);
      connected = std::move(fewer);
    }
    return best;
  }

  /// All that can join along one axis: the producers of members, and the `connected` stages.
  RowGroup gather(size_t root, size_t axis, const std::map<size_t, Reach>& connected,
                  bool with_contractions) const {
    RowGroup group{.root = root, .axes = {axis}, .results = {root}};
    group.members[root][axis] = {axis};
    const auto is_member = [&](size_t stage) { return group.members.contains(stage); };
    // Those that the group waits for, so that what they read cannot be in it.
    std::set<size_t> earlier;
    const auto is_earlier = [&](size_t stage) { return earlier.contains(stage); };
    for (size_t index = root; index-- > root - std::min(root, kSharingWindow);) {
      const StageGraph::Node& stage = node(index);
      const bool feeds = any_of(stage.readers, is_member);
      const bool is_inner = feeds && !stage.is_pinned && all_of(stage.readers, is_member);
      std::optional<Reach> reach;
      if (feeds) {
        reach = reach_from_readers(graph_, group, axis, index);
      } else if (connected.contains(index) && group.results.size() < kMostGroupMembers) {
        reach = connected.at(index);
      }
      if (reach && !taken_[index] && !any_of(stage.readers, is_earlier) &&
          (with_contractions || !stage.profile.is_contraction()) &&
          (is_inner || matches(index, *reach, root, axis))) {
        group.members[index][axis] = *reach;
        if (!is_inner) group.results.insert(index);
      } else if (feeds || any_of(stage.readers, is_earlier)) {
        earlier.insert(index);
      }
    }
    return group;
  }

  /// The bytes that the members no longer fetch or write back, less those that now pass between
  /// the group and stages that would have shared loops with it.
  double saved_bytes(const RowGroup& group) const {
    const size_t axis = group.axes.back();
    double saved = 0;
    for (const auto& [buffer, tensor] : large_) {
      std::set<size_t> owners;
      bool is_inner = false;
      for (const size_t user : tensor.users) {
        const bool writes = profile(user).write.buffer == buffer;
        const bool is_member = group.members.contains(user);
        const auto is_parted = [&](size_t reader) {
          return owners_[reader] == owners_[user] && group.members.contains(reader) != is_member;
        };
        if (writes && any_of(node(user).readers, is_parted)) saved -= 2 * tensor.bytes;
        if (!is_member || !reach_in(buffer, user, group.members.at(user).at(axis))) continue;
        owners.insert(owners_[user]);
        is_inner = is_inner || (writes && !group.is_result(user));
      }
      if (owners.size() > 1) saved += tensor.bytes * real(std::ssize(owners) - (is_inner ? 0 : 1));
    }
    return saved;
  }

  /// A member's access to the largest tensor that the group divides.
  struct Main {
    size_t member;
    const Operand* operand;
  };

  std::optional<Main> main_access(const RowGroup& group) const {
    std::optional<Main> main;
    for (const auto& [member, reaches] : group.members) {
      for (const Operand& read : profile(member).reads) {
        if (large_.contains(read.buffer) && read.uses(reaches.at(group.axes.back()).axis) &&
            (!main || large_.at(read.buffer).bytes > large_.at(main->operand->buffer).bytes)) {
          main = {member, &read};
        }
      }
    }
    return main;
  }

  /// Whether the enclosing tile has cut a dimension of the main tensor that the axis moves.
  bool is_cut_already(const RowGroup& group, const Main& main) const {
    const size_t own = group.members.at(main.member).at(group.axes.back()).axis;
    return in_tile_ && any_of(main.operand->dimensions, [&](const Operand::Dimension& d) {
             return d.steps[own] != 0 && d.width(profile(main.member).extents) < real(d.extent);
           });
  }

  /// The elements of the main tensor from one row to the next.
  static double stride_of(const RowGroup& group, const Main& main) {
    const Reach& reach = group.members.at(main.member).at(group.axes.back());
    return std::abs(real(main.operand->strides[reach.axis])) * std::max(reach.scale, 1.0);
  }
  static int64_t fewest_rows(const RowGroup& group, const Main& main) {
    return stride_of(group, main) == 1 ? kShortestRun : 1;
  }

  /// Of the main tensor in the smallest tile. It has no limit if it is the square of an open size.
  double least_bytes(const RowGroup& group, const Main& main) const {
    const Profile& p = profile(main.member);
    auto whole = filtered(axes_between(0, p.extents.size()), [&](size_t axis) {
      return main.operand->uses(axis) && is_open(p, axis);
    });
    for (const size_t axis : group.axes)
      std::erase(whole, group.members.at(main.member).at(axis).axis);
    if (whole.size() > 1 && large_.at(main.operand->buffer).outgrows)
      return std::numeric_limits<double>::infinity();
    return main.operand->footprint(
        member_tile(graph_, group, main.member, fewest_rows(group, main)));
  }

  /// How much of its saving a group keeps. A tile of rows that outgrows the cache can still be cut
  /// into columns, but one of columns that does is only slower to fetch.
  double share_kept(const RowGroup& group) const {
    const auto found = main_access(group);
    if (!found) return 0;
    const Main& main = *found;
    if (least_bytes(group, main) <= real(target_.l2_bytes)) return 1;
    if (stride_of(group, main) == 1 && !large_.at(main.operand->buffer).outgrows) return 0;
    // The smaller, the likelier it is to stay in the last cache.
    return 1 /
           (1 + std::log2(std::min(least_bytes(group, main) / real(target_.l2_bytes), 1e6)) / 4);
  }

  /// Whether a stage loses nothing by taking the axis one value at a time.
  bool is_batch_of(size_t stage, const Reach& reach) const {
    const Profile& p = profile(stage);
    const auto moves = [&](const Operand& read) {
      return !p.is_reduced(read) || read.uses(reach.axis);
    };
    // Or one along which only an operand is shared, as keys are among heads, if others are left.
    const bool has_rows = reach.axis + 2 < p.rank && p.extents[p.rank - 2] >= kTallTile;
    return reach.axis < p.rank && reach.scale >= 1 && reach.halo == 0 &&
           (!p.is_contraction() || has_rows || all_of(p.reads, moves));
  }

  /// `widest` along each of the axes in `groups` that all its members divide along. The first whose
  /// tiles are small and many enough is cut. Of those before it, a batch is taken one at a time,
  /// and one that a member reduces is taken whole.
  RowGroup with_best_axes(const RowGroup& widest, std::vector<RowGroup> groups) const {
    std::erase_if(groups, [&](const RowGroup& other) {
      return !all_of(widest.members, [&](const auto& member) {
        return other.members.contains(member.first) &&
               (!widest.is_result(member.first) || other.is_result(member.first));
      });
    });
    const Main main = *main_access(widest);
    std::ranges::stable_sort(groups, std::greater(),
                             [&](const RowGroup& group) { return stride_of(group, main); });

    RowGroup grown = widest;
    grown.axes.clear();
    std::optional<RowGroup> best;
    std::pair<double, double> least;
    for (const RowGroup& along : groups) {
      const size_t axis = along.axes[0];
      grown.axes.push_back(axis);
      for (auto& [member, reaches] : grown.members)
        reaches[axis] = along.members.at(member).at(axis);
      const double bytes = least_bytes(grown, main);
      const double refetched = refetched_bytes(grown);
      const int threads = in_tile_ ? 1 : target_.threads;
      if (bytes <= real(target_.l2_bytes) / 8 && refetched == 0 &&
          count_tiles(graph_, grown, fewest_rows(grown, main)) >= 4 * threads) {
        return grown;
      }
      // Of those that fit, the one that fetches least; else the smallest.
      const std::pair cost(std::max(bytes, 2 * real(target_.l2_bytes)), refetched + bytes);
      if (!best || cost < least) std::tie(best, least) = std::pair(grown, cost);
      const bool is_batch = all_of(grown.members, [&](const auto& member) {
        return is_batch_of(member.first, member.second.at(axis));
      });
      if (!is_batch) grown.axes.pop_back();
    }
    return *best;
  }

  std::optional<Candidate> candidate_at(size_t root, bool with_contractions) const {
    const Profile& last = profile(root);
    if (last.is_contraction() && !with_contractions) return std::nullopt;
    std::vector<RowGroup> groups;
    for (size_t axis = 0; axis < last.extents.size(); ++axis) {
      if (last.extents[axis] == 1 || last.extents[axis] >= kEndlessExtent ||
          contains(last.selectors, axis)) {
        continue;
      }
      RowGroup group = best_along(root, axis, with_contractions);
      const auto main = main_access(group);
      if (main && !is_cut_already(group, *main)) groups.push_back(std::move(group));
    }
    std::optional<Candidate> best;
    for (const RowGroup& widest : groups) {
      // Any other group is one that `grow_row_group` forms.
      if (!in_tile_ && widest.results.size() == 1 && widest.axes[0] < last.rank) continue;
      const RowGroup group = with_best_axes(widest, groups);
      const double saved = saved_bytes(widest) * share_kept(group);
      if (saved <= 0) continue;
      const double net = saved - refetched_bytes(group);
      const bool bounds = bounds_memory(group);
      Candidate own = {{group, bounds || pays(group, net)}, bounds, net};
      if (!best || own.beats(*best)) best = std::move(own);
    }
    return best;
  }

  /// The other operand of each contraction comes by again for each tile, unless it stays in cache.
  double refetched_bytes(const RowGroup& group) const {
    double bytes = 0;
    for (const auto& [member, reaches] : group.members) {
      if (in_tile_ || !profile(member).is_contraction()) continue;
      const double undivided = undivided_bytes(graph_, group, member);
      const auto rows = std::llround(std::ceil(kTallTile / reaches.at(group.axes.back()).scale));
      if (undivided > 1.5 * real(target_.l2_bytes))
        bytes += undivided * count_tiles(graph_, group, rows);
    }
    return bytes;
  }

  /// Whether a tensor that outgrows the arguments then exists only in small tiles.
  bool bounds_memory(const RowGroup& group) const {
    const auto is_kept_small = [&](const auto& member) {
      return node(member.first).outgrows_arguments && !group.is_result(member.first);
    };
    return !in_tile_ && any_of(group.members, is_kept_small) &&
           least_bytes(group, *main_access(group)) <= real(target_.team_l3_bytes()) / 4;
  }

  bool pays(const RowGroup& group, double saved) const {
    double cycles = 0;
    for (const auto& [member, reaches] : group.members) {
      // Of a band, a tile touches no more than an inner pass would.
      if (in_tile_ && node(member).band <= kWidestCachedBand) return false;
      const Profile& p = profile(member);
      if (p.is_contraction()) cycles += p.points() * p.operations / p.lanes / target_.fma_units;
    }
    return saved / target_.rates.far_bandwidth >= kLeastGain * cycles;
  }

  const StageGraph& graph_;
  const Target& target_;
  std::vector<bool> taken_;
  bool in_tile_;
  std::map<Buffer, Tensor> large_;
  Owners owners_;
};

}  // namespace

std::vector<SharedPass> find_shared_passes(const StageGraph& graph, const Target& target,
                                           std::vector<bool> taken) {
  return PassFinder(graph, target, std::move(taken), false).run();
}

StageGraph graph_of_tile(const StageGraph& graph, const RowGroup& group, int64_t rows) {
  StageGraph tile = graph;
  for (const auto& [member, reaches] : group.members) {
    StageGraph::Node& node = tile.nodes[member];
    node.profile.extents = member_tile(graph, group, member, rows);
    for (size_t axis = 0; axis < node.profile.extents.size(); ++axis)
      node.profile.shortest[axis] =
          std::min(node.profile.shortest[axis], node.profile.extents[axis]);
    node.is_pinned = group.is_result(member);
  }
  return tile;
}

std::vector<SharedPass> find_passes_in_tile(const StageGraph& tile, const Target& target,
                                            const RowGroup& group) {
  std::vector<bool> taken(tile.nodes.size(), true);
  for (const auto& member : group.members) taken[member.first] = false;
  return PassFinder(tile, target, std::move(taken), true).run();
}

}  // namespace tw
