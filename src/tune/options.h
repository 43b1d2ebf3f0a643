// What a caller says of a tuning run.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "search/search.h"
#include "tilewright/tensor.h"

namespace tw {

class Cluster;

struct TuneProgress {
  int trials = 0;
  double seconds = 0;
  double default_us = 0;
  double best_us = 0;
};

/// The callbacks are only called on the thread that tunes.
struct TuneOptions {
  std::optional<double> seconds;  ///< A wall-clock budget. Give this, `trials` or both.
  std::optional<int> trials;      ///< A cap on measured candidates, the default one included.
  SearchOptions search;           ///< The seed, a user's space and its first try.

  /// A program that calls `worker_main`, followed by its arguments.
  std::vector<std::string> worker;
  Device device;          ///< Where candidates run, if the target is a GPU.
  bool is_named = false;  ///< The target is a built-in description, and no real machine's.
  /// Real values of inputs and constants in host memory, by name. The others are generated.
  std::map<std::string, TensorView> tensors;
  /// If set, candidates are built and measured there. A search begins once it has a server.
  std::shared_ptr<Cluster> cluster;

  std::function<void(const TuneProgress&)> progress;
  /// Polled at least every 100 ms. Once it says so, tuning ends with the best so far. If it
  /// throws, the worker is stopped and the exception passes through.
  std::function<bool()> cancelled;
  /// Told of what the user should see even if tuning succeeds, such as a wrong result.
  std::function<void(const std::string&)> warn;
};

}  // namespace tw
