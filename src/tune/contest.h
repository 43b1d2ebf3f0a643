// Ranks built candidates by time, on a machine whose speed drifts.
#pragma once

#include <deque>
#include <functional>
#include <limits>
#include <optional>
#include <vector>

#include "schedule/trace.h"
#include "tune/referee.h"

namespace tw {

/// Whether the schedule changes the arithmetic by more than rounding would.
bool is_approximate(const Trace& trace);

struct Entrant {
  ObjectCode code;
  bool approximate = false;
  bool eligible = true;  ///< It may win. With a user's space, the default schedule may not.
  bool seeded = false;   ///< It is in the run-off whatever its time: the default or the stored one.

  int64_t id = 0;
  /// Of one call, scaled to the machine's speed when the contest began. Nothing after a fault.
  std::optional<double> seconds;
  std::optional<int> checked_in;  ///< The referee's epoch when it passed.
};

class Contest {
 public:
  using OnFault = std::function<void(const Entrant&, const Fault&)>;

  Contest(Referee& referee, OnFault on_fault) : referee_(referee), on_fault_(std::move(on_fault)) {}

  /// Times it, checks it if that is worth its cost yet, and races it against the leader if it comes
  /// close. The first entrant is the default schedule: it sets the limits for the others.
  Entrant& enter(Entrant entrant);
  /// The fastest eligible entrant, checked; else the default if it is sound; else null.
  Entrant* leader();
  const Entrant& first() const { return entrants_.front(); }
  /// Also the id of the next entrant.
  size_t size() const { return entrants_.size(); }

  /// Times the leader again, to learn the machine's present speed.
  void calibrate();

  /// About how long a thorough run-off would take.
  double run_off_seconds();
  /// Times the best few and the seeded ones in turn, for at most about `seconds`. Their times
  /// become what was measured there, and the others are out.
  void run_off(double seconds);

  /// Checks the leader at other sizes too, and then whoever takes its place. No timing can follow.
  void check_across(std::span<const Probe> probes);

 private:
  /// Raw seconds, or nothing after a fault.
  std::optional<double> time(Entrant& entrant, double effort_seconds,
                             double hopeless = std::numeric_limits<double>::infinity());
  bool passes_check(Entrant& entrant);
  void disqualify(Entrant& entrant, const Fault& fault);
  void duel(Entrant& challenger, Entrant& holder);
  std::vector<Entrant*> finalists();
  double turn_seconds(const Entrant& entrant) const;

  Referee& referee_;
  OnFault on_fault_;
  std::deque<Entrant> entrants_;
  std::vector<int64_t> keep_loaded_;
  bool is_over_ = false;  ///< The referee has left the sizes that the entrants were judged at.
  double drift_ = 1;      ///< What a call takes now, over what it took at the start.
  double timeout_seconds_ = std::numeric_limits<double>::infinity();
  double check_seconds_ = 0;  ///< What the latest check cost.
};

}  // namespace tw
