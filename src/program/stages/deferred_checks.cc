#include "program/stages/deferred_checks.h"

#include <map>
#include <utility>

#include "analysis/conditions.h"
#include "ir/build.h"
#include "program/faults.h"
#include "program/formulas.h"
#include "program/stages/sure_checks.h"
#include "support/lists.h"

namespace tw::program {
namespace {

/// The conditions on the way to a part of a stage's value, and the faults of that part.
struct Part {
  std::vector<Expr> conditions;
  Faults faults;
  /// Those that a later condition confines. A bound is checked even if its axis has no room.
  std::vector<const Axis*> confined;
};

class Settler {
 public:
  Settler(Stages& stages, const Func& func, const SureChecks& sure)
      : stages_(stages), sure_(sure), facts_(func) {}

  void add(Nest nest) {
    const auto may_fail = [&](const Draft& stage) { return stages_.may_fail(stage.value); };
    scanned_ = nest.scanned;
    within_steps_.clear();
    if (!any_of(nest.stages, may_fail)) {
      stages_.insert(stages_.size(), std::move(nest));
      return;
    }
    // The faults of a scan may depend on its values, and those of an update on what it overwrites.
    const size_t position = stages_.size();
    const std::vector<Buffer> carried = declare_carried_faults(nest);
    if (!carried.empty()) stages_.begin_scan(carried);
    std::vector<std::pair<const Draft*, std::vector<Part>>> late_checks;
    for (Draft& stage : nest.stages) {
      enter(stage);
      std::vector<Part> parts;
      Expr value = settled(stage.value, {}, parts);
      if (!sure_.is_wholly_used(stage) && !stage.takes_points) {
        add_faults(parts);
      } else if (carried.empty()) {
        add_checks(parts);
      } else {
        late_checks.emplace_back(&stage, std::move(parts));
      }
      stage.value = std::move(value);
    }
    if (!carried.empty()) end_carried_faults(nest, carried);
    for (const auto& [stage, parts] : late_checks) {
      enter(*stage);
      add_checks(parts);
    }
    const size_t place = scanned_.empty() ? stages_.size() : position;
    stages_.insert(place, std::move(nest));
  }

 private:
  /// The faults of a tensor's elements. It has only the dimensions along which they differ.
  struct Record {
    Buffer buffer;
    std::vector<size_t> dimensions;
  };

  void enter(const Draft& stage) {
    stage_ = &stage;
    stages_.set_definition(stage.definition);
  }

  /// The faults of the tensors of a scan that may be used in part. They make a scan of their own.
  std::vector<Buffer> declare_carried_faults(const Nest& nest) {
    const auto has_faults = [&](const Draft& stage) {
      enter(stage);
      return !faults_of(stage.value, true).empty();
    };
    std::vector<Buffer> carried;
    if (scanned_.empty() || !any_of(nest.stages, has_faults)) return carried;
    for (const Draft& stage : nest.stages) {
      if (!contains(scanned_, stage.buffer) || sure_.is_wholly_used(stage)) continue;
      declare_faults(stage, stage.axes);
      carried.push_back(records_.at(stage.buffer).buffer);
    }
    return carried;
  }

  void end_carried_faults(const Nest& nest, const std::vector<Buffer>& carried) {
    stages_.end_scan(nest.shared);
    // Each may come to hold what any other does.
    std::set<int64_t> numbers;
    for (const Buffer& buffer : carried) numbers.merge(named_in_[buffer]);
    for (const Buffer& buffer : carried) named_in_[buffer] = numbers;
    for (const Buffer& buffer : within_steps_)
      named_in_[buffer].insert(numbers.begin(), numbers.end());
  }

  // Values.

  /// `e` with no check that can fail.
  Expr clamped(const Expr& e) {
    if (const auto* read = e.as<Load>()) {
      return clamped_read(*read,
                          [&](const std::vector<Expr>& at) { return load(read->buffer, at); });
    }
    const auto* check = e.as<CheckedIndex>();
    if (check == nullptr) return map_children(e, [&](const Expr& child) { return clamped(child); });
    const Expr room = facts_.proves(lt(0, check->extent)) ? check->extent : max(check->extent, 1);
    const DType type = check->value.dtype();
    const Expr raised = binary(BinaryOp::max, clamped(check->value), number(type, 0));
    // It stays a checked index, since that is how the analyses know a subscript that is data.
    return checked_index(binary(BinaryOp::min, raised, converted(type, room - 1)), room,
                         check->place);
  }

