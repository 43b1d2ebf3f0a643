#include "tune/queue.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <limits>
#include <optional>

#include "runtime/interruption.h"
#include "runtime/safe_points.h"
#include "support/lists.h"
#include "tune/fault.h"
#include "tune/kernel_records.h"
#include "tune/model_race.h"
#include "tune/search_loop.h"
#include "tune/timing.h"

namespace tw {
namespace {

// A search with less than this would hardly get past its default, so fewer tasks are queued.
constexpr double kLeastSeconds = 1.5;
constexpr double kLeastTrials = 8;
/// A budget for a whole number of searches has lost a moment by the time that it is divided.
constexpr double kLostMoment = 0.1;
// Each race of a whole model gets this share of the budget, or these seconds.
constexpr double kRaceShare = 0.02;
constexpr double kLongestRace = 4;
constexpr int kLeastRaceRounds = 3;
/// Compiling what the searches have found takes no more than this share of their time.
constexpr double kRecompileShare = 0.1;
/// A model's graph decisions get up to this share of the budget, and each of their races this.
constexpr double kGraphShare = 0.3;
constexpr double kGraphRaceShare = 0.004;
/// A model's tuner that is killed loses about this many seconds of its work.
constexpr double kLongestUnstored = 90;

struct Queued {
  size_t kernel = 0;
  size_t part = 0;
  double weight = 0;  ///< In a model, the seconds of each call that it answers for.
};

/// A kernel that the budget has reached.
struct Reached {
  Reached(const KernelSpec& spec, const Database& database, bool by_hand)
      : records(spec, database, by_hand), unqueued(records.parts_by_need()) {}

  KernelRecords records;
  std::vector<size_t> unqueued;
  int timed = 0;  ///< How many of its tasks gave a time.
  /// Inputs that suit only some sizes still let the parts that hold those be tuned.
  std::optional<std::string> why_not_tunable;
};

class Queue {
 public:
  Queue(Blueprint blueprint, const Database& database, const TuneOptions& options)
      : blueprint_(std::move(blueprint)), database_(database), options_(options) {}

  TuneResult tune_kernel() && {
    const OwnInterruption searching;
    drain();
    Reached& kernel = reach(0);
    if (kernel.timed == 0 && kernel.why_not_tunable) throw NotTunable(*kernel.why_not_tunable);
    result_.tuned = {kernel.records.found()};
    result_.stored &= !kernel.records.found().empty();
    return finish();
  }

  TuneResult tune_model(const Replan& replan) && {
    const TrialRun trial(blueprint_, options_.tensors, options_.device);
    sizes_ = trial.sizes();
    Routines routines = compile_kernels(blueprint_, database_);
    const double compile_seconds = elapsed();
    const OwnInterruption searching;
    if (replan && !blueprint_.plan.target.gpu) search_graph_first(trial, replan, routines);
    const double race_seconds = std::min(budget() * kRaceShare, kLongestRace);
    const auto timer = [&](const std::vector<Routines>& versions, Timed timed) {
      const auto link_version = [&](const Routines& own) { return link(blueprint_, own); };
      return race(trial, mapped(versions, link_version), timed, race_seconds);
    };
    const double start = elapsed();
    model_.emplace(blueprint_, database_, timer, std::move(routines));
    // The last races take about twice as long as this one, and once more.
    reserve_ = 2 * (elapsed() - start) + race_seconds +
               std::min(compile_seconds, kRecompileShare * budget());
    note_model();
    drain();
    warn_of_untuned_kernels();
    race_model();
    result_.tuned = model_->kept();
    result_.routines = model_->routines();
    if (model_->losses() > 0) result_.rejected["no faster in the model"] = model_->losses();
    return finish();
  }

 private:
  TuneResult finish() {
    result_.seconds = elapsed();
    result_.blueprint = blueprint_;
    return std::move(result_);
  }

  // The budget.

  /// What the lengths of races are shares of.
  double budget() const { return options_.seconds.value_or(10); }
  double elapsed() const { return now() - start_; }
  double seconds_left() const {
    return options_.seconds.value_or(std::numeric_limits<double>::infinity()) - elapsed() -
           reserve_;
  }
  int trials_left() const {
    return options_.trials.value_or(std::numeric_limits<int>::max()) - result_.trials;
  }
  double searches_left() const {
    return std::min(seconds_left() / kLeastSeconds, trials_left() / kLeastTrials);
  }
  /// A lone kernel gets a time, however short the budget.
  bool may_search() const {
    return (!model_ && result_.best_us == 0) ||
           (seconds_left() >= kLeastSeconds / 4 && trials_left() > 0);
  }

  bool is_cancelled() {
    pass_safe_point();
    result_.cancelled = result_.cancelled || (options_.cancelled && options_.cancelled());
    return result_.cancelled;
  }

  // The queue.

  Reached& reach(size_t kernel) {
    const bool by_hand = options_.search.space != nullptr;
    return reached_.try_emplace(kernel, blueprint_.kernels[kernel], database_, by_hand)
        .first->second;
  }

