#include "tune/search_loop.h"

#include <algorithm>
#include <exception>
#include <limits>

#include "runtime/safe_points.h"
#include "support/lists.h"
#include "tune/check/reproducer.h"
#include "tune/cluster/cluster_measurer.h"
#include "tune/cluster/node_pool.h"
#include "tune/local_measurer.h"
#include "tune/timing.h"

namespace tw {
namespace {

constexpr double kUnlimited = std::numeric_limits<double>::infinity();
constexpr double kMicroseconds = 1e6;

// Shares of the budget.
constexpr double kDescentFrom = 0.7;
constexpr double kLongestRunOff = 0.15;
constexpr double kRoundShare = 1.0 / 20;
/// What every search needs, its opening and its run-off, may go this far past the budget.
constexpr double kGraceShare = 0.05;
constexpr double kGraceSeconds = 0.7;

constexpr double kPointShare = 0.5;
constexpr double kShortestRoundSeconds = 0.25;
/// Without a budget in seconds.
constexpr double kLongestRunOffSeconds = 3;
constexpr double kFirstBatch = 6;
constexpr double kSmallestBatch = 4;
constexpr double kLargestBatch = 32;
/// After this many candidates in a row that cost no trial, the space is taken to be used up.
constexpr int kMostIdle = 160;
/// Asking may be costly: from Python it takes the interpreter's lock.
constexpr double kCancelIntervalSeconds = 0.01;
/// Of each kind of fault, in one search.
constexpr int kMostReproducers = 3;
constexpr double kCheckpointSeconds = 10;

/// Unwinds whatever is under way, when the user cancels or the budget ends.
struct Interrupted {};

/// What the loop remembers of a submission.
struct Submitted {
  Trace trace;
  std::optional<size_t> search_id;
};

std::optional<double> in_us(std::optional<double> seconds) {
  return seconds ? std::optional(*seconds * kMicroseconds) : std::nullopt;
}

/// The stored schedule comes first, so that the search breeds from where the last one stopped.
SearchOptions resuming(const Task& task, const TuneOptions& options) {
  SearchOptions search = options.search;
  if (task.stored) search.warm_start.push_back(*task.stored);
  append(search.warm_start, task.warm_start);
  search.packing = task.packing;
  search.warn = options.warn;
  return search;
}

/// Sizes by their names.
SizeValues by_name(const Func& func, const std::vector<int64_t>& sizes) {
  SizeValues values;
  for (size_t i = 0; i < sizes.size(); ++i) values[func.sizes.at(i).var->name] = sizes[i];
  return values;
}

class SearchLoop {
 public:
  SearchLoop(const Task& task, const TuneOptions& options, const Checkpoint& checkpoint)
      : task_(task),
        plain_(task.plain),
        options_(options),
        checkpoint_(checkpoint),
        budget_(options.seconds.value_or(kUnlimited)),
        search_(plain_, resuming(task, options)),
        measurer_(make_measurer()) {}

  Record run() && {
    until_stopped([&] {
      open();
      explore();
      deadline_ = grace_end();
      measurer_->run_off(options_.seconds ? budget_ - elapsed() : kLongestRunOffSeconds);
    });
    if (thrown_) std::rethrow_exception(thrown_);
    if (default_fault_ && !leader_) {
      fail("no schedule of '{}' works; the default one: {}", plain_.func().name, *default_fault_);
    }
    if (!result_.checked && !is_cancelled_ && !has_lost_nodes_) {
      warn(fmt::format(
          "the budget for '{}' ended before any schedule had been checked and compared; "
          "it needs more than {:.1f} s",
          plain_.func().name, elapsed()));
    }
    if (task_.points.size() > 1 && result_.checked) {
      // Even an interruption waits for this, since what is not checked cannot be kept.
      is_finishing_ = true;
      result_.checked = until_stopped([&] { measurer_->check_across_range(); });
    }
    return summary();
  }

 private:
  std::unique_ptr<Measurer> make_measurer() {
    const Measurer::Observer observer = {
        [this](const Measurement& measurement) { on_measurement(measurement); },
        [this](const Leader& leader) { on_leader(leader); }, [this] { poll(); }};
    if (!options_.cluster) return std::make_unique<LocalMeasurer>(task_, options_, observer);
    auto cluster =
        std::make_unique<ClusterMeasurer>(task_, options_, observer, search_.functions(),
                                          std::bind_front(&SearchLoop::on_derived, this));
    // A user's space can only run here.
    if (!has_user_space()) deriving_cluster_ = cluster.get();
    return cluster;
  }

