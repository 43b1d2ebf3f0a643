// The lab of a cluster.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <vector>

#include "tune/cluster/stations.h"
#include "tune/lab.h"

namespace tw {

/// Each station builds and measures whole batches in a lab of its own, so that only traces and
/// times cross the network. Like machines still differ in speed, so every order also names the
/// leader, and the station's times are scaled by what the leader takes there.
class ClusterLab : public Lab {
 public:
  ClusterLab(const Schedule& plain, const TuneOptions& options, Observer observer)
      : plain_(plain), options_(options), observer_(std::move(observer)) {}

  Opening open(const Submission& fallback) override;
  void submit(std::vector<Submission> batch, double seconds) override;
  size_t pending() const override;
  void await() override;
  double seconds_per_candidate() const override { return seconds_per_candidate_; }
  int builders() const override { return stations_->opened()->builders; }
  double run_off_seconds() override;
  void run_off(double seconds) override;
  void check_across_range() override;

 private:
  /// What is known of a submission.
  struct Score {
    Parcel parcel;
    /// The first time that it got, on the scale of the first station. Were it revised, two stations
    /// that disagree about a tie would talk each other's times down for ever.
    std::optional<double> seconds;
    bool judged = false;
    bool counted = false;  ///< As a trial.
  };

  /// An order, from when it is made until it has been answered.
  struct Work {
    StationOrder::Kind kind = StationOrder::Kind::measure;
    std::vector<Ticket> batch;
    double deadline = 0;
    int losses = 0;
    std::optional<Ticket> leader;  ///< When it was sent.
  };

  void run(Work work);
  void step();
  void dispatch();
  void retry(Work work);
  void learn(const Work& work, const StationReport& report);
  void judge(Verdict verdict);
  std::optional<Ticket> leader() const;
  std::vector<Ticket> finalists() const;

  const Schedule& plain_;
  const TuneOptions& options_;
  Observer observer_;
  std::optional<Stations> stations_;
  std::map<Ticket, Score> scores_;
  std::vector<Ticket> have_led_;   ///< On some station, which has therefore checked them.
  std::optional<Standing> final_;  ///< From the run-off or the last checks, which overrule all.
  std::deque<Work> waiting_;
  std::map<uint64_t, Work> sent_;  ///< By serial.
  double seconds_per_candidate_ = 0;
  double run_off_seconds_ = 0;
};

}  // namespace tw
