#include "plan/sequencer.h"

#include <algorithm>
#include <limits>
#include <optional>
#include <set>
#include <utility>

#include "ir/build.h"
#include "ir/rewrite.h"
#include "plan/scratch_places.h"
#include "runtime/interruption.h"
#include "support/lists.h"

namespace tw {
namespace {

using program::Unit;

/// The arena has room for each tensor at the largest sizes. One that may then take more than this
/// gets a slot, and so only as much memory as calls need.
constexpr int64_t kLargestOpenInArena = int64_t{32} << 20;

std::span<const Buffer> results_of(const Unit& unit) {
  return std::span(unit.operands).last(unit.results);
}

class Sequencer {
 public:
  Sequencer(const PlanWork& work, Plan& plan, FunctionRef<PlanStep(const Unit&)> step_of)
      : work_(work), plan_(plan), step_of_(step_of), known_{work.places} {
    known_.has_run.resize(work.units.size());
    for (size_t i = 0; i < work.units.size(); ++i) {
      for (const Buffer& operand : work.units[i]->operands) add_once(users_[operand], i);
      for (const Buffer& result : results_of(*work.units[i])) writers_[result].push_back(i);
    }
    for (const auto& [tensor, parameter] : work.found_outputs) in_slots_.insert(tensor);
  }

  void run() && {
    if (const program::Flow* flow = work_.flow) {
      note_slots(flow->main);
      if (!flow->seed.empty()) draw_seed(port(flow->seed));
      add_statements(flow->main);
    }
    std::vector<Buffer> all = work_.results;
    append(all, ready_checks());
    compute(all);
    for (const auto& [tensor, parameter] : work_.found_outputs) {
      act({.kind = TW_DELIVER,
           .slot = slot_of(tensor),
           .other = parameter,
           .value = bytes_of(tensor),
           .what = fmt::format("the output '{}'", plan_.params[parameter].buffer->name)});
    }
    scratch_.settle(plan_);
  }

 private:
  /// What holds at one point of a call. It is forgotten at the end of a block, so a unit that is
  /// needed both in a block and after it runs twice.
  struct Known {
    std::map<Buffer, PlanOperand> places;
    std::vector<bool> has_run;
    std::set<uint64_t> sizes;
    std::vector<Requirement> waiting;  ///< The block's checks that lack a size.
    std::set<Buffer> outer_checks;     ///< They belong to a block around this one.
  };

  const Buffer& port(const std::string& name) const { return work_.ports.at(name); }
  Expr in_named(const Expr& e) const { return work_.sizing->in_named(e); }

  /// An action reads a size from the start of a slot, and hands a tensor over by swapping two.
  void note_slots(const program::FlowBlock& block) {
    for (const program::Link& link : block.ending.tensors) in_slots_.insert(port(link.from));
    for (const auto& [statement] : block.statements) {
      if (const auto* read = std::get_if<program::SizeRead>(&statement)) {
        in_slots_.insert(port(read->output));
      } else if (const auto* branch = std::get_if<program::Branch>(&statement)) {
        note_slots(branch->if_true);
        note_slots(branch->if_false);
      } else if (const auto* loop = std::get_if<program::Loop>(&statement)) {
        note_slots({.ending = loop->start});
        note_slots(loop->body);
      }
    }
  }

  // Units.

  bool has_sizes(const Expr& named) const {
    return all_of(variables_of(named), [&](const Var& size) {
      return known_.sizes.contains(size->id) || !work_.sizing->is_found(size);
    });
  }

  /// The units that have yet to run for the tensors to be complete. Nothing if one lacks a port or
  /// a size.
  std::optional<std::set<size_t>> units_for(std::span<const Buffer> tensors) const {
    std::set<size_t> units;
    std::vector<size_t> next;
    const auto add = [&](const std::map<Buffer, std::vector<size_t>>& all, const Buffer& tensor,
                         size_t end) {
      const auto found = all.find(tensor);
      if (found == all.end()) return false;
      for (const size_t unit : found->second) {
        if (unit < end && !known_.has_run[unit] && units.insert(unit).second) next.push_back(unit);
      }
      return true;
    };
    const auto need = [&](const Buffer& tensor, size_t end) {
      const bool is_computed = add(writers_, tensor, end) && !is_port_input(tensor);
      return is_computed || known_.places.contains(tensor);
    };
    for (const Buffer& tensor : tensors) {
      if (!need(tensor, work_.units.size())) return std::nullopt;
    }
    while (!next.empty()) {
      const size_t position = next.back();
      const Unit& unit = *work_.units[position];
      next.pop_back();
      if (!all_of(unit.size_values, [&](const Expr& size) { return has_sizes(size); }) ||
          !all_of(unit.operands, [&](const Buffer& own) { return need(own, position); }))
        return std::nullopt;
      // Whatever reads a state's old value does so first.
      for (const Buffer& result : results_of(unit)) {
        const auto place = known_.places.find(result);
        if (place != known_.places.end() && place->second.kind == PlanOperand::Kind::state)
          add(users_, result, position);
      }
    }
    return units;
  }

