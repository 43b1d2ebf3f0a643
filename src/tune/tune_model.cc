#include "tune/tune_model.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <numeric>

#include "runtime/safe_points.h"
#include "support/lists.h"
#include "tune/chosen_routines.h"
#include "tune/fault.h"
#include "tune/timing.h"
#include "tune/trial_run.h"

namespace tw {
namespace {

// A shorter or smaller search finds nothing, so a kernel gets this much or none.
constexpr double kLeastKernelSeconds = 1.5;
constexpr double kLeastKernelTrials = 4;
// The share of the budget that is spent timing the whole model.
constexpr double kRaceShare = 0.06;
constexpr double kLongestRace = 4;
constexpr int kMostRounds = 200;
// A tuner that is killed loses about this many seconds of its work.
constexpr double kLongestUnstored = 90;

using Seconds = std::vector<double>;

double total(const Seconds& parts) { return std::accumulate(parts.begin(), parts.end(), 0.0); }

/// Divides `budget` in proportion to `weights`, among as many of the heaviest as get `least`.
std::vector<double> share_out(const Seconds& weights, double budget, double least) {
  Seconds sorted = weights;
  std::ranges::sort(sorted, std::greater());
  while (sorted.size() > 1 && budget * sorted.back() < least * total(sorted)) sorted.pop_back();
  return mapped(weights, [&](double weight) {
    return weight < sorted.back() ? 0 : budget * weight / total(sorted);
  });
}

class ModelTuner final : ModelTimer {
 public:
  ModelTuner(const Blueprint& blueprint, const Database& database, const TuneOptions& options)
      : blueprint_(blueprint),
        database_(database),
        options_(options),
        trial_(blueprint, options.tensors, options.device),
        tunings_(blueprint.kernels.size()),
        chosen_(blueprint, database, *this) {}

  ModelTuning run() && {
    // Confirming and the last race take about as long as all so far, and twice more.
    const double reserve = 2 * elapsed() + race_seconds();
    note_times();
    search(reserve);
    if (result_.trials == 0 && options_.seconds && !is_cancelled() && options_.warn) {
      options_.warn(fmt::format("compiling and timing '{}' left none of the budget for a search",
                                blueprint_.plan.name));
    }
    confirm();
    result_.routines = chosen_.routines();
    result_.stored = chosen_.is_stored();
    if (chosen_.losses() > 0) result_.rejected["no faster in the model"] = chosen_.losses();
    if (result_.stored && result_.trials > 0) database_.store_profile(profile_for_database());
    result_.seconds = elapsed();
    return std::move(result_);
  }

 private:
  double elapsed() const { return now() - start_; }
  double race_seconds() const {
    return std::min(options_.seconds.value_or(10) * kRaceShare / 3, kLongestRace);
  }
  bool is_cancelled() {
    pass_safe_point();
    result_.cancelled = result_.cancelled || (options_.cancelled && options_.cancelled());
    return result_.cancelled;
  }

  /// For each entrant, the median over rounds of each figure that `measure` gives. They take turns,
  /// so that the machine's drift falls on all alike.
  std::vector<Seconds> race(const std::vector<Routines>& entrants,
                            FunctionRef<Seconds(const LoadedPlan&)> measure) {
    std::deque<LoadedPlan> plans;
    for (const Routines& routines : entrants) plans.emplace_back(link(blueprint_, routines));
    std::vector<std::vector<Seconds>> rounds(plans.size());
    const double deadline = now() + race_seconds();
    for (int round = 0; round < kMostRounds; ++round) {
      for (size_t i = 0; i < plans.size(); ++i) {
        // The first call after another plan's finds its activations out of cache.
        if (round == 0 || plans.size() > 1) measure(plans[i]);
        rounds[i].push_back(measure(plans[i]));
      }
      if (const bool is_over = is_cancelled() || now() > deadline; is_over && round >= 2) break;
    }
    return mapped(rounds, [](const std::vector<Seconds>& figures) {
      Seconds medians(figures[0].size());
      for (size_t i = 0; i < medians.size(); ++i)
        medians[i] = median(mapped(figures, [&](const Seconds& round) { return round[i]; }));
      return medians;
    });
  }

  std::vector<Seconds> time_kernels(const std::vector<Routines>& entrants) override {
    return race(entrants, [&](const LoadedPlan& plan) {
      return kernel_seconds(blueprint_, plan, trial_.call());
    });
  }

