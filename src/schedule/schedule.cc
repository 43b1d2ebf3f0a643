#include "schedule/schedule.h"

#include <map>

#include "schedule/catalog.h"
#include "schedule/editor.h"

namespace tw {
namespace {

std::string indented(std::string_view text) {
  std::string result;
  for (size_t end = text.find('\n'); end != std::string_view::npos; end = text.find('\n')) {
    result += "    " + std::string(text.substr(0, end + 1));
    text.remove_prefix(end + 1);
  }
  return result;
}

void fill_defaults(const Primitive& primitive, std::vector<TraceValue>& operands) {
  if (operands.size() > primitive.parameters.size()) {
    refuse(nullptr, "it takes at most {} arguments, not {}", primitive.parameters.size(),
           operands.size());
  }
  for (size_t i = operands.size(); i < primitive.parameters.size(); ++i) {
    const Parameter& parameter = primitive.parameters[i];
    if (!parameter.fallback) refuse(nullptr, "the argument '{}' is missing", parameter.name);
    operands.push_back(*parameter.fallback);
  }
}

/// The slot of a handle of any kind, or -1.
int32_t slot_of(const TraceValue& value) {
  if (const auto* loop = value.as<LoopRef>()) return loop->slot;
  if (const auto* block = value.as<BlockRef>()) return block->slot;
  const auto* sample = value.as<SampleRef>();
  return sample != nullptr ? sample->slot : -1;
}

/// Carries the handles of a recorded trace over to the schedule that replays it.
class Translation {
 public:
  TraceValue operand(const TraceValue& recorded) const {
    if (const auto* list = recorded.as<TraceValue::List>())
      return mapped(*list, [&](const TraceValue& item) { return operand(item); });
    if (slot_of(recorded) < 0) return recorded;
    const auto found = handles_.find(slot_of(recorded));
    if (found == handles_.end() || found->second.index() != recorded.index()) {
      throw ScheduleError("it uses a handle that no earlier step gave");
    }
    return found->second;
  }

  void result(const TraceValue& recorded, const TraceValue& actual) {
    const auto* list = recorded.as<TraceValue::List>();
    if (recorded.index() != actual.index() ||
        (list != nullptr && list->size() != actual.as<TraceValue::List>()->size())) {
      throw ScheduleError("it gives other results than were recorded; is it for another kernel?");
    }
    for (size_t i = 0; list != nullptr && i < list->size(); ++i) {
      result((*list)[i], (*actual.as<TraceValue::List>())[i]);
    }
    if (slot_of(recorded) >= 0) handles_[slot_of(recorded)] = actual;
  }

 private:
  std::map<int32_t, TraceValue> handles_;
};

template <class Lookup>
auto looked_up(const ScheduleState& state, const Lookup& lookup) {
  try {
    return lookup(Editor(state));
  } catch (const Refusal& refusal) {
    throw ScheduleError(refusal.reason);
  }
}

}  // namespace

Schedule::Schedule(Func func, Target target, uint64_t seed, Arithmetic arithmetic)
    : state_(new ScheduleState{std::make_shared<Version>(std::move(func)), std::move(target),
                               arithmetic, Random(seed)}) {}

Schedule::Schedule(program::Instance instance, Target target, uint64_t seed, Arithmetic arithmetic)
    : Schedule(Func(), std::move(target), seed, arithmetic) {
  const auto own = std::make_shared<const program::Instance>(std::move(instance));
  state_->current = std::make_shared<Version>(to_func(*own), own);
}

Schedule::Schedule(const Schedule& other) : state_(std::make_unique<ScheduleState>(*other.state_)) {
  // An outline fills its tables on demand, so threads cannot share one.
  state_->current = std::make_shared<Version>(other.func(), other.state_->current->instance);
}

Schedule& Schedule::operator=(const Schedule& other) {
  Schedule copy(other);
  std::swap(state_, copy.state_);
  return *this;
}

Schedule::~Schedule() = default;

const Func& Schedule::func() const { return state_->current->func; }
const Target& Schedule::target() const { return state_->target; }
const Trace& Schedule::trace() const { return state_->trace; }
Arithmetic Schedule::arithmetic() const { return state_->arithmetic; }
const program::Instance* Schedule::instance() const { return state_->current->instance.get(); }
void Schedule::set_chooser(Chooser chooser) { state_->chooser = std::move(chooser); }

size_t Schedule::choose(const Choice& choice) {
  return state_->chooser ? state_->chooser(choice) : state_->random.weighted(choice.weights);
}

TraceValue Schedule::apply(std::string_view primitive, std::vector<TraceValue> operands) {
  const Primitive* entry = find_primitive(primitive);
  if (entry == nullptr) throw ScheduleError(fmt::format("there is no primitive '{}'", primitive));
  TraceStep step{std::string(primitive), std::move(operands)};
  Editor editor(*state_);
  const auto refused = [&](const Site* site, std::string_view reason) {
    return ScheduleError(fmt::format("{} refused: {}\n{}  at step {}: {}", primitive, reason,
                                     indented(editor.show(site)), trace().steps.size() + 1,
                                     describe(step)));
  };
  try {
    fill_defaults(*entry, step.operands);
    if (entry->arithmetic != nullptr && arithmetic() == Arithmetic::strict &&
        entry->arithmetic(step.operands) != Arithmetic::strict)
      refuse(nullptr, "it changes the arithmetic; compile without strict");
    step.result = entry->apply(editor, step.operands);
    editor.commit(*state_, step);
  } catch (const Refusal& refusal) {
    throw refused(refusal.site, refusal.reason);
  } catch (const Error& error) {
    throw refused(nullptr, error.what());
  }
  return step.result;
}

void Schedule::replay(const Trace& trace, bool redraw) {
  Schedule next = *this;
  Translation translation;
  for (const TraceStep& step : trace.steps) {
    try {
      std::vector<TraceValue> operands =
          std::get<TraceValue::List>(translation.operand(step.operands));
      const Primitive* primitive = redraw ? find_primitive(step.primitive) : nullptr;
      if (primitive != nullptr && primitive->decision.value_or(SIZE_MAX) < operands.size())
        operands[*primitive->decision] = {};
      translation.result(step.result, next.apply(step.primitive, std::move(operands)));
    } catch (const ScheduleError& error) {
      throw ScheduleError(fmt::format("step {} of the trace cannot be replayed: {}",
                                      &step - trace.steps.data() + 1, error.what()));
    }
  }
  std::swap(state_, next.state_);
}

Ref<For> Schedule::get(LoopRef loop) const {
  return looked_up(*state_,
                   [&](const Editor& editor) { return Ref<For>(*editor.loop(loop)->stmt); });
}

Ref<Block> Schedule::get(BlockRef block) const {
  return looked_up(*state_,
                   [&](const Editor& editor) { return Ref<Block>(*editor.block(block)->stmt); });
}

int64_t Schedule::get(SampleRef sample) const {
  return looked_up(*state_, [&](const Editor& editor) { return editor.resolve(sample); });
}

}  // namespace tw