  double weight_of(size_t kernel) const {
    return model_ ? std::max(model_->kernel_seconds()[kernel], 1e-9) : 1;
  }

  /// Queues as many of the heaviest kernels as get a whole search for their share, and at least
  /// one.
  void fill() {
    std::vector<size_t> kernels;
    double total = 0;
    for (size_t kernel = 0; kernel < blueprint_.kernels.size(); ++kernel) {
      if (reached_.contains(kernel) && reach(kernel).unqueued.empty()) continue;
      kernels.push_back(kernel);
      total += weight_of(kernel);
    }
    std::ranges::stable_sort(kernels, std::greater(), [&](size_t k) { return weight_of(k); });
    const double searches = searches_left();
    for (; kernels.size() > 1 && searches * weight_of(kernels.back()) < total; kernels.pop_back())
      total -= weight_of(kernels.back());
    for (const size_t kernel : kernels) enqueue(kernel, searches * weight_of(kernel) / total);
  }

  /// Queues so many of its parts. The largest sizes go first, since they choose the packing.
  void enqueue(size_t kernel, double searches) {
    Reached& reached = reach(kernel);
    std::vector<size_t>& unqueued = reached.unqueued;
    const double count =
        std::clamp(searches + kLostMoment, 1.0, static_cast<double>(unqueued.size()));
    std::vector<size_t> parts(unqueued.begin(), unqueued.begin() + static_cast<ptrdiff_t>(count));
    std::erase_if(unqueued, [&](size_t part) { return contains(parts, part); });
    std::ranges::sort(parts, std::greater());
    double total = 0;
    for (const size_t part : parts) total += reached.records.weight(part);
    for (const size_t part : parts)
      queue_.push_back({kernel, part, weight_of(kernel) * reached.records.weight(part) / total});
  }

  void drain() {
    double raced_at = now();
    fill();
    while (!queue_.empty() && !is_cancelled() && may_search()) {
      const size_t kernel = queue_.front().kernel;
      search_first();
      queue_.pop_front();
      // Searches that end early leave budget for more.
      if (queue_.empty() && searches_left() >= 1) fill();
      const bool is_between_kernels = !queue_.empty() && queue_.front().kernel != kernel;
      if (model_ && is_between_kernels && now() - raced_at > kLongestUnstored) {
        race_model();
        raced_at = now();
      }
    }
  }

  // One task.

  /// What the tasks before it left of their shares, or overran them by, goes to those after.
  TuneOptions options_for(const Queued& next) {
    double total = 0;
    for (const Queued& queued : queue_) total += queued.weight;
    const double share = next.weight / total;
    TuneOptions options = options_;
    if (options.seconds) options.seconds = std::max(seconds_left(), 0.0) * share;
    if (options.trials) options.trials = static_cast<int>(std::ceil(trials_left() * share));
    if (model_) options.tensors.clear();
    options.cancelled = [this] { return is_cancelled(); };
    if (!options.progress) return options;
    options.progress = [this, next](TuneProgress own) {
      if (model_) {
        own.best_us = result_.best_us - saved_us(next, own.default_us, own.best_us);
        own.default_us = result_.default_us;
      }
      options_.progress({result_.trials + own.trials, elapsed(), own.default_us, own.best_us});
    };
    return options;
  }

  /// An estimate for the whole model, until it is raced.
  static double saved_us(const Queued& queued, double default_us, double best_us) {
    return best_us > 0 ? queued.weight * 1e6 * (1 - best_us / default_us) : 0;
  }

  void search_first() {
    const Queued& next = queue_.front();
    Reached& kernel = reach(next.kernel);
    std::vector<size_t> parts;
    for (const Queued& queued : queue_) {
      if (queued.kernel == next.kernel) parts.push_back(queued.part);
    }
    // A model stores nothing before it is raced.
    Checkpoint checkpoint;
    if (!model_)
      checkpoint = [&](const Record& best) { kernel.records.checkpoint(next.part, best); };
    try {
      const TuneOptions options = options_for(next);
      if (const auto task = kernel.records.begin(next.part, parts, options.tensors))
        take(next, search_task(*task, options, checkpoint));
    } catch (const NotTunable& error) {
      if (!kernel.why_not_tunable) kernel.why_not_tunable = error.what();
    }
  }

  void take(const Queued& done, const Record& record) {
    Reached& kernel = reach(done.kernel);
    result_.trials += record.trials;
    for (const auto& [reason, count] : record.history.rejected) result_.rejected[reason] += count;
    if (record.checked) kernel.records.finish(done.part, record, /*is_whole=*/!result_.cancelled);
    if (record.checked && !model_) {
      result_.stored &= store_variants(blueprint_.kernels[done.kernel], database_,
                                       {kernel.records.found().back()});
    }
    if (record.best_us == 0) return;
    const double share = 1.0 / ++kernel.timed;
    if (model_) {
      result_.best_us -= saved_us(done, record.default_us, record.best_us);
      return;
    }
    const auto add_to = [&](double& mean, double time) {
      mean = std::pow(mean, 1 - share) * std::pow(time, share);
    };
    add_to(result_.default_us, record.default_us);
    add_to(result_.best_us, record.best_us);
  }

