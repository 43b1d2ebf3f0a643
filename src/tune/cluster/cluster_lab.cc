#include "tune/cluster/cluster_lab.h"

#include <algorithm>

#include "runtime/tensor.h"
#include "support/lists.h"
#include "tune/timing.h"

namespace tw {
namespace {

using Kind = StationOrder::Kind;

constexpr double kPollSeconds = 0.05;
/// A batch that is lost so often is tried one by one, and whichever is lost again is to blame.
constexpr int kLossesBeforeSuspicion = 2;
/// The run-off's station is sent so many of the fastest, besides the seeded ones.
constexpr size_t kFinalists = 4;

Parcel pack(const Submission& submission) {
  return {submission.ticket, submission.schedule.trace().to_json(), submission.eligible,
          submission.seeded};
}

Assignment assignment_of(const Schedule& plain, const TuneOptions& options) {
  TW_CHECK(!options.key.kernel.empty());
  const auto pack_sample = [](const auto& entry) {
    const auto& [name, tensor] = entry;
    const auto* bytes = static_cast<const char*>(tensor.data);
    return Assignment::Sample{name, tensor.dtype, Shape(tensor.shape.begin(), tensor.shape.end()),
                              std::string(bytes, bytes + byte_size(tensor.dtype, tensor.shape))};
  };
  return {options.key,
          encode_target(plain.target()),
          mapped(plain.func().sizes, [](const Size& size) { return size.typical; }),
          mapped(options.probes,
                 [](const Probe& probe) { return Assignment::Point{probe.sizes, probe.timed}; }),
          mapped(options.tensors, pack_sample),
          options.device.index};
}

}  // namespace

Opening ClusterLab::open(const Submission& fallback) {
  stations_.emplace(options_, StationOrder{.kind = Kind::open,
                                           .assignment = assignment_of(plain_, options_),
                                           .rivals = {pack(fallback)}});
  while (!stations_->opened()) step();
  return stations_->opened()->opening;
}

void ClusterLab::submit(std::vector<Submission> batch, double seconds) {
  Work& work = waiting_.emplace_back(Work{.deadline = now() + seconds});
  for (const Submission& submission : batch) {
    scores_[submission.ticket].parcel = pack(submission);
    work.batch.push_back(submission.ticket);
  }
  dispatch();
  while (!waiting_.empty() || !stations_->has_idle()) step();
}

size_t ClusterLab::pending() const {
  size_t count = 0;
  for (const Work& work : waiting_) count += work.batch.size();
  for (const auto& entry : sent_) count += entry.second.batch.size();
  return count;
}

void ClusterLab::await() {
  for (const size_t before = pending(); before > 0 && pending() == before;) step();
}

/// The station has to build and enter the finalists that it has not seen.
double ClusterLab::run_off_seconds() {
  return run_off_seconds_ + kFinalists * seconds_per_candidate_;
}

void ClusterLab::run_off(double seconds) {
  run({.kind = Kind::run_off, .deadline = now() + seconds});
}

void ClusterLab::check_across_range() { run({.kind = Kind::check_across_range}); }

/// What is still being measured comes too late to count.
void ClusterLab::run(Work work) {
  sent_.clear();
  waiting_ = {std::move(work)};
  dispatch();
  while (!waiting_.empty() || !sent_.empty()) step();
}

void ClusterLab::step() {
  observer_.poll();
  const auto outcome = stations_->receive(kPollSeconds);
  if (auto sent = outcome ? sent_.extract(outcome->serial) : decltype(sent_)::node_type()) {
    if (outcome->report) {
      learn(sent.mapped(), *outcome->report);
    } else {
      retry(std::move(sent.mapped()));
    }
  }
  if (const auto why = stations_->why_deserted()) throw Deserted(*why);
  dispatch();
}

void ClusterLab::dispatch() {
  for (; !waiting_.empty() && stations_->has_idle(); waiting_.pop_front()) {
    Work& work = waiting_.front();
    work.leader = leader();
    std::vector<Ticket> rivals = {kDefaultTicket};
    if (work.kind == Kind::run_off) append(rivals, finalists());
    if (work.leader) rivals.push_back(*work.leader);
    const auto parcel_of = [&](Ticket ticket) { return scores_.at(ticket).parcel; };
    sent_.emplace(stations_->send({.kind = work.kind,
                                   .rivals = mapped(rivals, parcel_of),
                                   .batch = mapped(work.batch, parcel_of),
                                   .seconds = work.deadline - now()}),
                  work);
  }
}

void ClusterLab::retry(Work work) {
  ++work.losses;
  if (work.losses > kLossesBeforeSuspicion) {
    if (work.kind != Kind::measure)
      throw Deserted("every node that was to end the search was lost");
    judge({work.batch.at(0), {}, true, Fault{Fault::Kind::crashed, "it kills the node's station"}});
  } else if (work.losses < kLossesBeforeSuspicion || work.kind != Kind::measure) {
    waiting_.push_front(std::move(work));
  } else {
    for (const Ticket ticket : work.batch) {
      waiting_.push_back({Kind::measure, {ticket}, work.deadline, work.losses});
    }
  }
}

void ClusterLab::learn(const Work& work, const StationReport& report) {
  const std::optional<double> ours = work.leader ? scores_.at(*work.leader).seconds : std::nullopt;
  const double scale = ours && report.leader_seconds ? *ours / *report.leader_seconds : 1;
  for (Verdict verdict : report.verdicts) {
    if (verdict.seconds) *verdict.seconds *= scale;
    judge(std::move(verdict));
  }
  if (work.kind == Kind::measure) {
    seconds_per_candidate_ = report.seconds_per_candidate;
    run_off_seconds_ = report.run_off_seconds;
  }
  // What one station has found at fault stays out, whatever another makes of it.
  if (report.standing && scores_.at(report.standing->ticket).seconds) {
    add_once(have_led_, report.standing->ticket);
    if (work.kind != Kind::measure) {
      // Only a run-off times them afresh. Else the station's own times would be on another scale.
      const bool keeps_times = work.kind != Kind::run_off && report.standing->ticket == work.leader;
      if (!keeps_times) final_ = report.standing;
    }
  }
  const std::optional<Ticket> best = leader();
  if (!best) return;
  const double seconds = *scores_.at(*best).seconds;
  observer_.leads(
      final_ && final_->ticket == *best
          ? *final_
          : Standing{*best, seconds, scores_.at(kDefaultTicket).seconds.value_or(seconds)});
}

/// Several stations run the same rivals, so only what is news is passed on.
void ClusterLab::judge(Verdict verdict) {
  Score& score = scores_.at(verdict.ticket);
  verdict.is_trial = verdict.is_trial && !score.counted;
  const bool is_news = !score.judged || (score.seconds && !verdict.seconds);
  if (!is_news && !verdict.is_trial) return;
  if (is_news) score.seconds = verdict.seconds;
  score.judged = true;
  score.counted = score.counted || verdict.is_trial;
  observer_.judged(
      {verdict.ticket, score.seconds, verdict.is_trial, is_news ? verdict.fault : std::nullopt});
}

std::optional<Ticket> ClusterLab::leader() const {
  if (final_ && scores_.at(final_->ticket).seconds) return final_->ticket;
  const std::vector<Ticket> sound =
      filtered(have_led_, [&](Ticket ticket) { return scores_.at(ticket).seconds.has_value(); });
  if (sound.empty()) return {};
  return std::ranges::min(sound, {}, [&](Ticket ticket) {
    const Score& score = scores_.at(ticket);
    return std::pair(!score.parcel.eligible, *score.seconds);
  });
}

std::vector<Ticket> ClusterLab::finalists() const {
  std::vector<Ticket> chosen;
  std::multimap<double, Ticket> others;
  for (const auto& [ticket, score] : scores_) {
    if (!score.seconds) continue;
    if (score.parcel.seeded) {
      chosen.push_back(ticket);
    } else if (score.counted) {
      others.emplace(*score.seconds, ticket);
    }
  }
  const size_t most = chosen.size() + kFinalists;
  for (auto next = others.begin(); next != others.end() && chosen.size() < most; ++next) {
    chosen.push_back(next->second);
  }
  return chosen;
}

}  // namespace tw
