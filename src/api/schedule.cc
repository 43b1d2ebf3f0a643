#include "tilewright/schedule.h"

#include "api/internals.h"
#include "api/values.h"
#include "ir/print.h"
#include "runtime/safe_points.h"
#include "support/lists.h"

namespace tw {

struct experimental::Schedule::State {
  Program program;
  ScheduleSetup setup;  ///< Its sizes include the defaults.
  tw::Schedule steps;
  /// Alive while the search that lent this schedule, or its original, waits for it.
  std::weak_ptr<const void> loan;

  tw::Schedule& edit() {
    // A space may keep a copy, but the search's chooser does not outlive the loan.
    if (loan.expired()) steps.set_chooser(nullptr);
    return steps;
  }
};

const Schedule& Internals::unwrap(const experimental::Schedule& schedule) {
  return schedule.state_->steps;
}

const ScheduleSetup& Internals::setup_of(const experimental::Schedule& schedule) {
  return schedule.state_->setup;
}

void Internals::lend(Schedule& schedule, const Program& program, const ScheduleSetup& setup,
                     const experimental::Space& space) {
  using State = experimental::Schedule::State;
  const auto loan = std::make_shared<char>();
  experimental::Schedule lent(std::make_unique<State>(State{program, setup, schedule, loan}));
  space(lent);
  schedule = lent.state_->steps;
}

namespace experimental {

Schedule::Schedule(const Program& program, const ScheduleOptions& options) {
  const CompilerSection section;
  const KernelSource& source = Internals::source_of(program);
  ScheduleSetup setup = options;
  for (const auto& [name, value] : source.defaults()) {
    if (!setup.ranges.contains(name)) setup.sizes.emplace(name, value);
  }
  const Signature checked(source, setup.constants, {.given = setup.sizes, .ranges = setup.ranges});
  const tw::Schedule plain(source.instantiate(checked.fixed(), setup.constants, checked.ranges()),
                           find_machine(setup.target, setup.threads).target, setup.seed,
                           arithmetic_of(setup.strict, setup.approximate));
  state_ = std::make_unique<State>(State{program, std::move(setup), plain});
}

Schedule::Schedule(std::unique_ptr<State> state) : state_(std::move(state)) {}
Schedule::Schedule(const Schedule& other) : state_(std::make_unique<State>(*other.state_)) {}
Schedule::~Schedule() = default;

Schedule& Schedule::operator=(const Schedule& other) {
  if (this != &other) state_ = std::make_unique<State>(*other.state_);
  return *this;
}

const Program& Schedule::program() const { return state_->program; }

Value Schedule::apply(std::string_view primitive, const std::vector<Value>& operands) {
  const CompilerSection section;
  const auto inward = [](const Value& operand) { return to_internal(operand); };
  return to_public(state_->edit().apply(primitive, mapped(operands, inward)));
}

std::string Schedule::name(Loop loop) const {
  return state_->steps.get(LoopRef{loop.step, loop.slot})->var->name;
}

std::string Schedule::name(Block block) const {
  return state_->steps.get(BlockRef{block.step, block.slot})->name;
}

std::optional<int64_t> Schedule::extent(Loop loop) const {
  return as_int(state_->steps.get(LoopRef{loop.step, loop.slot})->extent);
}

int64_t Schedule::value(Sample sample) const {
  return state_->steps.get(SampleRef{sample.step, sample.slot});
}

std::string Schedule::to_string() const { return tw::to_string(state_->steps.func()); }
std::string Schedule::to_python() const { return state_->steps.trace().to_python(); }
std::string Schedule::to_json() const { return state_->steps.trace().to_json(); }
void Schedule::replay(std::string_view json) {
  const CompilerSection section;
  state_->edit().replay(Trace::from_json(json));
}

}  // namespace experimental
}  // namespace tw
