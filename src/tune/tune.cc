#include "tune/tune.h"

#include <algorithm>
#include <exception>
#include <limits>
#include <unordered_map>

#include "lower/lower.h"
#include "runtime/core/core.h"
#include "support/lists.h"
#include "tune/batch.h"
#include "tune/contest.h"
#include "tune/timing.h"

namespace tw {
namespace {

constexpr double kUnlimited = std::numeric_limits<double>::infinity();
constexpr double kMicroseconds = 1e6;

// Shares of the budget.
constexpr double kDescentFrom = 0.7;
constexpr double kLongestRunOff = 0.15;
constexpr double kRoundShare = 1.0 / 20;

constexpr double kProbeShare = 0.5;
constexpr double kShortestRoundSeconds = 0.25;
/// Without a budget in seconds.
constexpr double kLongestRunOffSeconds = 3;
constexpr double kFirstBatch = 6;
constexpr double kSmallestBatch = 4;
constexpr double kLargestBatch = 32;
/// After this many rounds that gave only code seen before, the space is taken to be used up.
constexpr int kMostIdleRounds = 16;
/// Asking may be costly: from Python it takes the interpreter's lock.
constexpr double kCancelIntervalSeconds = 0.01;

/// Unwinds whatever is under way, when the user cancels or the budget ends.
struct Interrupted {};

using CodeKey = std::pair<std::string_view, std::string_view>;

CodeKey key_of(const ObjectCode& code) { return {code.device_image, code.bytes}; }

class Tuner {
 public:
  Tuner(const Schedule& plain, const TuneOptions& options)
      : plain_(plain),
        options_(options),
        budget_(options.seconds.value_or(kUnlimited)),
        search_(plain, options.search) {}

  TuneResult run() && {
    // The built-in space begins with the default schedule, so it need not be derived twice.
    const std::vector<Candidate> opening =
        has_user_space() ? std::vector<Candidate>() : search_.propose(1, [] { return false; });
    const Schedule fallback = opening.empty() ? default_schedule(plain_) : opening[0].schedule;
    result_.best = fallback.trace();
    try {
      open(fallback, opening.empty() ? std::nullopt : std::optional(opening[0].id));
      explore();
      deadline_ = kUnlimited;
      contest_->run_off(options_.seconds ? budget_ - elapsed() : kLongestRunOffSeconds);
      note_leader();
    } catch (const Interrupted&) {
      TW_CHECK(result_.cancelled);
    }
    if (thrown_) std::rethrow_exception(thrown_);
    if (options_.probes.size() > 1 && result_.best_us > 0) check_across_range();
    if (default_fault_ && result_.best_us == 0) {
      fail("no schedule of '{}' works; the default one: {}", plain_.func().name, *default_fault_);
    }
    for (const auto& [reason, count] : search_.rejected()) result_.rejected[reason] += count;
    result_.seconds = elapsed();
    return std::move(result_);
  }

 private:
  bool has_user_space() const { return options_.search.space != nullptr; }
  double elapsed() const { return now() - start_; }
  int trials_left() const {
    return options_.trials.value_or(std::numeric_limits<int>::max()) - result_.trials;
  }

  bool should_stop() {
    if (options_.cancelled && !result_.cancelled && elapsed() >= next_cancel_poll_) {
      next_cancel_poll_ = elapsed() + kCancelIntervalSeconds;
      try {
        result_.cancelled = options_.cancelled();
      } catch (...) {
        // On its way out, it could be taken for a candidate's fault.
        thrown_ = std::current_exception();
        result_.cancelled = true;
      }
    }
    return result_.cancelled || elapsed() > deadline_;
  }

  void poll() {
    if (!is_finishing_ && should_stop()) throw Interrupted();
  }

