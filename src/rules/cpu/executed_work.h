// Counting what a nest of lowered code does, without running it.
#pragma once

#include <cstdint>
#include <optional>
#include <unordered_map>

#include "ir/func.h"
#include "target/target.h"

namespace tw {

/// Instructions that start in one cycle.
constexpr double kIssueWidth = 5;

/// The indices at one point of a call. What comes from a tensor is unknown.
class IndexValues {
 public:
  /// The sizes are at their typical values.
  explicit IndexValues(const Func& func);

  void set(const Var& var, std::optional<int64_t> value) { values_[var->id] = value; }
  /// Of a vector, the first lane.
  std::optional<int64_t> of(const Expr& e) const;
  /// How likely a branch is to be taken, with a guess where data says.
  double chance_of(const Expr& condition) const;
  /// How often a loop of that extent runs, with a guess where data says.
  int64_t trips(const Expr& extent) const;

 private:
  std::unordered_map<uint64_t, std::optional<int64_t>> values_;
};

struct Issued {
  double instructions = 0;
  double cycles = 0;  ///< Of one thread, with every operand in its first cache.
};

/// Where bounds or branches depend on a loop, it samples that loop's iterations.
Issued count_instructions(const Stmt& nest, IndexValues& values, const Target& target);

/// The bytes that come into a cache of that size, which starts with nothing of the nest's unless
/// it holds all.
double count_traffic(const Stmt& nest, IndexValues& values, int64_t capacity);

}  // namespace tw
