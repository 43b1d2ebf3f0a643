// The measurer of a cluster.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "tune/cluster/node_pool.h"
#include "tune/measurer.h"
#include "tune/options.h"
#include "tune/task.h"

namespace tw {

/// Each server derives, builds and measures whole batches, so that only recipes, traces and
/// times cross the network. Like machines still differ in speed, so every request also names the
/// leader, and the server's times are scaled by what the leader takes there.
class ClusterMeasurer : public Measurer {
 public:
  /// Told what a recipe gave, before any of its measurements. It says whether that is a candidate
  /// that was not seen before.
  using OnDerived = std::function<bool(CandidateId, Derivation, Trace)>;

  /// `task`, `options` and `functions` must outlive it. A recipe that gives one of those functions,
  /// as they are when it is sent, is not measured.
  ClusterMeasurer(const Task& task, const TuneOptions& options, Observer observer,
                  const std::set<uint64_t>& functions, OnDerived on_derived)
      : task_(task),
        options_(options),
        observer_(std::move(observer)),
        functions_(functions),
        on_derived_(std::move(on_derived)) {}

  /// As `submit`, but a server runs the built-in rules. The recipes' ids count up from `first`.
  void order(CandidateId first, std::vector<PointRecipe> recipes, double seconds);

  FirstRun open(const Submission& fallback) override;
  void submit(std::vector<Submission> batch, double seconds) override;
  size_t pending() const override;
  void await() override;
  double seconds_per_candidate() const override { return seconds_per_candidate_; }
  int builders() const override { return pool_->opened()->builders; }
  double run_off_seconds() override;
  void run_off(double seconds) override;
  void check_across_range() override;

 private:
  /// What is known of a submission.
  struct Score {
    EncodedSubmission submission;
    /// The first time that it got, on the scale of the first server. Were it revised, two servers
    /// that disagree about a tie would talk each other's times down for ever.
    std::optional<double> seconds;
    bool measured = false;
    bool counted = false;  ///< As a trial.
  };

  /// A request, from when it is made until it has been answered.
  struct Work {
    NodeRequest::Kind kind = NodeRequest::Kind::measure;
    std::vector<CandidateId> batch;
    double deadline = 0;
    int losses = 0;
    std::optional<CandidateId> leader;  ///< When it was sent.
  };

  void enqueue(std::vector<EncodedSubmission> batch, double seconds);
  void run(Work work);
  void step();
  void dispatch();
  void retry(Work work);
  void learn(EncodedDerivation derived);
  void learn(const Work& work, const NodeReply& reply);
  void judge(Measurement measurement);
  std::optional<CandidateId> leader() const;
  std::vector<CandidateId> finalists() const;

  const Task& task_;
  const TuneOptions& options_;
  Observer observer_;
  const std::set<uint64_t>& functions_;
  OnDerived on_derived_;
  std::optional<NodePool> pool_;
  std::map<CandidateId, Score> scores_;
  std::vector<CandidateId> have_led_;  ///< On some server, which has therefore checked them.
  std::optional<Leader> final_;        ///< From the run-off or the last checks, which overrule all.
  std::deque<Work> waiting_;
  std::map<uint64_t, Work> sent_;  ///< By serial.
  double seconds_per_candidate_ = 0;
  double run_off_seconds_ = 0;
};

}  // namespace tw