  /// `element` of the clamped subscripts, or 0 where there is none to take instead.
  Expr clamped_read(const Load& read, FunctionRef<Expr(const std::vector<Expr>&)> element) {
    const Facts::Scope scope(facts_);
    std::vector<Expr> conditions;
    std::vector<Expr> subscripts;
    for (const Expr& index : read.indices) {
      const Expr& extent = read.buffer->shape[subscripts.size()];
      const auto* check = index.as<CheckedIndex>();
      // The nearest element of a scan may be one that is not computed yet.
      if (check != nullptr && contains(scanned_, read.buffer) &&
          check->value.dtype() == DType::index) {
        conditions.push_back(is_inside(check->value, extent));
        subscripts.push_back(check->value);
        continue;
      }
      if (has_node<CheckedIndex>(index) && !facts_.proves(lt(0, extent))) {
        conditions.push_back(lt(0, extent));
        if (!as_int(extent)) facts_.assume(conditions.back());
      }
      subscripts.push_back(clamped(index));
    }
    const Expr value = element(subscripts);
    return conditions.empty() ? value
                              : select(conjunction(conditions), value, number(value.type(), 0));
  }

  /// `e` with only the checks that every schedule makes, or with `defers` none.
  Expr kept(const Expr& e, bool defers) {
    if (defers || sure_.may_skip_part(e, *stage_)) return clamped(e);
    if (const auto* choice = e.as<Select>()) {
      return select(kept(choice->condition, sure_.may_skip_condition(*choice)),
                    kept(choice->if_true, false), kept(choice->if_false, false));
    }
    return map_children(e, [&](const Expr& child) { return kept(child, false); });
  }

  // Faults.

  /// Those of the elements that `e` reads, and of the checks that `kept` takes out of it.
  Faults faults_of(const Expr& e, bool defers) {
    defers = defers || sure_.may_skip_part(e, *stage_);
    if (const auto* choice = e.as<Select>()) return faults_of(*choice, defers);
    Faults faults;
    each_child(e, [&](const Expr& child) { add_all(faults, faults_of(child, defers)); });
    if (const auto* check = e.as<CheckedIndex>(); check != nullptr && defers && can_fail(*check)) {
      add_all(faults,
              {fault_unless_inside(clamped(check->value), check->extent, number_of(check->place))});
    }
    const auto* read = e.as<Load>();
    if (read == nullptr || !records_.contains(read->buffer)) return faults;
    const Record& record = records_.at(read->buffer);
    add_all(faults, {clamped_read(*read, [&](const std::vector<Expr>& at) {
              return load(record.buffer,
                          mapped(record.dimensions, [&](size_t d) { return at[d]; }));
            })});
    return faults;
  }

  Faults faults_of(const Select& choice, bool defers) {
    Faults faults = faults_of(choice.condition, defers || sure_.may_skip_condition(choice));
    // One that the condition has anyway need not wait for it.
    const auto of_side = [&](const Expr& side) {
      Faults all = faults;
      add_all(all, faults_of(side, defers));
      return Faults(all.begin() + std::ssize(faults), all.end());
    };
    const Faults if_true = of_side(choice.if_true);
    const Faults if_false = of_side(choice.if_false);
    if (!if_true.empty() || !if_false.empty())
      add_all(faults, of_choice(clamped(choice.condition), if_true, if_false));
    return faults;
  }

  int64_t number_of(const std::string& place) {
    const auto [entry, is_new] = numbers_.emplace(place, std::ssize(places_) + 1);
    if (is_new) places_.push_back(place);
    return entry->second;
  }

  /// The checks that a fault may name.
  void collect_numbers(const Expr& fault, std::set<int64_t>& numbers) const {
    if (const auto own = as_int(fault)) {
      if (*own != 0) numbers.insert(*own);
    } else if (const auto* read = fault.as<Load>()) {
      if (const auto found = named_in_.find(read->buffer); found != named_in_.end())
        numbers.insert(found->second.begin(), found->second.end());
    } else if (const auto* choice = fault.as<Select>()) {
      collect_numbers(choice->if_true, numbers);
      collect_numbers(choice->if_false, numbers);
    } else {
      each_child(fault, [&](const Expr& child) { collect_numbers(child, numbers); });
    }
  }