  bool has_user_space() const { return options_.search.space != nullptr; }
  double elapsed() const { return now() - start_; }
  double grace_end() const { return budget_ * (1 + kGraceShare) + kGraceSeconds; }
  int trials_left() const {
    return options_.trials.value_or(std::numeric_limits<int>::max()) - result_.trials -
           static_cast<int>(measurer_->pending());
  }

  /// Whether `work` came to its end.
  bool until_stopped(FunctionRef<void()> work) {
    try {
      work();
      return true;
    } catch (const Interrupted&) {
      return false;
    } catch (const NoNodeLeft& error) {
      if (!result_.checked) throw;
      if (!std::exchange(has_lost_nodes_, true))
        warn(fmt::format("tuning ends early: {}", error.what()));
      return false;
    }
  }

  bool should_stop() {
    pass_safe_point();
    if (options_.cancelled && !is_cancelled_ && elapsed() >= next_cancel_poll_) {
      next_cancel_poll_ = elapsed() + kCancelIntervalSeconds;
      try {
        is_cancelled_ = options_.cancelled();
      } catch (...) {
        // On its way out, it could be taken for a candidate's fault.
        thrown_ = std::current_exception();
        is_cancelled_ = true;
      }
    }
    return is_cancelled_ || elapsed() > deadline_;
  }

  void poll() {
    if (is_finishing_) {
      pass_safe_point();
    } else if (should_stop()) {
      throw Interrupted();
    }
  }

  Submission submission(const Schedule& schedule, std::optional<size_t> search_id) {
    submitted_.push_back({schedule.trace(), search_id});
    return {std::ssize(submitted_) - 1, schedule};
  }

  void measure_now(Submission seed) {
    seed.seeded = true;
    measurer_->submit({std::move(seed)}, kUnlimited);
    while (measurer_->pending() > 0) measurer_->await();
  }

  /// Runs the default schedule once, however short the budget. Then it measures that and the
  /// stored one.
  void open() {
    // The built-in space begins with the default schedule, so it need not be derived twice.
    const std::vector<Candidate> first =
        has_user_space() ? std::vector<Candidate>() : search_.propose(1, [] { return false; });
    Submission fallback = first.empty() ? submission(default_schedule(plain_, options_.warn), {})
                                        : submission(first[0].schedule, first[0].id);
    fallback.eligible = !has_user_space();
    result_.trace = fallback.schedule.trace();
    poll();
    const double start = elapsed();
    const FirstRun first_run = measurer_->open(fallback);
    result_.default_us = result_.best_us = in_us(first_run.seconds).value_or(0);
    for (const std::vector<int64_t>& sizes : first_run.timed_at) {
      if (!sizes.empty()) result_.history.timed_at.push_back(by_name(plain_.func(), sizes));
    }
    // Starting up may have been slow for reasons of its own, which say nothing of the kernel.
    deadline_ = std::max(grace_end(), elapsed() + kGraceSeconds - first_run.seconds.value_or(0));
    measure_now(fallback);
    if (task_.points.size() > 1) {
      // Each of the other points costs a part of what the first did, which also started a worker.
      const double checks =
          kPointShare * (elapsed() - start) * static_cast<double>(task_.points.size() - 1);
      budget_ = std::max(budget_ - checks, budget_ / 2);
    }
    if (task_.stored) measure_stored(*task_.stored);
    result_.checked = true;
  }

  void measure_stored(const Trace& trace) {
    Schedule schedule = plain_;
    try {
      schedule.replay(trace);
    } catch (const Error& error) {
      warn(fmt::format("the stored schedule no longer applies: {}", error.what()));
      return;
    }
    const auto& packing = task_.packing;
    if (packing && packed_form(schedule.func()) != packing->form) return;
    stored_id_ = std::ssize(submitted_);
    measure_now(submission(schedule, {}));
  }

