// The operands and results of schedule steps.
#pragma once

#include <cstdint>
#include <string>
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

/// An operand as Python or JSON would hold it. `std::monostate` is `None`.
///
/// An index map is the list `[rank, e0, e1, ...]`. Each `e` is an integer, a `SampleRef`,
/// `["index", n]` for the map's nth argument, or `[op, a, b]` with "+", "-", "*", "//" or "%".
struct Value : std::variant<std::monostate, bool, int64_t, double, std::string, LoopRef, BlockRef,
                            SampleRef, std::vector<Value>> {
  using List = std::vector<Value>;
  using variant::variant;

  Value(int number) : variant(int64_t{number}) {}
  template <class T>
    requires(!std::is_same_v<T, Value>)
  Value(const std::vector<T>& items) : variant(List(items.begin(), items.end())) {}

  template <class T>
  const T* as() const {
    return std::get_if<T>(this);
  }
};

}  // namespace tw
