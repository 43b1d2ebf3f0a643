#include "tune/local_measurer.h"

#include <limits>

#include "lower/lower.h"
#include "runtime/core/core.h"
#include "runtime/parallel.h"
#include "tune/timing.h"

namespace tw {
namespace {

struct Built {
  ObjectCode code;
  std::optional<Fault> fault;
};

ObjectCode compile(const Schedule& schedule) {
  return emit_object(lower(schedule.func(), schedule.target()), schedule.target());
}

Built build(const Schedule& schedule) {
  try {
    return {compile(schedule)};
  } catch (const Error& error) {
    return {.fault = Fault{Fault::Kind::not_built, error.what()}};
  } catch (const std::bad_alloc&) {
    return {.fault = Fault{Fault::Kind::out_of_memory, "while it was compiled"}};
  } catch (const std::exception& error) {
    return {.fault = Fault{Fault::Kind::crashed, fmt::format("in the compiler: {}", error.what())}};
  }
}

}  // namespace

FirstRun LocalMeasurer::open(const Submission& fallback) {
  default_code_ = compile(fallback.schedule);
  runner_.emplace(task_, options_, observer_.poll, default_code_);
  ranking_.emplace(*runner_, [this](const BuiltCandidate& candidate, const Fault& fault) {
    on_fault(candidate, fault);
  });
  // A fault will show again when it is submitted.
  const auto [fault, seconds] =
      runner_->time(0, default_code_, {}, std::numeric_limits<double>::infinity());
  return {fault ? std::nullopt : std::optional(seconds), runner_->timed_at()};
}

void LocalMeasurer::submit(std::vector<Submission> batch, double seconds) {
  const double start = now();
  std::vector<Built> built(batch.size());
  const auto build_one = [&](size_t i) {
    built[i] = batch[i].id == kDefaultId ? Built{default_code_} : build(batch[i].schedule);
  };
  in_parallel(batch.size(), build_one, observer_.poll);
  ranking_->calibrate();
  size_t done = 0;
  for (; done < batch.size() && (done == 0 || now() - start < seconds); ++done) {
    observer_.poll();
    auto& [code, fault] = built[done];
    if (fault) {
      candidates_.emplace(batch[done].id, nullptr);
      observer_.measured({.id = batch[done].id, .fault = fault});
    } else if (const auto twin = by_code_.find(key_of(code)); twin != by_code_.end()) {
      adopt(batch[done], *twin->second);
    } else {
      enter(batch[done], std::move(code));
    }
    note_leader();
  }
  if (done > 0) seconds_per_candidate_ = (now() - start) / static_cast<double>(done);
}

void LocalMeasurer::enter(const Submission& submission, ObjectCode code) {
  ids_.resize(ranking_->size());
  ids_.push_back({submission.id});
  BuiltCandidate& candidate =
      ranking_->enter({std::move(code), needed_arithmetic(submission.schedule.trace()),
                       submission.eligible, submission.seeded});
  by_code_.emplace(key_of(candidate.code), &candidate);
  candidates_.emplace(submission.id, &candidate);
  observer_.measured({submission.id, candidate.seconds, submission.eligible});
}

/// A submission whose code was seen before shares that result.
void LocalMeasurer::adopt(const Submission& submission, BuiltCandidate& twin) {
  const bool takes_over = submission.eligible && !twin.eligible;
  std::vector<CandidateId>& ids = ids_[twin.id];
  ids.insert(takes_over ? ids.begin() : ids.end(), submission.id);
  twin.eligible = twin.eligible || takes_over;
  candidates_.emplace(submission.id, &twin);
  observer_.measured({submission.id, twin.seconds, takes_over});
}

void LocalMeasurer::on_fault(const BuiltCandidate& candidate, const Fault& fault) {
  std::optional<Fault> untold = fault;
  for (const CandidateId id : ids_[candidate.id]) {
    observer_.measured({.id = id, .fault = std::exchange(untold, std::nullopt)});
  }
}

void LocalMeasurer::note_leader() {
  const BuiltCandidate* leader = ranking_->leader();
  if (leader == nullptr) return;
  observer_.leads({ids_[leader->id][0], *leader->seconds,
                   ranking_->first().seconds.value_or(*leader->seconds)});
}

int LocalMeasurer::builders() const { return tw_available_threads(); }

void LocalMeasurer::run_off(double seconds) {
  ranking_->run_off(seconds);
  note_leader();
}

void LocalMeasurer::check_across_range() {
  ranking_->check_across(std::span(task_.points).subspan(1));
  note_leader();
}

std::optional<double> LocalMeasurer::seconds_of(CandidateId id) const {
  const auto found = candidates_.find(id);
  return found == candidates_.end() || found->second == nullptr ? std::nullopt
                                                                : found->second->seconds;
}

}  // namespace tw
