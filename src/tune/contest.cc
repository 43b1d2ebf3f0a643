#include "tune/contest.h"

#include <algorithm>

#include "support/lists.h"
#include "tune/timing.h"

namespace tw {
namespace {

// How long a candidate is run for, in seconds.
constexpr double kFirstLook = 2e-3;
constexpr double kTurn = 4e-3;

// Times, as multiples of the leader's.
constexpr double kHopeless = 2;
constexpr double kFinalist = 1.15;
constexpr double kChallenger = 1.05;
/// Within this of a seeded entrant, a gain is noise, and not worth a change of schedule.
constexpr double kTie = 1.005;

/// While a check costs less, every candidate gets one.
constexpr double kCheapCheckSeconds = 5e-3;
/// While it costs more, as on tensors that fill a GPU, only one that takes the lead does.
constexpr double kCostlyCheckSeconds = 0.25;
constexpr double kDuelSeconds = 0.1;
constexpr int kMostDuelRounds = 3;
constexpr size_t kUnseededFinalists = 4;
constexpr int kRunOffRounds = 15;
/// How much longer a check may take at the other sizes of a range.
constexpr double kLargerSizes = 20;

/// How much slower the machine is than when `holder` got its time. On a busy machine one stalled
/// run looks like a large drift, and without a cap such luck would compound into impossible times.
double drift_of(const Entrant& holder, double seconds_now) {
  constexpr double kMostDrift = 1.5;
  return std::min(seconds_now / *holder.seconds, kMostDrift);
}

/// Whether it won two rounds in three. On a machine whose speed jumps, medians alone can favour the
/// slower of two.
bool wins_mostly(const std::vector<double>& ours, const std::vector<double>& theirs) {
  const size_t rounds = std::min(ours.size(), theirs.size());
  size_t wins = 0;
  for (size_t round = 0; round < rounds; ++round) wins += ours[round] < theirs[round] ? 1 : 0;
  return 3 * wins >= 2 * rounds;
}

bool faster(const Entrant* a, const Entrant* b) { return *a->seconds < *b->seconds; }

}  // namespace

bool is_approximate(const Trace& trace) { return needed_arithmetic(trace) != Arithmetic::strict; }

std::optional<double> Contest::time(Entrant& entrant, double effort_seconds, double hopeless) {
  const auto [fault, seconds] = referee_.time(
      entrant.id, entrant.code, {effort_seconds, hopeless, keep_loaded_}, timeout_seconds_);
  if (!fault) return seconds;
  // What has run before is not thrown out because the machine stalled once.
  if (fault->kind != Fault::Kind::timed_out || !entrant.checked_in) disqualify(entrant, *fault);
  return {};
}

bool Contest::passes_check(Entrant& entrant) {
  if (is_over_ || entrant.checked_in == referee_.epoch()) return true;
  const double start = now();
  const auto fault = referee_.check(entrant.code, entrant.approximate, timeout_seconds_);
  if (fault) {
    disqualify(entrant, *fault);
    return false;
  }
  check_seconds_ = now() - start;
  entrant.checked_in = referee_.epoch();
  return true;
}

void Contest::disqualify(Entrant& entrant, const Fault& fault) {
  entrant.seconds.reset();
  on_fault_(entrant, fault);
}

Entrant& Contest::enter(Entrant entrant) {
  Entrant* holder = leader();
  entrant.id = std::ssize(entrants_);
  Entrant& entered = entrants_.emplace_back(std::move(entrant));
  const double start = now();
  if (holder == nullptr) {
    const auto seconds = passes_check(entered) ? time(entered, 5 * kTurn) : std::nullopt;
    entered.seconds = seconds;
    timeout_seconds_ = 1 + 5 * (now() - start);
    return entered;
  }

  keep_loaded_ = {holder->id};
  const double best = *holder->seconds * drift_;
  const auto raw = time(entered, kFirstLook, kHopeless * best);
  if (!raw) return entered;
  const double seconds = *raw / drift_;
  const bool challenges = *raw < kChallenger * best || entered.seeded;
  const double affordable = challenges ? kCostlyCheckSeconds : kCheapCheckSeconds;
  if (check_seconds_ < affordable && !passes_check(entered)) return entered;
  // It gets no time before it has been raced, so an interruption cannot leave it in the lead.
  if (challenges && holder->seconds) {
    duel(entered, *holder);
  } else {
    entered.seconds = seconds;
  }
  return entered;
}

void Contest::duel(Entrant& challenger, Entrant& holder) {
  keep_loaded_ = {holder.id, challenger.id};
  const double affordable = kDuelSeconds / (2 * turn_seconds(holder));
  const int rounds = static_cast<int>(std::clamp<double>(affordable, 1, kMostDuelRounds));
  std::vector<double> ours;
  std::vector<double> theirs;
  for (int round = 0; round < rounds; ++round) {
    if (const auto seconds = holder.seconds ? time(holder, kFirstLook) : std::nullopt)
      theirs.push_back(*seconds);
    const auto seconds = time(challenger, kFirstLook);
    if (!seconds) return;
    ours.push_back(*seconds);
  }
  if (holder.seconds && !theirs.empty()) drift_ = drift_of(holder, median(theirs));
  challenger.seconds = median(ours) / drift_;
}

Entrant* Contest::leader() {
  while (true) {
    Entrant* best = nullptr;
    for (Entrant& entrant : entrants_) {
      if (!entrant.seconds) continue;
      if (best == nullptr ||
          (entrant.eligible == best->eligible ? faster(&entrant, best) : entrant.eligible))
        best = &entrant;
    }
    if (best == nullptr || passes_check(*best)) return best;
  }
}

void Contest::calibrate() {
  Entrant* holder = leader();
  if (holder == nullptr) return;
  keep_loaded_ = {holder->id};
  if (const auto seconds = time(*holder, 2 * kTurn)) drift_ = drift_of(*holder, *seconds);
}

/// A turn is a run to warm up, and then at least one more.
double Contest::turn_seconds(const Entrant& entrant) const {
  const double call = *entrant.seconds * drift_;
  return call + std::max(call, kTurn);
}

std::vector<Entrant*> Contest::finalists() {
  Entrant* holder = leader();
  if (holder == nullptr) return {};
  std::vector<Entrant*> chosen = {holder};
  std::vector<Entrant*> close;
  for (Entrant& entrant : entrants_) {
    if (!entrant.seconds || &entrant == holder) continue;
    if (entrant.seeded) {
      chosen.push_back(&entrant);
    } else if (*entrant.seconds < kFinalist * *holder->seconds) {
      close.push_back(&entrant);
    }
  }
  std::sort(close.begin(), close.end(), faster);
  close.resize(std::min(close.size(), kUnseededFinalists - 1));
  append(chosen, close);
  return chosen;
}

double Contest::run_off_seconds() {
  double seconds = 0;
  for (const Entrant* entrant : finalists())
    seconds += check_seconds_ + kRunOffRounds * turn_seconds(*entrant);
  return seconds;
}

void Contest::check_across(std::span<const Probe> probes) {
  // Only the default, which the others are compared with, can take the leader's place.
  Entrant& fallback = entrants_.front();
  Entrant* best = leader();
  if (fallback.seconds) passes_check(fallback);
  is_over_ = true;
  for (Entrant& entrant : entrants_) {
    if (&entrant != best && &entrant != &fallback) entrant.seconds.reset();
  }
  for (const Probe& probe : probes) {
    try {
      referee_.move_to(probe, fallback.code);
    } catch (const Error&) {
      continue;  // No inputs suit the kernel at these sizes.
    }
    for (Entrant* entrant : {&fallback, best == &fallback ? nullptr : best}) {
      if (entrant == nullptr || !entrant->seconds) continue;
      const auto fault =
          referee_.check(entrant->code, entrant->approximate, kLargerSizes * timeout_seconds_);
      if (fault) disqualify(*entrant, *fault);
    }
  }
}

void Contest::run_off(double seconds) {
  const double deadline = now() + seconds;
  std::vector<Entrant*> field;
  double round_seconds = 0;
  for (Entrant* entrant : finalists()) {
    const bool required = field.empty() || entrant->seeded;
    const double longer = round_seconds + turn_seconds(*entrant);
    if (!required && now() + check_seconds_ + kMostDuelRounds * longer > deadline) continue;
    if (!passes_check(*entrant)) continue;
    field.push_back(entrant);
    round_seconds = longer;
  }
  keep_loaded_ = mapped(field, [](const Entrant* entrant) { return entrant->id; });

  std::vector<std::vector<double>> samples(field.size());
  int rounds = 0;
  for (; rounds < kRunOffRounds && now() + round_seconds < deadline; ++rounds) {
    const double start = now();
    for (size_t turn = 0; turn < field.size(); ++turn) {
      const size_t i = (turn + rounds) % field.size();
      if (const auto sample = field[i]->seconds ? time(*field[i], kTurn) : std::nullopt)
        samples[i].push_back(*sample);
    }
    round_seconds = now() - start;
  }
  // A single round would be worse evidence than the duels were.
  if (rounds < 2) return;

  for (Entrant& entrant : entrants_) {
    if (!contains(field, &entrant)) entrant.eligible = false;
  }
  for (size_t i = 0; i < field.size(); ++i) {
    if (field[i]->seconds && !samples[i].empty()) field[i]->seconds = median(samples[i]);
  }
  drift_ = 1;
  for (size_t seed = 0; seed < field.size(); ++seed) {
    if (!field[seed]->seeded || !field[seed]->eligible || !field[seed]->seconds) continue;
    for (size_t i = 0; i < field.size(); ++i) {
      if (field[i]->seeded || !field[i]->seconds) continue;
      if (*field[seed]->seconds < kTie * *field[i]->seconds ||
          !wins_mostly(samples[i], samples[seed]))
        field[i]->eligible = false;
    }
  }
}

}  // namespace tw
