#include "program/partition/groups.h"

#include <algorithm>
#include <set>
#include <span>

#include "program/dataflow.h"
#include "support/lists.h"

namespace tw::program {
namespace {

/// It knows each op by its position.
class OpGrouper {
 public:
  OpGrouper(const Program& program, const std::set<Buffer>& folded)
      : program_(program), ops_(program.ops()), group_of_(ops_.size()) {
    const std::map<Buffer, Uses> uses = uses_of(program);
    const auto positions = [&](const std::vector<Buffer>& tensors) {
      return mapped(tensors, [&](const Buffer& tensor) { return program.position_of(tensor); });
    };
    links_ = mapped(ops_, [&](const Op& op) {
      const Uses& own = uses.at(op.tensor);
      return Links{positions(operands_of(op)), positions(own.readers), own.is_pinned,
                   folded.contains(op.tensor)};
    });
  }

  std::vector<Group> run() && {
    for (const std::span<const Op> scan : components_of(program_)) {
      const auto ops = mapped(scan, [&](const Op& op) { return program_.position_of(op.tensor); });
      if (is_joint(scan[0]) && is_free(ops[0])) add({ops.begin(), ops.end()}, false);
    }
    for (size_t op = ops_.size(); op-- > 0;) {
      if (is_free(op) && is_contraction(ops_[op])) take_attention(op);
    }
    for (size_t op = 0; op < ops_.size(); ++op) {
      if (is_free(op) && is_contraction(ops_[op])) add(with_epilogue(op), true);
    }
    for (size_t op = ops_.size(); op-- > 0;) {
      if (is_free(op)) join_readers(op);
    }
    for (size_t group = 0; group < groups_.size(); ++group) join_as_prologue(group);

    std::erase_if(groups_, [](const Members& group) { return group.ops.empty(); });
    std::ranges::sort(groups_, {}, [](const Members& group) { return *group.ops.rbegin(); });
    return mapped(groups_, [&](const Members& group) {
      return mapped(group.ops, [&](size_t op) { return ops_[op].tensor; });
    });
  }

 private:
  using Positions = std::set<size_t>;

  struct Links {
    std::vector<size_t> operands;
    std::vector<size_t> readers;
    bool is_pinned;
    bool is_folded;
  };
  struct Members {
    Positions ops;
    bool has_contraction;
  };

  bool is_free(size_t op) {
    return !formulas_of(ops_[op]).empty() && !group_of_[op] &&
           (links_[op].is_pinned || !links_[op].readers.empty());
  }

  void add(Positions ops, bool has_contraction) {
    for (const size_t op : ops) group_of_[op] = groups_.size();
    groups_.push_back({std::move(ops), has_contraction});
  }

  /// Whether one kernel could take all the tensors that both read.
  bool has_room(const Positions& group, const Positions& joining) {
    size_t count = 0;
    for (const Positions* ops : {&group, &joining}) {
      for (const size_t op : *ops) count += links_[op].operands.size();
    }
    return count <= kMostOperands;
  }

  /// Whether a tensor need not leave a kernel that computes `group`.
  bool stays_inside(size_t op, const Positions& group) {
    return !links_[op].is_pinned && !is_ordered(ops_[op]) &&
           all_of(links_[op].readers, [&](size_t reader) {
             return group.contains(reader) && links_[reader].is_folded == links_[op].is_folded &&
                    !is_ordered(ops_[reader]);
           });
  }

  /// Whether its one reader had better compute it from the bytes of `last`, so that only those are
  /// stored.
  bool is_left_to_reader(size_t op, size_t last) const {
    return is_byte(ops_[last].tensor->dtype) && size_of(ops_[op].tensor->dtype) > 1 &&
           !links_[op].is_pinned && links_[op].readers.size() == 1 &&
           !is_ordered(ops_[links_[op].readers[0]]);
  }