  // A model.

  std::vector<Seconds> race(const TrialRun& trial, const std::vector<Plan>& versions, Timed timed,
                            double seconds) {
    std::optional<double> start;  // Loading the versions is no part of the race.
    // Made-up inputs may keep a model's loop from ending.
    const OwnInterruption within_calls([&, began = now()] {
      if (is_cancelled() && now() > began + kLongestRace + seconds)
        fail("the search was stopped within a loop of '{}'; give it sample inputs",
             blueprint_.plan.name);
    });
    return trial.time(versions, timed, [&](int rounds) {
      start = start.value_or(now());
      return is_cancelled() || (rounds >= kLeastRaceRounds && now() > *start + seconds);
    });
  }

  void search_graph_first(const TrialRun& trial, const Replan& replan, Routines& routines) {
    const auto time = [&](const std::vector<Plan>& versions, Timed timed) {
      return race(trial, versions, timed, std::min(budget() * kGraphRaceShare, kLongestRace));
    };
    const auto should_stop = [&] {
      return is_cancelled() || (options_.seconds && elapsed() > kGraphShare * budget());
    };
    const auto trials = static_cast<int>(kGraphShare * (trials_left() - kLeastTrials));
    FoundGraph found =
        search_graph({blueprint_, routines}, database_,
                     {replan, time, trials, should_stop, [&] { return is_cancelled(); }});
    blueprint_ = std::move(found.best.blueprint);
    routines = std::move(found.best.routines);
    result_.trials += found.trials;
    graph_gain_ = found.gain;
  }

  void race_model() {
    std::vector<TunedVariants> found(blueprint_.kernels.size());
    for (const auto& [kernel, reached] : reached_) found[kernel] = reached.records.found();
    model_->consider(found, /*in_a_hurry=*/is_cancelled());
    for (auto& [kernel, reached] : reached_) reached.records.restart(model_->kept()[kernel]);
    note_model();
    // The profile holds the graph decisions, without which no record would be found.
    result_.stored =
        result_.trials > 0 && database_.store_profile(profile()) && model_->is_stored();
  }

  void note_model() {
    result_.default_us = model_->default_seconds() * graph_gain_ * 1e6;
    result_.best_us = model_->seconds() * 1e6;
  }

  void warn_of_untuned_kernels() {
    if (!options_.warn) return;
    for (const auto& [kernel, reached] : reached_) {
      if (reached.timed > 0 || !reached.why_not_tunable) continue;
      // Such as one whose indices only the model's other kernels know how to keep in range.
      options_.warn(fmt::format("a kernel was not tuned, since made-up inputs do not suit it: {}",
                                reworded(blueprint_, kernel, *reached.why_not_tunable)));
    }
    if (result_.trials == 0 && options_.seconds && !is_cancelled()) {
      options_.warn(fmt::format(
          "compiling and timing '{}' left too little of the budget for a search; give a larger one",
          blueprint_.plan.name));
    }
  }

  ModelProfile profile() const {
    const Plan& plan = blueprint_.plan;
    ModelProfile profile = {
        plan.name,      {}, identity(plan.target), plan.target.threads, result_.default_us,
        result_.best_us};
    for (size_t i = 0; i < plan.sizes.size(); ++i)
      profile.sizes[plan.sizes[i].var->name] = sizes_[i];
    for (const program::GraphDecision& decision : blueprint_.decisions) {
      if (blueprint_.pins.contains(decision.label))
        profile.decisions[decision.label] = decision.value;
    }
    for (size_t kernel = 0; kernel < blueprint_.kernels.size(); ++kernel) {
      profile.kernels.push_back({label_of(blueprint_, kernel), runs_of(blueprint_, kernel),
                                 model_->kernel_seconds()[kernel],
                                 record_key(blueprint_.kernels[kernel])});
    }
    return profile;
  }

  const double start_ = now();
  Blueprint blueprint_;
  const Database& database_;
  const TuneOptions& options_;
  double reserve_ = 0;          ///< The seconds that the searches must leave.
  std::vector<int64_t> sizes_;  ///< At which a model is timed.
  double graph_gain_ = 1;
  std::optional<ModelRace> model_;
  std::map<size_t, Reached> reached_;  ///< By kernel.
  std::deque<Queued> queue_;           ///< The one that is being searched is still the first.
  TuneResult result_;
};

}  // namespace

TuneResult tune(Blueprint blueprint, const Database& database, const TuneOptions& options,
                const Replan& replan) {
  const bool is_kernel = blueprint.is_kernel;
  Queue queue(std::move(blueprint), database, options);
  return is_kernel ? std::move(queue).tune_kernel() : std::move(queue).tune_model(replan);
}

}  // namespace tw
