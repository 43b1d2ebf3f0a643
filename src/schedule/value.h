// The operands and results of schedule steps.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <tuple>
#include <variant>
#include <vector>

namespace tw {

/// A result of an earlier step. It means something only to the schedule that gave it, and to
/// copies of that schedule.
template <class Tag>
struct Result {
  uint64_t step = 0;  ///< The identity of the step that gave it.
  int32_t slot = -1;  ///< Its position among all the results of the trace.
  bool operator==(const Result&) const = default;
};

using LoopRef = Result<struct LoopTag>;
using BlockRef = Result<struct BlockTag>;
/// A sampled integer. An operand keeps this link, so a changed decision reaches it on replay.
using SampleRef = Result<struct SampleTag>;
using LoopOrBlock = std::variant<LoopRef, BlockRef>;

/// An operand as Python or JSON would hold it. `std::monostate` is `None`.
///
/// An index map is the list `[rank, e0, e1, ...]`. Each `e` is an integer, a `SampleRef`,
/// `["index", n]` for the map's nth argument, or `[op, a, b]` with "+", "-", "*", "//" or "%".
struct TraceValue : std::variant<std::monostate, bool, int64_t, double, std::string, LoopRef,
                                 BlockRef, SampleRef, std::vector<TraceValue>> {
  using List = std::vector<TraceValue>;
  using variant::variant;

  TraceValue(int number) : variant(int64_t{number}) {}
  template <class T>
    requires(!std::is_same_v<T, TraceValue>)
  TraceValue(const std::vector<T>& items) : variant(List(items.begin(), items.end())) {}
  template <class T>
  TraceValue(const std::optional<T>& item) : TraceValue(item ? TraceValue(*item) : TraceValue()) {}
  template <class A, class B>
  TraceValue(const std::variant<A, B>& either)
      : TraceValue(std::visit([](const auto& item) { return TraceValue(item); }, either)) {}

  template <class T>
  const T* as() const {
    return std::get_if<T>(this);
  }
};

/// The operand for a field of type `T`, where it holds samples that a `T` would lose.
template <class T>
struct Encoded {
  TraceValue value;
};

class Editor;

// Of a struct `P` of "schedule/primitives.h":
template <class P>
using ResultOf = decltype(std::declval<P&>().apply(std::declval<Editor&>()));
template <class P>
using FieldsOf = decltype(std::declval<P&>().fields());
template <class P>
constexpr size_t required_count() {
  if constexpr (requires { P::optional_count; })
    return std::tuple_size_v<FieldsOf<P>> - P::optional_count;
  return std::tuple_size_v<FieldsOf<P>>;
}

}  // namespace tw
