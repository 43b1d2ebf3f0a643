#include "tilewright/schedule.h"

#include "api/internals.h"
#include "api/settings.h"
#include "api/signature.h"
#include "ir/print.h"
#include "runtime/safe_points.h"
#include "schedule/schedule.h"
#include "support/lists.h"

namespace tw {
namespace {

/// The two forms have the same alternatives in the same order.
template <class To, class From, size_t kIndex = 0>
To convert(const From& from) {
  static_assert(std::variant_size_v<typename To::variant> ==
                std::variant_size_v<typename From::variant>);
  using Item = std::variant_alternative_t<kIndex, typename To::variant>;
  const auto* item = std::get_if<kIndex>(&from);
  if constexpr (std::is_same_v<Item, typename To::List>) {
    return mapped(*item, convert<To, From>);
  } else {
    if (item == nullptr) return convert<To, From, kIndex + 1>(from);
    if constexpr (requires { item->slot; }) {
      return Item{item->step, item->slot};
    } else {
      return *item;
    }
  }
}

}  // namespace

experimental::Value to_public(const TraceValue& value) {
  return convert<experimental::Value>(value);
}

struct experimental::Schedule::State {
  Program program;
  Presets presets;  ///< Its sizes include the defaults.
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

const Presets& Internals::presets_of(const experimental::Schedule& schedule) {
  return schedule.state_->presets;
}

void Internals::lend(Schedule& schedule, const Program& program, const Presets& presets,
                     const experimental::Space& space) {
  using State = experimental::Schedule::State;
  const auto loan = std::make_shared<char>();
  experimental::Schedule lent(std::make_unique<State>(State{program, presets, schedule, loan}));
  space(lent);
  schedule = lent.state_->steps;
}

namespace experimental {

Schedule::Schedule(const Program& program, const ScheduleOptions& options) {
  const CompilerSection section;
  const KernelSource& text = Internals::text_of(program);
  Presets presets{options.sizes,     options.ranges,
                  options.constants, options.target,
                  options.threads,   arithmetic_of(options.strict, options.approximate)};
  for (const auto& [name, value] : text.defaults()) {
    if (!presets.ranges.contains(name)) presets.sizes.emplace(name, value);
  }
  const Signature checked(Internals::source_of(program)->interface(), presets.constants,
                          {.given = presets.sizes, .ranges = presets.ranges});
  const tw::Schedule plain(text.instance(checked.fixed(), presets.constants, checked.ranges()),
                           find_machine(presets.target, presets.threads).target, options.seed,
                           presets.arithmetic);
  state_ = std::make_unique<State>(State{program, std::move(presets), plain});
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
  return to_public(state_->edit().apply(primitive, mapped(operands, convert<TraceValue, Value>)));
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
