// Scheduling by hand. What is in the namespace `experimental` may change between releases.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "tilewright/compile.h"

namespace tw::experimental {

/// A result of a step. It means something only to the schedule that gave it, and to its copies.
template <class Tag>
struct Handle {
  uint64_t step = 0;
  int32_t slot = -1;
  bool operator==(const Handle&) const = default;
};

using Loop = Handle<struct ToLoop>;
using Block = Handle<struct ToBlock>;
using Sample = Handle<struct ToSample>;

/// An operand or a result of a primitive. The default value stands for Python's `None`.
///
/// An index map is the list `[rank, e0, e1, ...]`. Each `e` is an integer, a `Sample`,
/// `["index", n]` for the map's nth argument, or `[op, a, b]` with "+", "-", "*", "//" or "%".
struct Value : std::variant<std::monostate, bool, int64_t, double, std::string, Loop, Block, Sample,
                            std::vector<Value>> {
  using List = std::vector<Value>;
  using variant::variant;

  /// An item of a list.
  const Value& operator[](size_t position) const { return std::get<List>(*this).at(position); }
};

struct ScheduleOptions {
  /// A size that is not here and has no default stays symbolic: one piece of code serves it.
  std::map<std::string, int64_t> sizes;
  std::set<std::string> constants;  ///< The inputs whose values will be given to `compile`.
  std::string target = "cpu";
  int threads = 0;    ///< 0 for all that the process may use.
  uint64_t seed = 0;  ///< What sampling steps draw from.
  bool strict = false;
  std::map<std::string, SizeRange> ranges;  ///< Sizes that stay symbolic within bounds.
  bool approximate = false;
};

/// A program's loop nests and the steps that have rearranged them. A step keeps the program's
/// meaning, or throws a `ScheduleError` and changes nothing. Copies are independent.
class Schedule {
 public:
  explicit Schedule(const Program& program, const ScheduleOptions& options = {});
  Schedule(const Schedule& other);
  Schedule& operator=(const Schedule& other);
  ~Schedule();

  const Program& program() const;

  /// Applies the primitive of that name. Trailing operands with defaults may be left out.
  Value apply(std::string_view primitive, const std::vector<Value>& operands);

  std::string name(Loop loop) const;
  std::string name(Block block) const;
  /// Nothing if it is not a constant.
  std::optional<int64_t> extent(Loop loop) const;
  int64_t value(Sample sample) const;

  /// The loop nests as they stand.
  std::string to_string() const;
  /// The steps so far, as Python that repeats them on a schedule named `s`.
  std::string to_python() const;
  /// The steps so far, for `replay`.
  std::string to_json() const;
  /// Applies all the saved steps or, if one is refused, none.
  void replay(std::string_view json);

 private:
  friend struct tw::Internals;
  struct State;
  explicit Schedule(std::unique_ptr<State> state);
  std::unique_ptr<State> state_;
};

/// Compiles `schedule` as it stands. With a budget or a number of trials, searches over the
/// decisions of its sampling steps.
Kernel compile(const Schedule& schedule, const CompileOptions& options = {});

/// A search space: it schedules the plain loop nests, and leaves decisions to sampling steps.
/// A `ScheduleError` rejects one candidate; any other exception ends the search.
using Space = std::function<void(Schedule&)>;

/// Searches `space` in place of the built-in rules. `options` must give a budget or trials.
Kernel compile(const Program& program, const Space& space, const CompileOptions& options);

}  // namespace tw::experimental