  bool is_port_input(const Buffer& tensor) const {
    return work_.flow != nullptr && work_.flow->inputs.contains(tensor->name) &&
           port(tensor->name) == tensor;
  }

  void compute(std::span<const Buffer> tensors) {
    const std::optional<std::set<size_t>> units = units_for(tensors);
    if (!units) fail("'{}' changes its state before a branch or a loop has read it", plan_.name);
    for (const size_t unit : *units) {
      poll_interruption();
      known_.has_run[unit] = true;
      add_step(*work_.units[unit]);
    }
  }

  std::vector<Buffer> ready_checks() const {
    return filtered(work_.checks, [&](const Buffer& check) {
      return !known_.outer_checks.contains(check) && units_for({&check, 1});
    });
  }

  void add_step(const Unit& unit) {
    const auto has_elements = [&](const Buffer& tensor) {
      return most_bytes(work_.facts, tensor) > 0;
    };
    if (!any_of(results_of(unit), has_elements)) return;
    for (const Buffer& result : results_of(unit)) {
      if (known_.places.contains(result) || place_of(result).kind != PlanOperand::Kind::slot)
        continue;
      act({.kind = TW_RESERVE,
           .slot = slot_of(result),
           .value = bytes_of(result),
           .what = unit.label});
    }
    PlanStep step = step_of_(unit);
    step.operands = mapped(unit.operands, [&](const Buffer& operand) { return place_of(operand); });
    if (unit.is_undo) step.undo_after = steps_until_ready(step);
    for (const PlanOperand& result : std::span(step.operands).last(unit.results)) {
      if (result.is_scratch()) written_at_[result.place] = plan_.steps.size();
    }
    plan_.steps.push_back(std::move(step));
    scratch_.tick();
  }

  /// Those that have run once all of its operands in scratch memory are written.
  int32_t steps_until_ready(const PlanStep& step) {
    size_t count = 0;
    for (const PlanOperand& operand : step.operands) {
      if (operand.is_scratch()) count = std::max(count, written_at_[operand.place] + 1);
    }
    return static_cast<int32_t>(count);
  }

  // Memory.

  Expr bytes_of(const Buffer& tensor) const {
    Expr bytes = size_of(tensor->dtype);
    for (const Expr& extent : tensor->shape) bytes = bytes * max(in_named(extent), 0);
    return bytes;
  }

  /// The tensor is in use now.
  PlanOperand place_of(const Buffer& tensor) {
    const auto [entry, is_new] = known_.places.try_emplace(tensor);
    if (is_new) {
      const int64_t bytes = most_bytes(work_.facts, tensor);
      const bool is_fixed =
          all_of(tensor->shape, [](const Expr& e) { return as_int(e).has_value(); });
      const bool grows = in_slots_.contains(tensor) || (!is_fixed && bytes > kLargestOpenInArena);
      entry->second =
          scratch_.add(grows ? PlanOperand::Kind::slot : PlanOperand::Kind::arena, bytes);
    }
    scratch_.use(entry->second);
    return entry->second;
  }

  int64_t slot_of(const Buffer& tensor) { return place_of(tensor).place; }

  /// The slot in which the flow gives an input, wherever that is handed over.
  PlanOperand home_of(const std::string& input) {
    const auto [entry, is_new] = homes_.try_emplace(input);
    if (is_new)
      entry->second = scratch_.add(PlanOperand::Kind::slot, most_bytes(work_.facts, port(input)));
    scratch_.use(entry->second);
    return entry->second;
  }

  // The flow.

  /// Returns its position.
  size_t act(PlanAction action) {
    action.step = plan_.steps.size();
    plan_.actions.push_back(std::move(action));
    return plan_.actions.size() - 1;
  }

  /// Has the jump go to what comes next.
  void land(size_t jump) {
    plan_.actions[jump].other = std::ssize(plan_.actions);
    plan_.actions[jump].target_step = plan_.steps.size();
  }

  void draw_seed(const Buffer& seed) {
    in_slots_.insert(seed);
    act({.kind = TW_RESERVE, .slot = slot_of(seed), .value = bytes_of(seed), .what = plan_.name});
    act({.kind = TW_SEED, .slot = slot_of(seed)});
  }

  void make_ready_checks() {
    std::erase_if(known_.waiting, [&](const Requirement& check) {
      if (!has_sizes(check.margin)) return false;
      act({.kind = TW_REQUIRE, .value = check.margin, .what = check.text});
      return true;
    });
  }

  void add_statements(const program::FlowBlock& block) {
    known_.waiting = mapped(block.checks, [&](const Requirement& check) {
      return Requirement{check.text, in_named(check.margin)};
    });
    make_ready_checks();
    for (const auto& [statement] : block.statements) {
      std::visit([&](const auto& own) { add(own); }, statement);
      make_ready_checks();
    }
    TW_CHECK(known_.waiting.empty());
  }