  /// 0, unless it fails the call as the check that a fault names would have.
  Expr raised(const Faults& faults) const {
    Faults checks;
    for (const Expr& fault : faults) {
      std::set<int64_t> numbers;
      collect_numbers(fault, numbers);
      for (const int64_t own : numbers) {
        checks.push_back(cast(kFault, fail_if(eq(fault, number(kFault, own)), places_[own - 1])));
      }
    }
    return greatest(checks);
  }

  // Stages.

  /// The stage's new value. Each of its outer conditions is a part of its own, which needs no loop
  /// over the axis that it confines.
  Expr settled(const Expr& e, std::vector<Expr> conditions, std::vector<Part>& parts) {
    const bool defers = !sure_.is_wholly_used(*stage_);
    // What a scatter has left in its target so far is known only to that stage.
    const auto reads_target = [&](const Expr& part) {
      return stage_->role == BlockRole::update && loads_from(part, stage_->buffer);
    };
    const auto add_part = [&](Faults faults) {
      if (faults.empty()) return;
      Part& part = parts.emplace_back(Part{conditions, std::move(faults)});
      visit_exprs(e, [&](const Expr& inner) {
        if (const Axis* axis = confined_axis(inner, *stage_)) part.confined.push_back(axis);
      });
    };
    const auto* choice = e.as<Select>();
    if (choice != nullptr && !reads_target(choice->condition) &&
        faults_of(choice->if_false, true).empty()) {
      const bool skips = defers || sure_.may_skip_condition(*choice);
      add_part(faults_of(choice->condition, skips));
      conditions.push_back(clamped(choice->condition));
      return select(kept(choice->condition, skips), settled(choice->if_true, conditions, parts),
                    choice->if_false);
    }
    Faults faults = faults_of(e, defers);
    if (any_of(faults, reads_target))
      return select(eq(raised(faults), number(kFault, 0)), kept(e, defers), number(e.type(), 0));
    add_part(std::move(faults));
    return kept(e, defers);
  }

  /// `fault` where the part is evaluated, for some value of each of the `hidden` axes that it does
  /// not use. Empty if that is nowhere.
  Expr where_evaluated(Part part, const Expr& fault, const std::vector<const Axis*>& hidden) const {
    const auto count_uses = [&](const Var& var) {
      int64_t count = uses(fault, var) ? 1 : 0;
      for (const Expr& condition : part.conditions)
        visit<Variable>(condition, [&](const Variable& v) { count += v.id == var->id ? 1 : 0; });
      return count;
    };
    // Some element of a scatter's target has its address, if that is in range.
    for (Expr& condition : part.conditions) {
      condition = conjunction(mapped(conjuncts(condition), [&](const Expr& test) {
        const Binary* address = as_binary(test, BinaryOp::eq);
        for (const Axis* axis : hidden) {
          if (address != nullptr && axis->var.same_as(address->a) && count_uses(axis->var) == 1)
            return is_inside(address->b, axis->extent);
        }
        return test;
      }));
    }
    std::vector<Expr> conditions;
    for (const Axis* axis : hidden) {
      if (contains(part.confined, axis) && count_uses(axis->var) == 0) continue;
      if (is_const(axis->extent, 0)) return {};
      if (count_uses(axis->var) == 0 && !facts_.proves(lt(0, axis->extent)))
        conditions.push_back(lt(0, axis->extent));
    }
    append(conditions, part.conditions);
    return where(conditions, fault, number(kFault, 0));
  }

  /// The stage's axes of that kind that `e` uses.
  std::vector<Axis> axes_in(const Expr& e, AxisKind kind) const {
    return filtered(stage_->axes,
                    [&](const Axis& axis) { return axis.kind == kind && uses(e, axis.var); });
  }

  /// What a stage without the spatial axes that `e` lacks must ask, since those may be empty.
  std::vector<Expr> has_elements(const Expr& e) const {
    std::vector<Expr> conditions;
    for (const Axis& axis : stage_->axes) {
      if (axis.kind == AxisKind::spatial && !uses(e, axis.var) &&
          !facts_.proves(lt(0, axis.extent)))
        conditions.push_back(lt(0, axis.extent));
    }
    return conditions;
  }

