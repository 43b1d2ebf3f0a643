// The measurer of one machine. Each server of a cluster runs one too.
#pragma once

#include <map>
#include <optional>
#include <string_view>
#include <vector>

#include "tune/measurer.h"
#include "tune/options.h"
#include "tune/ranking.h"
#include "tune/runner.h"
#include "tune/task.h"

namespace tw {

/// It builds a batch on all cores, and then measures it with nothing else running.
class LocalMeasurer : public Measurer {
 public:
  /// `task` and `options` must outlive it.
  LocalMeasurer(const Task& task, const TuneOptions& options, Observer observer)
      : task_(task), options_(options), observer_(std::move(observer)) {}

  FirstRun open(const Submission& fallback) override;
  void submit(std::vector<Submission> batch, double seconds) override;
  size_t pending() const override { return 0; }
  void await() override {}
  double seconds_per_candidate() const override { return seconds_per_candidate_; }
  int builders() const override;
  double run_off_seconds() override { return ranking_->run_off_seconds(); }
  void run_off(double seconds) override;
  void check_across_range() override;

  /// Whether that submission has been measured.
  bool knows(CandidateId id) const { return candidates_.contains(id); }
  /// Its time as it stands now; nothing if it is out, or unknown.
  std::optional<double> seconds_of(CandidateId id) const;

 private:
  using CodeKey = std::pair<std::string_view, std::string_view>;
  static CodeKey key_of(const ObjectCode& code) { return {code.device_image, code.bytes}; }

  void enter(const Submission& submission, ObjectCode code);
  void adopt(const Submission& submission, BuiltCandidate& twin);
  void on_fault(const BuiltCandidate& candidate, const Fault& fault);
  void note_leader();

  const Task& task_;
  const TuneOptions& options_;
  Observer observer_;
  ObjectCode default_code_;
  std::optional<Runner> runner_;
  std::optional<Ranking> ranking_;
  std::map<CodeKey, BuiltCandidate*> by_code_;
  /// Null for one that could not be built.
  std::map<CandidateId, const BuiltCandidate*> candidates_;
  /// For each in the ranking: all the submissions that have its code. It wins for the first.
  std::vector<std::vector<CandidateId>> ids_;
  double seconds_per_candidate_ = 0;
};

}  // namespace tw
