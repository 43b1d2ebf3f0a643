// Ranks built candidates by time, on a machine whose speed drifts.
#pragma once

#include <deque>
#include <functional>
#include <limits>
#include <optional>
#include <vector>

#include "support/arithmetic.h"
#include "tune/runner.h"

namespace tw {

struct BuiltCandidate {
  ObjectCode code;
  Arithmetic level = Arithmetic::strict;  ///< The one that its schedule needs.
  bool eligible = true;  ///< It may win. With a user's space, the default schedule may not.
  bool seeded = false;   ///< It is in the run-off whatever its time: the default or the stored one.

  int64_t id = 0;
  /// Of one call, scaled to the machine's speed when the ranking began. Nothing after a fault.
  std::optional<double> seconds;
  std::optional<int> checked_in;  ///< The runner's epoch when it passed.
};

class Ranking {
 public:
  using OnFault = std::function<void(const BuiltCandidate&, const Fault&)>;

  Ranking(CandidateRunner& runner, OnFault on_fault)
      : runner_(runner), on_fault_(std::move(on_fault)) {}

  /// Times it, checks it if that is worth its cost yet, and races it against the leader if it comes
  /// close. The first candidate is the default schedule: it sets the limits for the others.
  BuiltCandidate& enter(BuiltCandidate candidate);
  /// The fastest eligible candidate, checked; else the default if it is sound; else null.
  BuiltCandidate* leader();
  const BuiltCandidate& first() const { return candidates_.front(); }
  /// Also the id of the next candidate.
  size_t size() const { return candidates_.size(); }

  /// Times the leader again, to learn the machine's present speed.
  void calibrate();

  /// About how long a thorough run-off would take.
  double run_off_seconds();
  /// Times the best few and the seeded ones in turn, for at most about `seconds`. Their times
  /// become what was measured there, and the others are out.
  void run_off(double seconds);

  /// Checks the leader at other sizes too, and then whoever takes its place. No timing can follow.
  void check_across(std::span<const SizePoint> points);

 private:
  /// Raw seconds, or nothing after a fault.
  std::optional<double> time(BuiltCandidate& candidate, double effort_seconds,
                             double hopeless = std::numeric_limits<double>::infinity());
  bool passes_check(BuiltCandidate& candidate);
  void reject(BuiltCandidate& candidate, const Fault& fault);
  void challenge(BuiltCandidate& challenger, BuiltCandidate& holder);
  std::vector<BuiltCandidate*> finalists();
  double turn_seconds(const BuiltCandidate& candidate) const;

  CandidateRunner& runner_;
  OnFault on_fault_;
  std::deque<BuiltCandidate> candidates_;
  std::vector<int64_t> keep_loaded_;
  bool is_over_ = false;  ///< The runner has left the sizes that the candidates were measured at.
  double drift_ = 1;      ///< What a call takes now, over what it took at the start.
  double timeout_seconds_ = std::numeric_limits<double>::infinity();
  double check_seconds_ = 0;  ///< What the latest check cost.
};

}  // namespace tw