  void add(const program::SizeRead& read) {
    compute({&port(read.output), 1});
    act({.kind = TW_READ, .slot = slot_of(port(read.output)), .sizes = {read.size}});
    known_.sizes.insert(read.size->id);
  }

  void add(const program::Share& share) {
    compute({&port(share.from), 1});
    known_.places[port(share.to)] = place_of(port(share.from));
  }

  /// Computes all that a block and those within it read from here.
  void prepare_for(const program::FlowBlock& block) {
    for (const auto& [statement] : block.statements) {
      if (const auto* share = std::get_if<program::Share>(&statement)) {
        if (units_for({&port(share->from), 1})) compute({&port(share->from), 1});
      } else if (const auto* branch = std::get_if<program::Branch>(&statement)) {
        prepare_for(branch->if_true);
        prepare_for(branch->if_false);
      } else if (const auto* loop = std::get_if<program::Loop>(&statement)) {
        prepare_for(loop->body);
      }
    }
  }

  void assign(const program::Handover& handover) {
    if (handover.sizes.empty()) return;
    PlanAction action = {.kind = TW_ASSIGN};
    for (const auto& [size, value] : handover.sizes) {
      action.sizes.push_back(size);
      action.sources.push_back(in_named(value));
    }
    act(std::move(action));
  }

  void hand_over(const program::Handover& handover) {
    compute(mapped(handover.tensors, [&](const program::Link& link) { return port(link.from); }));
    for (const auto& [from, to] : handover.tensors)
      act({.kind = TW_SWAP, .slot = slot_of(port(from)), .other = home_of(to).place});
    assign(handover);
    scratch_.tick();
  }

  /// What was handed over can be used from here on.
  void receive(const program::Handover& handover) {
    for (const auto& [from, to] : handover.tensors) known_.places[port(to)] = home_of(to);
    for (const auto& [size, value] : handover.sizes) known_.sizes.insert(size->id);
  }

  /// `start` and `stacks` are a loop's.
  void add_block(const program::FlowBlock& block, const program::Handover& start = {},
                 std::span<const program::Link> stacks = {}) {
    Known outer = known_;
    for (const Buffer& check : ready_checks()) known_.outer_checks.insert(check);
    receive(start);
    add_statements(block);
    for (const auto& [grown, stack] : stacks) {
      known_.places[port(stack)] = home_of(stack);
      act({.kind = TW_EXTEND,
           .slot = slot_of(port(stack)),
           .value = bytes_of(port(stack)),
           .what = work_.units[writers_.at(port(stack)).front()]->label});
      compute({&port(grown), 1});
    }
    compute(ready_checks());
    hand_over(block.ending);
    known_ = std::move(outer);
  }

  void add(const program::Branch& branch) {
    prepare_for(branch.if_true);
    prepare_for(branch.if_false);
    const size_t to_false = act({.kind = TW_JUMP, .value = in_named(branch.condition)});
    add_block(branch.if_true);
    const size_t to_end = act({.kind = TW_JUMP, .value = 0});
    land(to_false);
    add_block(branch.if_false);
    land(to_end);
    receive(branch.if_true.ending);
    receive(branch.if_false.ending);
  }

  void add(const program::Loop& loop) {
    prepare_for(loop.body);
    for (const auto& [grown, stack] : loop.stacks) home_of(stack);
    hand_over(loop.start);
    const size_t start = scratch_.now();
    const size_t test = act({.kind = TW_JUMP, .value = in_named(loop.condition)});
    add_block(loop.body, loop.start, loop.stacks);
    act({.kind = TW_JUMP,
         .other = static_cast<int64_t>(test),
         .target_step = plan_.actions[test].step,
         .value = 0,
         .what = loop.label});
    land(test);
    scratch_.close_loop(start);
    scratch_.tick();
    assign(loop.finish);
    for (const auto& [from, to] : loop.finish.tensors) homes_[to] = home_of(from);
    receive(loop.finish);
  }

  const PlanWork& work_;
  Plan& plan_;
  FunctionRef<PlanStep(const Unit&)> step_of_;
  std::map<Buffer, std::vector<size_t>> users_;
  std::map<Buffer, std::vector<size_t>> writers_;
  std::set<Buffer> in_slots_;
  Known known_;
  std::map<std::string, PlanOperand> homes_;
  ScratchPlaces scratch_;
  std::map<int64_t, size_t> written_at_;  // The latest step that writes each tenancy.
};

}  // namespace

int64_t most_bytes(const Facts& facts, const Buffer& tensor) {
  int64_t bytes = size_of(tensor->dtype);
  for (const Expr& extent : tensor->shape) {
    if (__builtin_mul_overflow(bytes, std::max<int64_t>(facts.bounds(extent).hi, 0), &bytes))
      bytes = std::numeric_limits<int64_t>::max();
  }
  return bytes;
}

void sequence(const PlanWork& work, Plan& plan, FunctionRef<PlanStep(const Unit&)> step_of) {
  Sequencer(work, plan, step_of).run();
}

}  // namespace tw