  void explore() {
    try {
      for (;; keep_checkpoint()) {
        deadline_ = budget_;
        if (propose()) continue;
        if (measurer_->pending() == 0) return;
        // What is still out may give a reason to go on, but a silent node must not cost the
        // run-off.
        deadline_ = budget_ - run_off_reserve() / 2;
        measurer_->await();
      }
    } catch (const Interrupted&) {
      if (is_cancelled_) throw;
    }
  }

  double run_off_reserve() {
    return std::min(measurer_->run_off_seconds(), kLongestRunOff * budget_);
  }

  /// Hands the measurer another batch, if there is reason and time for one.
  bool propose() {
    if (idle_ >= kMostIdle || trials_left() <= 0 || search_.converged()) return false;
    const double until = budget_ - run_off_reserve();
    const double start = elapsed();
    // The opening's candidates cost more than the rest will.
    const double each =
        proposing_seconds_ ? *proposing_seconds_ + measurer_->seconds_per_candidate() : 0;
    if (start + each >= until) return false;
    if (spent_share() >= kDescentFrom) search_.begin_descent();
    const size_t size = batch_size(each, until - start);
    if (deriving_cluster_ != nullptr) return order(size, until - start);
    const std::vector<Candidate> batch =
        search_.propose(size, [&] { return should_stop() || elapsed() > until; });
    poll();
    if (batch.empty()) return false;
    proposing_seconds_ = (elapsed() - start) / static_cast<double>(batch.size());
    const auto submit = [&](const Candidate& candidate) {
      return submission(candidate.schedule, candidate.id);
    };
    measurer_->submit(mapped(batch, submit), until - elapsed());
    return true;
  }

  bool order(size_t size, double seconds) {
    poll();
    std::vector<PointRecipe> recipes = search_.order(size);
    if (recipes.empty()) return false;
    const CandidateId first = std::ssize(submitted_);
    submitted_.resize(submitted_.size() + recipes.size());
    deriving_cluster_->order(first, std::move(recipes), seconds);
    proposing_seconds_ = 0;
    return true;
  }

  bool on_derived(CandidateId id, Derivation derivation, Trace trace) {
    Submitted& submitted = submitted_.at(id);
    submitted.trace = trace;
    submitted.search_id = search_.receive(std::move(derivation), std::move(trace));
    if (!submitted.search_id) ++idle_;
    return submitted.search_id.has_value();
  }

  double spent_share() const {
    const double of_trials =
        options_.trials ? static_cast<double>(result_.trials) / *options_.trials : 0;
    return std::max(elapsed() / budget_, of_trials);
  }

  /// Small enough that the search learns often, and large enough to keep every core building.
  size_t batch_size(double seconds_per_candidate, double seconds_left) const {
    double size = kFirstBatch;
    if (seconds_per_candidate > 0) {
      const double round = std::max(kRoundShare * budget_, kShortestRoundSeconds);
      const double cores = measurer_->builders();
      size =
          std::clamp(round / seconds_per_candidate, kSmallestBatch, std::max(kLargestBatch, cores));
      size = std::min(size, seconds_left / seconds_per_candidate);
    }
    if (options_.trials) size = std::min(size, std::max(kSmallestBatch, *options_.trials / 8.0));
    return static_cast<size_t>(std::clamp<double>(size, 1, trials_left()));
  }

  void on_measurement(const Measurement& measurement) {
    const Submitted& submitted = submitted_.at(measurement.id);
    if (submitted.search_id) search_.report(*submitted.search_id, measurement.seconds);
    idle_ = measurement.is_trial ? 0 : idle_ + 1;
    if (measurement.is_trial && result_.trials != options_.trials) ++result_.trials;
    if (measurement.id == leader_ && !measurement.seconds) {
      leader_.reset();
      result_.trace = submitted_[kDefaultId].trace;
      result_.best_us = result_.default_us = 0;
    }
    if (measurement.fault) on_fault(measurement.id, *measurement.fault);
  }

  void on_fault(CandidateId id, const Fault& fault) {
    const std::string reason(name_of(fault.kind));
    const int count = ++result_.history.rejected[reason];
    if (id == kDefaultId) default_fault_ = fmt::format("{} ({})", reason, fault.detail);
    const bool is_bug = fault.kind == Fault::Kind::wrong || fault.kind == Fault::Kind::crashed;
    const char* which = id == kDefaultId   ? "the default"
                        : id == stored_id_ ? "the stored"
                                           : nullptr;
    if (which == nullptr && (!is_bug || count > kMostReproducers)) return;
    warn(fmt::format("{} schedule of '{}' was rejected ({}): {}{}", which != nullptr ? which : "a",
                     plain_.func().name, reason, fault.detail,
                     is_bug ? evidence(submitted_[id].trace, fault) : ""));
  }