  Seconds time_calls(const std::vector<Routines>& entrants) override {
    const auto times = race(entrants, [&](const LoadedPlan& plan) {
      const double start = now();
      plan.run(trial_.call());
      return Seconds{now() - start};
    });
    return mapped(times, [](const Seconds& figures) { return figures[0]; });
  }

  /// The heaviest kernel goes first. What one leaves of its share, or overruns it by, goes to the
  /// rest.
  void search(double reserve) {
    double confirmed_at = now();
    Seconds waiting =
        mapped(chosen_.kernel_seconds(), [](double seconds) { return std::max(seconds, 1e-9); });
    while (total(waiting) > 0 && !is_cancelled()) {
      const size_t kernel = std::ranges::max_element(waiting) - waiting.begin();
      TuneOptions options = options_;
      if (options_.seconds) {
        const double left = *options_.seconds - elapsed() - reserve;
        if (left < kLeastKernelSeconds / 4) return;
        options.seconds = share_out(waiting, left, kLeastKernelSeconds)[kernel];
      }
      if (options_.trials) {
        const double left = *options_.trials - result_.trials;
        if (left < 1) return;
        options.trials = static_cast<int>(
            std::min(std::ceil(share_out(waiting, left, kLeastKernelTrials)[kernel]), left));
      }
      waiting[kernel] = 0;
      tune_kernel(kernel, std::move(options));
      if (now() - confirmed_at < kLongestUnstored || total(waiting) == 0) continue;
      confirm();
      confirmed_at = now();
    }
  }

  void tune_kernel(size_t kernel, TuneOptions options) {
    const auto saved_us = [&](double default_us, double best_us) {
      return best_us > 0 ? chosen_.kernel_seconds()[kernel] * 1e6 * (1 - best_us / default_us) : 0;
    };
    options.tensors.clear();
    options.progress = [&](const TuneProgress& own) {
      if (!options_.progress) return;
      options_.progress({result_.trials + own.trials, elapsed(), result_.default_us,
                         result_.best_us - saved_us(own.default_us, own.best_us)});
    };
    RoutineTuning& tuning = tunings_[kernel];
    try {
      tuning = tune_routine(blueprint_.kernels[kernel], database_, options);
    } catch (const NotTunable& error) {
      // Such as one whose indices only the model's other kernels know how to keep in range.
      if (options_.warn) {
        options_.warn(fmt::format("a kernel was not tuned, since made-up inputs do not suit it: {}",
                                  reworded(blueprint_, kernel, error.what())));
      }
    }
    result_.trials += tuning.trials;
    result_.best_us -= saved_us(tuning.default_us, tuning.best_us);
    result_.cancelled = result_.cancelled || tuning.cancelled;
    for (const auto& [reason, count] : tuning.rejected) result_.rejected[reason] += count;
  }

  void confirm() {
    chosen_.consider(tunings_, /*in_a_hurry=*/is_cancelled());
    std::ranges::fill(tunings_, RoutineTuning());
    note_times();
  }

  void note_times() {
    result_.default_us = chosen_.default_seconds() * 1e6;
    result_.best_us = chosen_.seconds() * 1e6;
  }

  ModelProfile profile_for_database() const {
    const Plan& plan = blueprint_.plan;
    ModelProfile profile = {
        plan.name,      {}, identity(plan.target), plan.target.threads, result_.default_us,
        result_.best_us};
    for (size_t i = 0; i < plan.sizes.size(); ++i)
      profile.sizes[plan.sizes[i].var->name] = trial_.call().sizes[i];
    for (size_t kernel = 0; kernel < chosen_.kernel_seconds().size(); ++kernel) {
      profile.kernels.push_back({label_of(blueprint_, kernel), runs_of(blueprint_, kernel),
                                 chosen_.kernel_seconds()[kernel],
                                 record_key(blueprint_.kernels[kernel])});
    }
    return profile;
  }

  const double start_ = now();
  const Blueprint& blueprint_;
  const Database& database_;
  const TuneOptions& options_;
  TrialRun trial_;
  std::vector<RoutineTuning> tunings_;  // Those that are not confirmed yet.
  ModelTuning result_;
  ChosenRoutines chosen_;  // It times the model as it is made, with the members above.
};

}  // namespace

ModelTuning tune_model(const Blueprint& blueprint, const Database& database,
                       const TuneOptions& options) {
  return ModelTuner(blueprint, database, options).run();
}

}  // namespace tw
