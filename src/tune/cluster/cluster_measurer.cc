#include "tune/cluster/cluster_measurer.h"

#include <algorithm>

#include "runtime/tensor.h"
#include "support/lists.h"
#include "tune/timing.h"

namespace tw {
namespace {

using Kind = NodeRequest::Kind;

constexpr double kPollSeconds = 0.05;
/// A batch that is lost so often is tried one by one, and whichever is lost again is to blame.
constexpr int kLossesBeforeSuspicion = 2;
/// The run-off's server is sent so many of the fastest, besides the seeded ones.
constexpr size_t kFinalists = 4;

EncodedSubmission pack(const Submission& submission) {
  return {submission.id, submission.schedule.trace().to_json(), submission.eligible,
          submission.seeded};
}

EncodedTask encode_task(const Task& task, const TuneOptions& options) {
  TW_CHECK(!task.key.kernel.empty());
  const auto pack_sample = [](const auto& entry) {
    const auto& [name, tensor] = entry;
    const auto* bytes = static_cast<const char*>(tensor.data);
    return EncodedTask::Sample{name, tensor.dtype, Shape(tensor.shape.begin(), tensor.shape.end()),
                               std::string(bytes, bytes + byte_size(tensor.dtype, tensor.shape))};
  };
  return {task.key,
          task.plain.target(),
          options.is_named,
          mapped(options.tensors, pack_sample),
          options.device.index,
          task.packing};
}

}  // namespace

FirstRun ClusterMeasurer::open(const Submission& fallback) {
  pool_.emplace(options_, NodeRequest{.kind = Kind::open,
                                      .task = encode_task(task_, options_),
                                      .rivals = {pack(fallback)}});
  while (!pool_->opened()) step();
  return pool_->opened()->first_run;
}

void ClusterMeasurer::submit(std::vector<Submission> batch, double seconds) {
  enqueue(mapped(batch, pack), seconds);
}

void ClusterMeasurer::order(CandidateId first, std::vector<PointRecipe> recipes, double seconds) {
  std::vector<EncodedSubmission> batch;
  batch.reserve(recipes.size());
  for (PointRecipe& recipe : recipes) batch.push_back({.id = first++, .recipe = std::move(recipe)});
  enqueue(std::move(batch), seconds);
}

void ClusterMeasurer::enqueue(std::vector<EncodedSubmission> batch, double seconds) {
  Work& work = waiting_.emplace_back(Work{.deadline = now() + seconds});
  for (EncodedSubmission& submission : batch) {
    work.batch.push_back(submission.id);
    scores_[work.batch.back()].submission = std::move(submission);
  }
  dispatch();
  while (!waiting_.empty() || !pool_->has_idle()) step();
}

size_t ClusterMeasurer::pending() const {
  size_t count = 0;
  for (const Work& work : waiting_) count += work.batch.size();
  for (const auto& entry : sent_) count += entry.second.batch.size();
  return count;
}

void ClusterMeasurer::await() {
  for (const size_t before = pending(); before > 0 && pending() == before;) step();
}

/// The server has to build and enter the finalists that it has not seen.
double ClusterMeasurer::run_off_seconds() {
  return run_off_seconds_ + kFinalists * seconds_per_candidate_;
}

void ClusterMeasurer::run_off(double seconds) {
  run({.kind = Kind::run_off, .deadline = now() + seconds});
}

void ClusterMeasurer::check_across_range() { run({.kind = Kind::check_across_range}); }

/// What is still being measured comes too late to count.
void ClusterMeasurer::run(Work work) {
  sent_.clear();
  waiting_ = {std::move(work)};
  dispatch();
  while (!waiting_.empty() || !sent_.empty()) step();
}

void ClusterMeasurer::step() {
  observer_.poll();
  auto outcome = pool_->receive(kPollSeconds);
  if (outcome && outcome->reply) {
    // Even if the reply comes too late, its server may name these again.
    for (EncodedDerivation& derived : outcome->reply->derivations) learn(std::move(derived));
  }
  if (auto sent = outcome ? sent_.extract(outcome->serial) : decltype(sent_)::node_type()) {
    if (outcome->reply) {
      learn(sent.mapped(), *outcome->reply);
    } else {
      retry(std::move(sent.mapped()));
    }
  }
  if (const auto why = pool_->why_empty()) throw NoNodeLeft(*why);
  dispatch();
}

void ClusterMeasurer::dispatch() {
  for (; !waiting_.empty() && pool_->has_idle(); waiting_.pop_front()) {
    Work& work = waiting_.front();
    work.leader = leader();
    std::vector<CandidateId> rivals = {kDefaultId};
    if (work.kind == Kind::run_off) append(rivals, finalists());
    if (work.leader) rivals.push_back(*work.leader);
    const auto encoded = [&](CandidateId id) { return scores_.at(id).submission; };
    sent_.emplace(pool_->send({.kind = work.kind,
                               .rivals = mapped(rivals, encoded),
                               .batch = mapped(work.batch, encoded),
                               .seconds = work.deadline - now(),
                               .functions = functions_}),
                  work);
  }
}

void ClusterMeasurer::retry(Work work) {
  ++work.losses;
  if (work.losses > kLossesBeforeSuspicion) {
    if (work.kind != Kind::measure)
      throw NoNodeLeft("every node that was to end the search was lost");
    const CandidateId id = work.batch.at(0);
    if (const std::optional<PointRecipe> recipe = scores_.at(id).submission.recipe) {
      // The reproducer needs its steps.
      auto [derivation, schedule] = derive(task_.plain, *recipe, task_.packing);
      learn({id, std::move(derivation), schedule ? schedule->trace().to_json() : ""});
    }
    judge({id, {}, true, Fault{Fault::Kind::crashed, "it kills the node's server"}});
  } else if (work.losses < kLossesBeforeSuspicion || work.kind != Kind::measure) {
    waiting_.push_front(std::move(work));
  } else {
    for (const CandidateId id : work.batch) {
      waiting_.push_back({Kind::measure, {id}, work.deadline, work.losses});
    }
  }
}

void ClusterMeasurer::learn(EncodedDerivation derived) {
  auto& [id, derivation, trace] = derived;
  Score& score = scores_.at(id);
  // Two servers may come upon one function at the same time, which is then one trial.
  score.counted =
      !on_derived_(id, std::move(derivation), trace.empty() ? Trace() : Trace::from_json(trace));
  score.submission = {id, std::move(trace)};
}

void ClusterMeasurer::learn(const Work& work, const NodeReply& reply) {
  const std::optional<double> ours = work.leader ? scores_.at(*work.leader).seconds : std::nullopt;
  const double scale = ours && reply.leader_seconds ? *ours / *reply.leader_seconds : 1;
  for (Measurement measurement : reply.measurements) {
    if (measurement.seconds) *measurement.seconds *= scale;
    judge(std::move(measurement));
  }
  if (work.kind == Kind::measure) {
    seconds_per_candidate_ = reply.seconds_per_candidate;
    run_off_seconds_ = reply.run_off_seconds;
  }
  // What one server has found at fault stays out, whatever another makes of it.
  if (reply.leader && scores_.at(reply.leader->id).seconds) {
    add_once(have_led_, reply.leader->id);
    if (work.kind != Kind::measure) {
      // Only a run-off times them afresh. Else the server's own times would be on another scale.
      const bool keeps_times = work.kind != Kind::run_off && reply.leader->id == work.leader;
      if (!keeps_times) final_ = reply.leader;
    }
  }
  const std::optional<CandidateId> best = leader();
  if (!best) return;
  const double seconds = *scores_.at(*best).seconds;
  observer_.leads(final_ && final_->id == *best
                      ? *final_
                      : Leader{*best, seconds, scores_.at(kDefaultId).seconds.value_or(seconds)});
}

/// Several servers run the same rivals, so only what is news is passed on.
void ClusterMeasurer::judge(Measurement measurement) {
  Score& score = scores_.at(measurement.id);
  measurement.is_trial = measurement.is_trial && !score.counted;
  const bool is_news = !score.measured || (score.seconds && !measurement.seconds);
  if (!is_news && !measurement.is_trial) return;
  if (is_news) score.seconds = measurement.seconds;
  score.measured = true;
  score.counted = score.counted || measurement.is_trial;
  observer_.measured({measurement.id, score.seconds, measurement.is_trial,
                      is_news ? measurement.fault : std::nullopt});
}

std::optional<CandidateId> ClusterMeasurer::leader() const {
  if (final_ && scores_.at(final_->id).seconds) return final_->id;
  const std::vector<CandidateId> sound =
      filtered(have_led_, [&](CandidateId id) { return scores_.at(id).seconds.has_value(); });
  if (sound.empty()) return {};
  return std::ranges::min(sound, {}, [&](CandidateId id) {
    const Score& score = scores_.at(id);
    return std::pair(!score.submission.eligible, *score.seconds);
  });
}

std::vector<CandidateId> ClusterMeasurer::finalists() const {
  std::vector<CandidateId> chosen;
  std::multimap<double, CandidateId> others;
  for (const auto& [id, score] : scores_) {
    if (!score.seconds) continue;
    if (score.submission.seeded) {
      chosen.push_back(id);
    } else if (score.counted) {
      others.emplace(*score.seconds, id);
    }
  }
  const size_t most = chosen.size() + kFinalists;
  for (auto next = others.begin(); next != others.end() && chosen.size() < most; ++next) {
    chosen.push_back(next->second);
  }
  return chosen;
}

}  // namespace tw