  /// Measures the default and the stored schedule, however short the budget.
  void open(const Schedule& fallback, std::optional<size_t> search_id) {
    poll();
    const Target& target = plain_.target();
    ObjectCode code = emit_object(lower(fallback.func(), target), target);
    const double start = elapsed();
    examiner_.emplace(options_.probes.empty() ? plain_.func() : options_.probes[0].plain,
                      Examiner::Setup{options_.worker, target.threads, options_.tensors, poll_,
                                      options_.device, options_.probes},
                      code);
    contest_.emplace(*examiner_, [this](const Entrant& entrant, const Fault& fault) {
      on_fault(entrant, fault);
    });
    const Entrant& first =
        enter({fallback.trace(), std::move(code), !has_user_space(), /*seeded=*/true}, search_id);
    if (options_.probes.size() > 1) {
      // Each of the other probes costs a part of what the first did, which also started a worker.
      const double checks =
          kProbeShare * (elapsed() - start) * static_cast<double>(options_.probes.size() - 1);
      budget_ = std::max(budget_ - checks, budget_ / 2);
    }
    if (!has_user_space()) count_trial(first.seconds, {});
    note_leader();
    if (options_.stored && !has_user_space()) enter_stored(*options_.stored);
  }

  /// Even an interruption waits for this, since what is not checked cannot be kept.
  void check_across_range() {
    is_finishing_ = true;
    contest_->check_across(std::span(options_.probes).subspan(1));
    note_leader();
  }

  void enter_stored(const Trace& trace) {
    Schedule schedule = plain_;
    try {
      schedule.replay(trace);
    } catch (const Error& error) {
      warn(fmt::format("the stored schedule no longer applies: {}", error.what()));
      return;
    }
    const auto& packing = options_.search.packing;
    if (packing && packed_form(schedule.func()) != packing->form) return;
    Built built = std::move(build_all({&schedule, 1}, poll_)[0]);
    if (built.fault) {
      warn(fmt::format("the stored schedule cannot be built: {}", built.fault->detail));
      return;
    }
    if (by_code_.contains(key_of(built.code))) return;
    const Entrant& entrant =
        enter({schedule.trace(), std::move(built.code), true, /*seeded=*/true}, {});
    if (trials_left() > 0) count_trial(entrant.seconds, {});
    note_leader();
  }

  void explore() {
    bool descending = false;
    double seconds_per_candidate = 0;
    try {
      for (int idle = 0; idle < kMostIdleRounds && trials_left() > 0 && !search_.converged();) {
        const double reserve = std::min(contest_->run_off_seconds(), kLongestRunOff * budget_);
        const double start = elapsed();
        const double until = budget_ - reserve;
        if (start + seconds_per_candidate >= until) break;
        deadline_ = budget_;
        if (!descending && spent_share() >= kDescentFrom) {
          search_.begin_descent();
          descending = true;
        }
        const std::vector<Candidate> batch =
            search_.propose(batch_size(seconds_per_candidate, until - start),
                            [&] { return should_stop() || elapsed() > until; });
        poll();
        if (batch.empty()) break;
        const int trials_before = result_.trials;
        measure(batch, until);
        idle = result_.trials == trials_before ? idle + 1 : 0;
        seconds_per_candidate = (elapsed() - start) / static_cast<double>(batch.size());
      }
    } catch (const Interrupted&) {
      if (result_.cancelled) throw;
    }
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
      const double cores = tw_available_threads();
      size =
          std::clamp(round / seconds_per_candidate, kSmallestBatch, std::max(kLargestBatch, cores));
      size = std::min(size, seconds_left / seconds_per_candidate);
    }
    if (options_.trials) size = std::min(size, std::max(kSmallestBatch, *options_.trials / 8.0));
    return static_cast<size_t>(std::clamp<double>(size, 1, trials_left()));
  }

  /// Builds the whole batch first, so that nothing else runs while a candidate is timed.
  void measure(const std::vector<Candidate>& batch, double until) {
    std::vector<Built> built = build_all(
        mapped(batch, [](const Candidate& candidate) { return candidate.schedule; }), poll_);
    contest_->calibrate();
    for (size_t i = 0; i < batch.size() && (i == 0 || elapsed() < until); ++i) {
      poll();
      const Candidate& candidate = batch[i];
      if (built[i].fault) {
        ++result_.rejected[std::string(name_of(built[i].fault->kind))];
        if (built[i].internal) warn_once("a schedule could not be built", built[i].fault->detail);
        search_.report(candidate.id, {});
        continue;
      }
      if (const auto twin = by_code_.find(key_of(built[i].code)); twin != by_code_.end()) {
        adopt(*twin->second, candidate);
      } else {
        const Entrant& entrant =
            enter({candidate.schedule.trace(), std::move(built[i].code)}, candidate.id);
        count_trial(entrant.seconds, candidate.predicted_seconds);
      }
      note_leader();
    }
  }

