// Finds a fast schedule by measuring candidates, and keeps none that it has not checked.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "search/search.h"
#include "store/records.h"
#include "tilewright/tensor.h"
#include "tune/probe.h"

namespace tw {

class Cluster;
struct TuneResult;

struct TuneProgress {
  int trials = 0;
  double seconds = 0;
  double default_us = 0;
  double best_us = 0;
};

/// The callbacks are only called on the thread that called `tune`.
struct TuneOptions {
  std::optional<double> seconds;  ///< A wall-clock budget. Give this, `trials` or both.
  std::optional<int> trials;      ///< A cap on measured candidates, the default one included.
  SearchOptions search;           ///< The seed, the strategy, a user's space, a warm start.

  /// A program that calls `worker_main`, followed by its arguments.
  std::vector<std::string> worker;
  Device device;  ///< Where candidates run, if the target is a GPU.
  /// Real values of inputs and constants in host memory, by name. The others are generated.
  std::map<std::string, TensorView> tensors;
  /// The best stored schedule. It is checked and raced with the others, so that the result can
  /// take its place. It is ignored with a user's space.
  std::optional<Trace> stored;
  /// For a part of a range. Every candidate is checked at the first, which must be timed, and the
  /// winner at all. `tensors` may then have other shapes, and are cut or repeated to fit.
  std::vector<Probe> probes;

  /// If set, candidates are built and measured there. The budget begins once it has a station.
  std::shared_ptr<Cluster> cluster;
  /// Where a candidate that crashes or is wrong is saved, if anywhere.
  std::filesystem::path reproducers;
  RecordKey key;  ///< What the plain schedule was made from. A cluster and a reproducer need it.

  std::function<void(const TuneProgress&)> progress;
  /// Polled at least every 100 ms. Once it says so, tuning ends with the best so far. If it
  /// throws, the worker is stopped and the exception passes through.
  std::function<bool()> cancelled;
  /// Told of what the user should see even if tuning succeeds, such as a wrong result.
  std::function<void(const std::string&)> warn;
  /// Given the result so far if its schedule has changed, at most every `checkpoint_seconds`.
  std::function<void(const TuneResult&)> checkpoint;
  double checkpoint_seconds = 10;
};

/// One measured candidate.
struct TrialRecord {
  double seconds = 0;                  ///< Since tuning began.
  std::optional<double> measured_us;   ///< Nothing if it was rejected.
  std::optional<double> predicted_us;  ///< By the learned model, before it saw this candidate.
};

struct TuneResult {
  Trace best;  ///< To be replayed on the plain schedule.
  int trials = 0;
  double seconds = 0;
  /// Both are 0 if tuning was cancelled before anything was measured; `best` is then the default.
  double default_us = 0;
  double best_us = 0;
  bool cancelled = false;
  /// Whether the default and the stored schedule were checked and compared before it ended. If not,
  /// `best` must not be kept.
  bool is_settled = false;
  History history;
  std::vector<TrialRecord> log;
};

/// `plain` has no steps yet, and open sizes only with probes; its target gives the threads. The
/// result is never slower than the default schedule, unless it comes from a user's space.
///
/// Throws an `Error` if the worker cannot be started, if the tensors do not fit the kernel, or if
/// no inputs can be generated that the kernel accepts.
TuneResult tune(const Schedule& plain, const TuneOptions& options);

}  // namespace tw