  /// Where the reproducer is or, if there can be none, the schedule itself.
  std::string evidence(const Trace& trace, const Fault& fault) const {
    const std::string plea = "\nThis is a bug, in Tilewright or in an intrinsic of your own.";
    try {
      if (task_.reproducers.empty()) return fmt::format("{}\n{}", plea, trace.to_python());
      return fmt::format("{} A reproducer is in {}", plea,
                         save_reproducer(task_, options_.tensors, trace, fault).string());
    } catch (const std::exception& error) {
      return fmt::format("{} No reproducer was saved: {}\n{}", plea, error.what(),
                         trace.to_python());
    }
  }

  /// Keeps the result up to date, since an interruption may come at any time.
  void on_leader(const Leader& leader) {
    result_.best_us = leader.seconds * kMicroseconds;
    result_.default_us = leader.default_seconds * kMicroseconds;
    if (std::exchange(leader_, leader.id) != leader.id) {
      result_.trace = submitted_.at(leader.id).trace;
      result_.history.progress.push_back({elapsed(), result_.best_us});
    }
    if (options_.progress)
      options_.progress({result_.trials, elapsed(), result_.default_us, result_.best_us});
  }

  /// Over a range the leader has been checked at one size only, so it has to wait for the end.
  void keep_checkpoint() {
    if (!checkpoint_ || task_.points.size() > 1 || !leader_ || leader_ == kept_ ||
        elapsed() < last_checkpoint_ + kCheckpointSeconds) {
      return;
    }
    kept_ = leader_;
    last_checkpoint_ = elapsed();
    checkpoint_(summary());
  }

  Record summary() const {
    Record result = result_;
    for (const auto& [reason, count] : search_.rejected()) result.history.rejected[reason] += count;
    result.seconds = elapsed();
    if (result.trials == 0 && result.best_us > 0 && !has_user_space()) result.trials = 1;
    if (leader_) result.history.progress.push_back({result.seconds, result.best_us});
    return result;
  }

  void warn(const std::string& message) const {
    if (options_.warn) options_.warn(message);
  }

  const Task& task_;
  const Schedule& plain_;
  const TuneOptions& options_;
  const Checkpoint& checkpoint_;
  const double start_ = now();
  double budget_;                 ///< For all but the checks across a range.
  double deadline_ = kUnlimited;  ///< When work under way is abandoned, in seconds from the start.
  double next_cancel_poll_ = 0;
  bool is_cancelled_ = false;
  bool is_finishing_ = false;
  bool has_lost_nodes_ = false;
  std::exception_ptr thrown_;  ///< By the `cancelled` callback.

  Search search_;
  ClusterMeasurer* deriving_cluster_ = nullptr;  ///< The measurer, if it takes recipes.
  std::unique_ptr<Measurer> measurer_;
  std::vector<Submitted> submitted_;         ///< By id.
  std::optional<double> proposing_seconds_;  ///< For each of the latest batch.
  int idle_ = 0;

  std::optional<CandidateId> stored_id_;
  std::optional<CandidateId> leader_;
  std::optional<CandidateId> kept_;  ///< The leader at the latest checkpoint.
  double last_checkpoint_ = 0;
  std::optional<std::string> default_fault_;
  Record result_{.by_hand = has_user_space(), .checked = false};
};

}  // namespace

Record search_task(const Task& task, const TuneOptions& options, const Checkpoint& checkpoint) {
  const Schedule& plain = task.plain;
  TW_CHECK(options.seconds || options.trials);
  TW_CHECK((plain.func().sizes.empty() || !task.points.empty()) && plain.trace().steps.empty());
  for (const auto& entry : options.tensors) {
    const bool known = any_of(plain.func().params, [&](const Param& param) {
      return param.role != ParamRole::output && param.buffer->name == entry.first;
    });
    if (!known) fail("'{}' has no input '{}'", plain.func().name, entry.first);
  }
  if (options.cluster) await_server(options);
  return SearchLoop(task, options, checkpoint).run();
}

}  // namespace tw