  Entrant& enter(Entrant entrant, std::optional<size_t> search_id) {
    Entrant& entered = contest_->enter(std::move(entrant));
    by_code_.emplace(key_of(entered.code), &entered);
    if (search_id) report(entered, *search_id);
    return entered;
  }

  /// A candidate whose code was seen before shares that result.
  void adopt(Entrant& twin, const Candidate& candidate) {
    if (!twin.eligible) {
      twin.trace = candidate.schedule.trace();
      twin.eligible = true;
      count_trial(twin.seconds, candidate.predicted_seconds);
    }
    report(twin, candidate.id);
  }

  void report(const Entrant& entrant, size_t search_id) {
    search_ids_[entrant.id].push_back(search_id);
    search_.report(search_id, entrant.seconds);
  }

  void count_trial(std::optional<double> seconds, std::optional<double> predicted) {
    const auto in_us = [](std::optional<double> time) {
      return time ? std::optional(*time * kMicroseconds) : std::nullopt;
    };
    ++result_.trials;
    result_.log.push_back({elapsed(), in_us(seconds), in_us(predicted)});
  }

  void on_fault(const Entrant& entrant, const Fault& fault) {
    const std::string reason(name_of(fault.kind));
    ++result_.rejected[reason];
    for (const size_t id : search_ids_[entrant.id]) search_.report(id, {});
    if (entrant.id == 0) default_fault_ = fmt::format("{} ({})", reason, fault.detail);
    if (entrant.id == best_id_) {
      result_.best = contest_->first().trace;
      result_.best_us = result_.default_us = 0;
    }
    if (entrant.id == 0 || fault.kind == Fault::Kind::wrong || fault.kind == Fault::Kind::crashed) {
      warn_once(fmt::format("{} schedule was rejected ({})", entrant.id == 0 ? "the default" : "a",
                            reason),
                fmt::format("{}\n{}", fault.detail, entrant.trace.to_python()));
    }
  }

  /// Keeps the result up to date, since an interruption may come at any time.
  void note_leader() {
    const Entrant* leader = contest_->leader();
    if (leader == nullptr) return;
    best_id_ = leader->id;
    result_.best = leader->trace;
    result_.best_us = *leader->seconds * kMicroseconds;
    result_.default_us = contest_->first().seconds.value_or(*leader->seconds) * kMicroseconds;
    if (options_.progress)
      options_.progress({result_.trials, elapsed(), result_.default_us, result_.best_us});
  }

  void warn(const std::string& message) const {
    if (options_.warn) options_.warn(message);
  }

  void warn_once(const std::string& what, const std::string& detail) {
    if (contains(warned_, what)) return;
    warned_.push_back(what);
    warn(fmt::format("{}: {}", what, detail));
  }

  const Schedule& plain_;
  const TuneOptions& options_;
  const double start_ = now();
  double budget_;                 ///< For all but the checks across a range.
  double deadline_ = kUnlimited;  ///< When work under way is abandoned, in seconds from the start.
  double next_cancel_poll_ = 0;
  bool is_finishing_ = false;
  const Poll poll_ = [this] { poll(); };

  Search search_;
  std::optional<Examiner> examiner_;
  std::optional<Contest> contest_;
  std::map<CodeKey, Entrant*> by_code_;
  std::unordered_map<int64_t, std::vector<size_t>> search_ids_;  ///< By the entrant's id.
  std::optional<std::string> default_fault_;
  std::vector<std::string> warned_;
  std::exception_ptr thrown_;  ///< By the `cancelled` callback.
  int64_t best_id_ = 0;
  TuneResult result_;
};

}  // namespace

TuneResult tune(const Schedule& plain, const TuneOptions& options) {
  TW_CHECK(options.seconds || options.trials);
  TW_CHECK((plain.func().sizes.empty() || !options.probes.empty()) && plain.trace().steps.empty());
  for (const auto& entry : options.tensors) {
    const bool known = any_of(plain.func().params, [&](const Param& param) {
      return param.role != ParamRole::output && param.buffer->name == entry.first;
    });
    if (!known) fail("'{}' has no input '{}'", plain.func().name, entry.first);
  }
  return Tuner(plain, options).run();
}

}  // namespace tw
