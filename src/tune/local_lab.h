// The lab of one machine. Each station of a cluster runs one too.
#pragma once

#include <map>
#include <optional>
#include <string_view>
#include <vector>

#include "tune/check/examiner.h"
#include "tune/contest.h"
#include "tune/lab.h"

namespace tw {

/// It builds a batch on all cores, and then measures it with nothing else running.
class LocalLab : public Lab {
 public:
  LocalLab(const Schedule& plain, const TuneOptions& options, Observer observer)
      : plain_(plain), options_(options), observer_(std::move(observer)) {}

  Opening open(const Submission& fallback) override;
  void submit(std::vector<Submission> batch, double seconds) override;
  size_t pending() const override { return 0; }
  void await() override {}
  double seconds_per_candidate() const override { return seconds_per_candidate_; }
  int builders() const override;
  double run_off_seconds() override { return contest_->run_off_seconds(); }
  void run_off(double seconds) override;
  void check_across_range() override;

  /// Whether that submission has had a verdict.
  bool knows(Ticket ticket) const { return entrants_.contains(ticket); }
  /// Its time as it stands now; nothing if it is out, or unknown.
  std::optional<double> seconds_of(Ticket ticket) const;

 private:
  using CodeKey = std::pair<std::string_view, std::string_view>;
  static CodeKey key_of(const ObjectCode& code) { return {code.device_image, code.bytes}; }

  void enter(const Submission& submission, ObjectCode code);
  void adopt(const Submission& submission, Entrant& twin);
  void on_fault(const Entrant& entrant, const Fault& fault);
  void note_leader();

  const Schedule& plain_;
  const TuneOptions& options_;
  Observer observer_;
  ObjectCode default_code_;
  std::optional<Examiner> examiner_;
  std::optional<Contest> contest_;
  std::map<CodeKey, Entrant*> by_code_;
  std::map<Ticket, const Entrant*> entrants_;  ///< Null for one that could not be built.
  /// By the entrant's id: all that have its code. It wins for the first.
  std::vector<std::vector<Ticket>> tickets_;
  double seconds_per_candidate_ = 0;
};

}  // namespace tw
