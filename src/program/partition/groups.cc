#include "program/partition/groups.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "program/limits.h"
#include "program/subscripts.h"
#include "support/lists.h"

namespace tw::program {
namespace {

// Larger kernels take long to schedule, and gain nothing more.
constexpr size_t kMostMembers = 24;
// The rest of a kernel's parameters are left for further views of these.
constexpr size_t kMostOperands = lang::kMaxParameters * 3 / 4;

class Grouper {
 public:
  Grouper(const Program& graph, PerValue<bool>& folded)
      : graph_(graph), folded_(folded), values_(graph.values()), uses_(uses_of(graph)) {
    for (const Value value : values_) operand_counts_[value] = operands_of(graph[value]).size();
  }

  std::vector<Group> run() && {
    for (const Value value : std::views::reverse(values_)) {
      if (is_free(value) && is_contraction(graph_[value])) take_attention(value);
    }
    for (const Value value : values_) {
      if (is_free(value) && is_contraction(graph_[value])) add(with_epilogue(value), true);
    }
    for (const Value value : std::views::reverse(values_)) {
      if (is_free(value)) join_readers(value);
    }
    for (size_t group = 0; group < groups_.size(); ++group) join_as_prologue(group);

    std::vector<Group> result;
    for (Members& group : groups_) {
      if (!group.values.empty()) result.emplace_back(group.values.begin(), group.values.end());
    }
    std::ranges::sort(result, {}, [](const Group& group) { return group.back(); });
    return result;
  }

 private:
  using Values = std::set<Value>;
  struct Members {
    Values values;
    bool has_contraction;
  };

  bool is_free(Value value) {
    const Node::Kind kind = graph_[value].kind;
    return (kind == Node::Kind::formula || kind == Node::Kind::update) && !group_of_[value] &&
           (uses_[value].is_pinned || !uses_[value].readers.empty());
  }

  void add(Values values, bool has_contraction) {
    for (const Value value : values) group_of_[value] = groups_.size();
    groups_.push_back({std::move(values), has_contraction});
  }

  /// Whether one kernel could take all the tensors that both read.
  bool has_room(const Values& group, const Values& joining) {
    size_t count = 0;
    for (const Values* values : {&group, &joining}) {
      for (const Value value : *values) count += operand_counts_[value];
    }
    return count <= kMostOperands;
  }

  /// Whether a value need not leave a kernel that computes `group`.
  bool stays_inside(Value value, const Values& group) {
    return !uses_[value].is_pinned && !is_ordered(graph_[value]) &&
           all_of(uses_[value].readers, [&](Value reader) {
             return group.contains(reader) && folded_[reader] == folded_[value] &&
                    !is_ordered(graph_[reader]);
           });
  }

  /// The node and the longest run of maps that take its results one by one and lead to one value.
  Values with_epilogue(Value anchor) {
    const Dims& shape = graph_[anchor].shape;
    Values run = {anchor};
    Values best = run;
    Values next(uses_[anchor].readers.begin(), uses_[anchor].readers.end());
    while (!next.empty() && run.size() < kMostMembers) {
      const Value value = next.extract(next.begin()).value();
      const Node& node = graph_[value];
      const auto is_in_place = [&](const Term* read) {
        return !run.contains(*value_read(*read)) || reads_in_place(*read, shape.size());
      };
      if (!is_free(value) || !is_map(node) || !same_shape(node.shape, shape) ||
          !has_room(run, {value}) || !all_of(reads_of(node.definition.value), is_in_place)) {
        break;
      }
      run.insert(value);
      next.insert(uses_[value].readers.begin(), uses_[value].readers.end());
      if (all_of(run, [&](Value member) { return member == value || stays_inside(member, run); }))
        best = run;
    }
    return best;
  }

  bool multiplies_activations(Value value) {
    return is_contraction(graph_[value]) &&
           !any_of(operands_of(graph_[value]), [&](Value operand) { return folded_[operand]; });
  }

  /// Such scores grow with the square of a length, and so should never be whole in memory.
  void take_attention(Value second) {
    if (!multiplies_activations(second)) return;
    const Values last = with_epilogue(second);
    Values reach = last;
    Values next;
    const auto look_behind = [&](Value value) {
      for (const Value operand : operands_of(graph_[value])) next.insert(operand);
    };
    std::ranges::for_each(last, look_behind);
    while (!next.empty() && reach.size() < 2 * kMostMembers) {
      const Value value = next.extract(std::prev(next.end())).value();
      if (reach.contains(value) || !is_free(value) || !stays_inside(value, reach) ||
          !has_room(reach, {value})) {
        continue;
      }
      if (!is_contraction(graph_[value])) {
        reach.insert(value);
        look_behind(value);
        continue;
      }
      const auto is_scores = [&](Value operand) {
        return reach.contains(operand) && same_shape(graph_[operand].shape, graph_[value].shape);
      };
      if (!multiplies_activations(value) || !any_of(operands_of(graph_[second]), is_scores))
        continue;
      Values members = {value};
      for (const Value later : reach) {
        const auto is_member = [&](Value operand) { return members.contains(operand); };
        if (last.contains(later) || any_of(operands_of(graph_[later]), is_member))
          members.insert(later);
      }
      add(std::move(members), true);
      return;
    }
  }

  /// The group that holds all the readers of the last of `joining`, if it could hold those too.
  std::optional<size_t> group_of_readers(const Values& joining, size_t newcomers) {
    const Value value = *joining.rbegin();
    if (uses_[value].readers.empty()) return std::nullopt;
    const std::optional<size_t> group = group_of_[uses_[value].readers[0]];
    const bool fits = group && groups_[*group].values.size() + newcomers <= 2 * kMostMembers &&
                      has_room(groups_[*group].values, joining);
    return fits && stays_inside(value, groups_[*group].values) ? group : std::nullopt;
  }

  void join_readers(Value value) {
    const std::optional<size_t> group = group_of_readers({value}, kMostMembers + 1);
    if (!group || groups_[*group].has_contraction) {
      add({value}, false);
      return;
    }
    group_of_[value] = group;
    groups_[*group].values.insert(value);
  }

  void join_as_prologue(size_t prologue) {
    Values& maps = groups_[prologue].values;
    if (!all_of(maps, [&](Value value) { return is_map(graph_[value]); })) return;
    const std::optional<size_t> group = group_of_readers(maps, maps.size());
    if (!group || !groups_[*group].has_contraction) return;
    for (const Value value : maps) group_of_[value] = group;
    groups_[*group].values.merge(maps);
  }

  const Program& graph_;
  PerValue<bool>& folded_;
  std::vector<Value> values_;
  PerValue<Uses> uses_;
  PerValue<size_t> operand_counts_;
  PerValue<std::optional<size_t>> group_of_;
  std::vector<Members> groups_;
};

}  // namespace

std::vector<Group> group_nodes(const Program& graph, PerValue<bool>& folded) {
  return Grouper(graph, folded).run();
}

}  // namespace tw::program
