#include "tune/ranking.h"

#include <algorithm>

#include "support/lists.h"
#include "tune/race.h"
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
/// Within this of a seeded candidate, a gain is noise, and not worth a change of schedule.
constexpr double kTie = 1.005;

/// While a check costs less, every candidate gets one.
constexpr double kCheapCheckSeconds = 5e-3;
/// While it costs more, as on tensors that fill a GPU, only one that takes the lead does.
constexpr double kCostlyCheckSeconds = 0.25;
constexpr double kChallengeSeconds = 0.1;
constexpr int kMostChallengeRounds = 3;
constexpr size_t kUnseededFinalists = 4;
constexpr int kRunOffRounds = 15;
/// How much longer a check may take at the other sizes of a range.
constexpr double kLargerSizes = 20;

/// How much slower the machine is than when `holder` got its time. On a busy machine one stalled
/// run looks like a large drift, and without a cap such luck would compound into impossible times.
double drift_of(const BuiltCandidate& holder, double seconds_now) {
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

bool faster(const BuiltCandidate* a, const BuiltCandidate* b) { return *a->seconds < *b->seconds; }

}  // namespace

std::optional<double> Ranking::time(BuiltCandidate& candidate, double effort_seconds,
                                    double hopeless) {
  const auto [fault, seconds] = runner_.time(
      candidate.id, candidate.code, {effort_seconds, hopeless, keep_loaded_}, timeout_seconds_);
  if (!fault) return seconds;
  // What has run before is not thrown out because the machine stalled once.
  if (fault->kind != Fault::Kind::timed_out || !candidate.checked_in) reject(candidate, *fault);
  return {};
}

bool Ranking::passes_check(BuiltCandidate& candidate) {
  if (is_over_ || candidate.checked_in == runner_.epoch()) return true;
  const double start = now();
  const auto fault = runner_.check(candidate.code, candidate.level, timeout_seconds_);
  if (fault) {
    reject(candidate, *fault);
    return false;
  }
  check_seconds_ = now() - start;
  candidate.checked_in = runner_.epoch();
  return true;
}

void Ranking::reject(BuiltCandidate& candidate, const Fault& fault) {
  candidate.seconds.reset();
  on_fault_(candidate, fault);
}

BuiltCandidate& Ranking::enter(BuiltCandidate candidate) {
  BuiltCandidate* holder = leader();
  candidate.id = std::ssize(candidates_);
  BuiltCandidate& entered = candidates_.emplace_back(std::move(candidate));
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
    challenge(entered, *holder);
  } else {
    entered.seconds = seconds;
  }
  return entered;
}

void Ranking::challenge(BuiltCandidate& challenger, BuiltCandidate& holder) {
  keep_loaded_ = {holder.id, challenger.id};
  const double affordable = kChallengeSeconds / (2 * turn_seconds(holder));
  const int rounds = static_cast<int>(std::clamp<double>(affordable, 1, kMostChallengeRounds));
  bool has_failed = false;
  const auto take_turn = [&](size_t i) {
    if (i == 0) return holder.seconds ? time(holder, kFirstLook) : std::nullopt;
    const std::optional<double> seconds = time(challenger, kFirstLook);
    has_failed = !seconds;
    return seconds;
  };
  const auto samples =
      race<double>(2, take_turn, [&](int done, double) { return !has_failed && done < rounds; });
  if (has_failed) return;
  const std::vector<double>& theirs = samples[0];
  if (holder.seconds && !theirs.empty()) drift_ = drift_of(holder, median(theirs));
  challenger.seconds = median(samples[1]) / drift_;
}

BuiltCandidate* Ranking::leader() {
  while (true) {
    BuiltCandidate* best = nullptr;
    for (BuiltCandidate& candidate : candidates_) {
      if (!candidate.seconds) continue;
      if (best == nullptr ||
          (candidate.eligible == best->eligible ? faster(&candidate, best) : candidate.eligible))
        best = &candidate;
    }
    if (best == nullptr || passes_check(*best)) return best;
  }
}

void Ranking::calibrate() {
  BuiltCandidate* holder = leader();
  if (holder == nullptr) return;
  keep_loaded_ = {holder->id};
  if (const auto seconds = time(*holder, 2 * kTurn)) drift_ = drift_of(*holder, *seconds);
}

/// A turn is a run to warm up, and then at least one more.
double Ranking::turn_seconds(const BuiltCandidate& candidate) const {
  const double call = *candidate.seconds * drift_;
  return call + std::max(call, kTurn);
}

std::vector<BuiltCandidate*> Ranking::finalists() {
  BuiltCandidate* holder = leader();
  if (holder == nullptr) return {};
  std::vector<BuiltCandidate*> chosen = {holder};
  std::vector<BuiltCandidate*> close;
  for (BuiltCandidate& candidate : candidates_) {
    if (!candidate.seconds || &candidate == holder) continue;
    if (candidate.seeded) {
      chosen.push_back(&candidate);
    } else if (*candidate.seconds < kFinalist * *holder->seconds) {
      close.push_back(&candidate);
    }
  }
  std::sort(close.begin(), close.end(), faster);
  close.resize(std::min(close.size(), kUnseededFinalists - 1));
  append(chosen, close);
  return chosen;
}

double Ranking::run_off_seconds() {
  double seconds = 0;
  for (const BuiltCandidate* candidate : finalists())
    seconds += check_seconds_ + kRunOffRounds * turn_seconds(*candidate);
  return seconds;
}

void Ranking::check_across(std::span<const SizePoint> points) {
  // Only the default, which the others are compared with, can take the leader's place.
  BuiltCandidate& fallback = candidates_.front();
  BuiltCandidate* best = leader();
  if (fallback.seconds) passes_check(fallback);
  is_over_ = true;
  for (BuiltCandidate& candidate : candidates_) {
    if (&candidate != best && &candidate != &fallback) candidate.seconds.reset();
  }
  for (const SizePoint& point : points) {
    try {
      runner_.move_to(point, fallback.code);
    } catch (const Error&) {
      continue;  // No inputs suit the kernel at these sizes.
    }
    for (BuiltCandidate* candidate : {&fallback, best == &fallback ? nullptr : best}) {
      if (candidate == nullptr || !candidate->seconds) continue;
      const auto fault =
          runner_.check(candidate->code, candidate->level, kLargerSizes * timeout_seconds_);
      if (fault) reject(*candidate, *fault);
    }
  }
}

void Ranking::run_off(double seconds) {
  const double deadline = now() + seconds;
  std::vector<BuiltCandidate*> field;
  double round_seconds = 0;
  for (BuiltCandidate* candidate : finalists()) {
    const bool required = field.empty() || candidate->seeded;
    const double longer = round_seconds + turn_seconds(*candidate);
    if (!required && now() + check_seconds_ + kMostChallengeRounds * longer > deadline) continue;
    if (!passes_check(*candidate)) continue;
    field.push_back(candidate);
    round_seconds = longer;
  }
  keep_loaded_ = mapped(field, [](const BuiltCandidate* candidate) { return candidate->id; });

  const auto samples = race<double>(
      field.size(),
      [&](size_t i) { return field[i]->seconds ? time(*field[i], kTurn) : std::nullopt; },
      [&](int rounds, double latest) {
        return rounds < kRunOffRounds && now() + (rounds == 0 ? round_seconds : latest) < deadline;
      });
  // A single round would be worse evidence than the challenges were.
  if (all_of(samples, [](const std::vector<double>& own) { return own.size() < 2; })) return;

  for (BuiltCandidate& candidate : candidates_) {
    if (!contains(field, &candidate)) candidate.eligible = false;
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
