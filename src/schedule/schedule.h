// A function under scheduling, and the trace that made it so.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "ir/func.h"
#include "program/stages/to_func.h"
#include "schedule/trace.h"
#include "support/lists.h"
#include "target/target.h"

namespace tw {

/// An open decision of a sampling step.
struct Choice {
  /// Names the decision across runs of one search space: the step's label, else its ordinal.
  std::string label;
  std::vector<std::vector<int64_t>> options;  ///< Each is one number, or a list of tile sizes.
  std::vector<double> weights;                ///< One for each option; the largest is the default.
  bool changes_packing = false;  ///< Whether it can change what is computed once, from constants.
  /// Whether the default is the option under which the whole schedule has the lowest price.
  bool is_priced = false;
  TW_FIELDS(label, options, weights, changes_packing, is_priced)
};

/// Picks one of a choice's options, by position.
using Chooser = std::function<size_t(const Choice&)>;

struct ScheduleState;

/// Each step is a transaction: it keeps the function's meaning, or throws a `ScheduleError` and
/// leaves the schedule as it was. Copies are cheap and independent.
class Schedule {
 public:
  /// It starts from the plain loop nests. Sampling steps draw from `seed`. The rules keep within
  /// `arithmetic`. A user who names a step grants what it needs, except under `strict`.
  Schedule(program::Instance instance, Target target, uint64_t seed = 0,
           Arithmetic arithmetic = Arithmetic::standard);
  /// For loops that come from no program, and so cannot be rewritten.
  Schedule(Func func, Target target, uint64_t seed = 0,
           Arithmetic arithmetic = Arithmetic::standard);
  Schedule(const Schedule& other);
  Schedule& operator=(const Schedule& other);
  ~Schedule();

  const Func& func() const;
  const Target& target() const;
  const Trace& trace() const;
  Arithmetic arithmetic() const;
  /// What `func` is the plain loops of, or null once a step has changed them.
  const program::Instance* instance() const;

  /// Applies a primitive of "schedule/catalog.h". Trailing operands with defaults may be left out.
  TraceValue apply(std::string_view primitive, std::vector<TraceValue> operands);
  /// The same for a struct of "schedule/primitives.h". Operands that do not suit its fields do not
  /// compile.
  template <class P, class... Given>
  ResultOf<P> apply(const Given&... given) {
    static_assert(sizeof...(Given) >= required_count<P>(), "an operand is missing");
    const TraceValue result = [&]<size_t... kField>(std::index_sequence<kField...>) {
      return apply(P::called,
                   std::vector<TraceValue>{
                       operand<std::decay_t<std::tuple_element_t<kField, FieldsOf<P>>>>(given)...});
    }(std::index_sequence_for<Given...>());
    if constexpr (!std::is_void_v<ResultOf<P>>) return handles<ResultOf<P>>(result);
  }

  /// Applies all the steps or, if one is refused, none. With `redraw`, sampling steps are decided
  /// afresh instead of as recorded.
  void replay(const Trace& trace, bool redraw = false);

  /// Lets `chooser` make the decisions that sampling steps leave open, in place of chance.
  void set_chooser(Chooser chooser);
  /// Decides as a sampling step would, and records nothing.
  size_t choose(const Choice& choice);

  // What handles stand for. These record nothing; a stale or foreign handle is a `ScheduleError`.
  Ref<For> get(LoopRef loop) const;
  Ref<Block> get(BlockRef block) const;
  int64_t get(SampleRef sample) const;

 private:
  template <class Field>
  static TraceValue operand(const Field& given) {
    return given;
  }
  template <class Field>
  static TraceValue operand(const Encoded<Field>& given) {
    return given.value;
  }
  template <class T>
  static T handles(const TraceValue& result) {
    if constexpr (requires { typename T::value_type; }) {
      return mapped(std::get<TraceValue::List>(result), handles<typename T::value_type>);
    } else {
      return std::get<T>(result);
    }
  }

  std::unique_ptr<ScheduleState> state_;
};

}  // namespace tw