  /// The op and the longest run of maps that take its results one by one and lead to one tensor.
  Positions with_epilogue(size_t anchor) {
    const Dims& shape = ops_[anchor].tensor->shape;
    Positions run = {anchor};
    Positions best = run;
    Positions next(links_[anchor].readers.begin(), links_[anchor].readers.end());
    while (!next.empty() && run.size() < kMostMembers) {
      const size_t op = next.extract(next.begin()).value();
      const Op& reader = ops_[op];
      const auto is_in_place = [&](const Load* read) {
        return !run.contains(program_.position_of(read->buffer)) ||
               reads_in_place(*reader.as<Define>(), *read);
      };
      if (!is_free(op) || !is_map(reader) || !equal(reader.tensor->shape, shape) ||
          !has_room(run, {op}) || !all_of(reads_of(reader.as<Define>()->value), is_in_place)) {
        break;
      }
      run.insert(op);
      next.insert(links_[op].readers.begin(), links_[op].readers.end());
      if (all_of(run, [&](size_t member) { return member == op || stays_inside(member, run); }) &&
          !is_left_to_reader(op, *best.rbegin()))
        best = run;
    }
    return best;
  }

  bool multiplies_activations(size_t op) {
    return is_contraction(ops_[op]) &&
           !any_of(links_[op].operands, [&](size_t operand) { return links_[operand].is_folded; });
  }

  /// Such scores grow with the square of a length, and so should never be whole in memory.
  void take_attention(size_t second) {
    if (!multiplies_activations(second)) return;
    const Positions last = with_epilogue(second);
    Positions reach = last;
    Positions next;
    const auto look_behind = [&](size_t op) {
      for (const size_t operand : links_[op].operands) next.insert(operand);
    };
    std::ranges::for_each(last, look_behind);
    while (!next.empty() && reach.size() < 2 * kMostMembers) {
      const size_t op = next.extract(std::prev(next.end())).value();
      if (reach.contains(op) || !is_free(op) || !stays_inside(op, reach) ||
          !has_room(reach, {op})) {
        continue;
      }
      if (!is_contraction(ops_[op])) {
        reach.insert(op);
        look_behind(op);
        continue;
      }
      const auto is_scores = [&](size_t operand) {
        return reach.contains(operand) &&
               equal(ops_[operand].tensor->shape, ops_[op].tensor->shape);
      };
      if (!multiplies_activations(op) || !any_of(links_[second].operands, is_scores)) continue;
      Positions members = {op};
      for (const size_t later : reach) {
        const auto is_member = [&](size_t operand) { return members.contains(operand); };
        if (last.contains(later) || any_of(links_[later].operands, is_member))
          members.insert(later);
      }
      add(std::move(members), true);
      return;
    }
  }

  /// The group that holds all the readers of the last of `joining`, if it could hold those too.
  std::optional<size_t> group_of_readers(const Positions& joining, size_t newcomers) {
    const size_t op = *joining.rbegin();
    if (links_[op].readers.empty()) return std::nullopt;
    const std::optional<size_t> group = group_of_[links_[op].readers[0]];
    const bool fits = group && groups_[*group].ops.size() + newcomers <= 2 * kMostMembers &&
                      has_room(groups_[*group].ops, joining);
    return fits && stays_inside(op, groups_[*group].ops) ? group : std::nullopt;
  }

  void join_readers(size_t op) {
    const std::optional<size_t> group = group_of_readers({op}, kMostMembers + 1);
    if (!group || groups_[*group].has_contraction) {
      add({op}, false);
      return;
    }
    group_of_[op] = group;
    groups_[*group].ops.insert(op);
  }

  void join_as_prologue(size_t prologue) {
    Positions& maps = groups_[prologue].ops;
    if (!all_of(maps, [&](size_t op) { return is_map(ops_[op]); })) return;
    const std::optional<size_t> group = group_of_readers(maps, maps.size());
    if (!group || !groups_[*group].has_contraction) return;
    for (const size_t op : maps) group_of_[op] = group;
    groups_[*group].ops.merge(maps);
  }

  const Program& program_;
  const std::vector<Op>& ops_;
  std::vector<Links> links_;
  std::vector<std::optional<size_t>> group_of_;
  std::vector<Members> groups_;
};

}  // namespace

std::vector<Group> group_ops(const Program& program, const std::set<Buffer>& folded) {
  return OpGrouper(program, folded).run();
}

}  // namespace tw::program
