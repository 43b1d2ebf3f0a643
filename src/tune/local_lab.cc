#include "tune/local_lab.h"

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

Opening LocalLab::open(const Submission& fallback) {
  default_code_ = compile(fallback.schedule);
  examiner_.emplace(options_.probes.empty() ? plain_.func() : options_.probes[0].plain,
                    Examiner::Setup{options_.worker, plain_.target().threads, options_.tensors,
                                    observer_.poll, options_.device, options_.probes},
                    default_code_);
  contest_.emplace(
      *examiner_, [this](const Entrant& entrant, const Fault& fault) { on_fault(entrant, fault); });
  // A fault will show again when it is submitted.
  const auto [fault, seconds] =
      examiner_->time(0, default_code_, {}, std::numeric_limits<double>::infinity());
  return {fault ? std::nullopt : std::optional(seconds), examiner_->timed_at()};
}

void LocalLab::submit(std::vector<Submission> batch, double seconds) {
  const double start = now();
  std::vector<Built> built(batch.size());
  const auto build_one = [&](size_t i) {
    built[i] = batch[i].ticket == kDefaultTicket ? Built{default_code_} : build(batch[i].schedule);
  };
  in_parallel(batch.size(), build_one, observer_.poll);
  contest_->calibrate();
  size_t done = 0;
  for (; done < batch.size() && (done == 0 || now() - start < seconds); ++done) {
    observer_.poll();
    auto& [code, fault] = built[done];
    if (fault) {
      entrants_.emplace(batch[done].ticket, nullptr);
      observer_.judged({.ticket = batch[done].ticket, .fault = fault});
    } else if (const auto twin = by_code_.find(key_of(code)); twin != by_code_.end()) {
      adopt(batch[done], *twin->second);
    } else {
      enter(batch[done], std::move(code));
    }
    note_leader();
  }
  if (done > 0) seconds_per_candidate_ = (now() - start) / static_cast<double>(done);
}

void LocalLab::enter(const Submission& submission, ObjectCode code) {
  tickets_.resize(contest_->size());
  tickets_.push_back({submission.ticket});
  Entrant& entrant = contest_->enter({std::move(code), is_approximate(submission.schedule.trace()),
                                      submission.eligible, submission.seeded});
  by_code_.emplace(key_of(entrant.code), &entrant);
  entrants_.emplace(submission.ticket, &entrant);
  observer_.judged({submission.ticket, entrant.seconds, submission.eligible});
}

/// A submission whose code was seen before shares that result.
void LocalLab::adopt(const Submission& submission, Entrant& twin) {
  const bool takes_over = submission.eligible && !twin.eligible;
  std::vector<Ticket>& tickets = tickets_[twin.id];
  tickets.insert(takes_over ? tickets.begin() : tickets.end(), submission.ticket);
  twin.eligible = twin.eligible || takes_over;
  entrants_.emplace(submission.ticket, &twin);
  observer_.judged({submission.ticket, twin.seconds, takes_over});
}

void LocalLab::on_fault(const Entrant& entrant, const Fault& fault) {
  std::optional<Fault> untold = fault;
  for (const Ticket ticket : tickets_[entrant.id]) {
    observer_.judged({.ticket = ticket, .fault = std::exchange(untold, std::nullopt)});
  }
}

void LocalLab::note_leader() {
  const Entrant* leader = contest_->leader();
  if (leader == nullptr) return;
  observer_.leads({tickets_[leader->id][0], *leader->seconds,
                   contest_->first().seconds.value_or(*leader->seconds)});
}

int LocalLab::builders() const { return tw_available_threads(); }

void LocalLab::run_off(double seconds) {
  contest_->run_off(seconds);
  note_leader();
}

void LocalLab::check_across_range() {
  contest_->check_across(std::span(options_.probes).subspan(1));
  note_leader();
}

std::optional<double> LocalLab::seconds_of(Ticket ticket) const {
  const auto found = entrants_.find(ticket);
  return found == entrants_.end() || found->second == nullptr ? std::nullopt
                                                              : found->second->seconds;
}

}  // namespace tw