  void add_checks(const std::vector<Part>& parts) {
    const auto hidden = mapped(stage_->axes, [](const Axis& axis) { return &axis; });
    for (int count = 0; const Part& part : parts) {
      const Expr term = where_evaluated(part, raised(part.faults), hidden);
      if (!term.defined()) continue;
      std::vector<Axis> axes = axes_in(term, AxisKind::spatial);
      append(axes, axes_in(term, AxisKind::reduction));
      // Nothing reads it, and only a reduction cannot be inlined away.
      if (axes.empty()) axes.push_back({new_var("once"), 1});
      for (Axis& axis : axes) axis.kind = AxisKind::reduction;
      const std::string suffix = count++ == 0 ? "" : fmt::format(".{}", count - 1);
      stages_.define(stages_.new_temp(stage_->name + ".check" + suffix, kFault, {}, 0),
                     std::move(axes), term, Reducer::max);
    }
  }

  void declare_faults(const Draft& stage, const std::vector<Axis>& axes) {
    Record& record = records_[stage.buffer];
    record.buffer = stages_.new_temp(stage.name + ".fault", kFault, axes, 0);
    for (size_t d = 0; d < stage.axes.size(); ++d) {
      if (any_of(axes, [&](const Axis& axis) { return axis.var.same_as(stage.axes[d].var); }))
        record.dimensions.push_back(d);
    }
  }

  void add_faults(const std::vector<Part>& parts) {
    std::vector<const Axis*> hidden;
    for (const Axis& axis : stage_->axes) {
      if (axis.kind == AxisKind::reduction) hidden.push_back(&axis);
    }
    Faults faults;
    for (const Part& part : parts) {
      Expr fault = where_evaluated(part, greatest(part.faults), hidden);
      if (!fault.defined()) continue;
      fault = where(has_elements(fault), fault, number(kFault, 0));
      if (const auto terms = axes_in(fault, AxisKind::reduction); !terms.empty()) {
        std::vector<Axis> axes = axes_in(fault, AxisKind::spatial);
        const Buffer worst = stages_.new_temp(
            fmt::format("{}.fault.{}", stage_->name, faults.size()), kFault, axes, 0);
        collect_numbers(fault, named_in_[worst]);
        const Expr term = std::exchange(fault, load(worst, indices_of(axes)));
        append(axes, terms);
        stages_.define(worst, std::move(axes), term, Reducer::max);
      }
      faults.push_back(std::move(fault));
    }
    const bool is_scan = contains(scanned_, stage_->buffer) && records_.contains(stage_->buffer);
    if (faults.empty() && !is_scan) return;
    const Expr fault = greatest(faults);
    const std::vector<Axis> axes = is_scan ? stage_->axes : axes_in(fault, AxisKind::spatial);
    if (!is_scan) declare_faults(*stage_, axes);
    const Buffer& buffer = records_.at(stage_->buffer).buffer;
    std::set<int64_t> numbers;
    collect_numbers(fault, numbers);
    named_in_[buffer] = std::move(numbers);
    if (!scanned_.empty() && !is_scan) within_steps_.push_back(buffer);
    stages_.define(buffer, axes, fault);
  }

  Stages& stages_;
  const SureChecks& sure_;
  Facts facts_;
  const Draft* stage_ = nullptr;
  std::vector<Buffer> scanned_;       // By the scan that the stage belongs to, if any.
  std::vector<Buffer> within_steps_;  // The faults of its reductions.
  std::map<Buffer, Record> records_;
  std::map<Buffer, std::set<int64_t>> named_in_;  // For each tensor of faults.
  std::vector<std::string> places_;               // Of the checks, which are numbered from 1.
  std::map<std::string, int64_t> numbers_;
};

}  // namespace

void settle_checks(Stages& stages, const Func& func) {
  if (!stages.has_checks()) return;
  std::vector<Nest> nests = stages.take_nests();
  const SureChecks sure(func, nests);
  Settler settler(stages, func, sure);
  for (Nest& nest : nests) settler.add(std::move(nest));
}

}  // namespace tw::program
