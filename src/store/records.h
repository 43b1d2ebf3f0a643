// What the tuning database holds.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "schedule/trace.h"
#include "support/arithmetic.h"
#include "support/fields.h"

namespace tw {

/// An open size's range, and the greatest value in it that a schedule is for.
struct RangePart {
  int64_t lo = 0;
  int64_t hi = 0;
  int64_t up_to = 0;
  TW_FIELDS(lo, hi, up_to)

  auto operator<=>(const RangePart&) const = default;
};

/// All that a tuned schedule depends on.
struct RecordKey {
  std::string kernel;  ///< The canonical text, which begins with the version of its form.
  std::map<std::string, int64_t> sizes;
  std::set<std::string> constants;  ///< Which inputs are constant.
  Arithmetic arithmetic = Arithmetic::standard;
  std::string target;  ///< `identity(target)`.
  int threads = 1;
  std::map<std::string, RangePart> ranges;  ///< The sizes that are open.
  TW_FIELDS(kernel, sizes, constants, arithmetic, target, threads, ranges)

  auto operator<=>(const RecordKey&) const = default;
};

/// The kernel's name, or nothing if its text shows none.
std::string kernel_name(const RecordKey& key);
/// For example "K=384 M=1..512 (up to 64)".
std::string describe_sizes(const RecordKey& key);

/// How a schedule was found, over all the searches that led to it.
struct History {
  struct Point {
    double seconds = 0;  ///< Of tuning.
    double best_us = 0;
  };

  std::vector<Point> progress;          ///< One for each change of the best schedule.
  std::map<std::string, int> rejected;  ///< From reason to count.
  /// The open sizes of the calls whose geometric mean a time is. Empty if none is open.
  std::vector<std::map<std::string, int64_t>> timed_at;
};

struct Record {
  Trace trace;
  double best_us = 0;
  double default_us = 0;
  int trials = 0;
  double seconds = 0;
  bool by_hand = false;  ///< It is from a user's own space. This is not stored.
  History history;
  /// False for one that was imported and has not yet been run.
  bool checked = true;
  std::string stored_at;  ///< In UTC: "2026-01-31 23:59:59". Empty for the present.
  /// Identifies the default schedule that `default_us` is of. Empty if that is not known.
  std::string default_hash;
  /// It was tuned at the standard level, and is offered under `approximate`. This is not stored.
  bool borrowed = false;
  bool imported = false;
  /// It is offered for another machine, whose default this one cannot work out. This is not stored.
  bool from_afar = false;
};

struct Entry {
  RecordKey key;
  Record record;
};

/// The key that a schedule belongs under. It is `key`, unless that is of the standard level and the
/// schedule needs more: a user's space may hold such a one, and so may a database of version 2.
RecordKey key_for(RecordKey key, const Trace& trace);

/// Whether two texts of kernels are one program, so that a schedule of one serves the other. The
/// compiler writes a model's kernels, and one release may spell them differently from the next.
bool is_same_program(const std::string& a, const std::string& b);

/// Where the time of a tuned model goes.
struct ModelProfile {
  struct Kernel {
    std::string label;
    int count = 1;       ///< How many of the model's steps run it.
    double seconds = 0;  ///< Of all those steps, in one call.
    RecordKey key;
  };

  std::string name;
  std::map<std::string, int64_t> sizes;  ///< Those that it was timed at.
  std::string target;
  int threads = 1;
  double default_us = 0;
  double best_us = 0;
  std::vector<Kernel> kernels;
  /// By label, the graph decisions that its searches have settled.
  std::map<std::string, int64_t> decisions;
};

}  // namespace tw
