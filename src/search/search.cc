#include "search/search.h"

#include <algorithm>
#include <deque>
#include <set>

#include "ir/equal.h"
#include "rules/fallback.h"
#include "rules/rewrite_tensorize.h"
#include "rules/rules.h"
#include "search/mutators.h"
#include "support/lists.h"

namespace tw {
namespace {

// A user's space is mostly sampled until it has had this many trials.
constexpr size_t kFirstSamples = 32;
// Parents are drawn from this many of the fastest.
constexpr size_t kElite = 8;
// This share of the offspring take no advice from the hardware model.
constexpr double kUnguidedShare = 0.15;
// After this many tries in a row that give nothing new, the space counts as used up.
constexpr int kMostFruitlessTries = 60;
// A search has converged after this many trials, and half of all, without a gain beyond the noise.
constexpr size_t kPatience = 250;
constexpr double kRealGain = 0.985;

struct Trial {
  SpacePoint point;
  std::optional<double> seconds;
};

}  // namespace

struct Search::State {
  Schedule plain;
  SearchOptions options;
  Random random;
  bool has_own_space = static_cast<bool>(options.space);
  Pins for_packing = options.packing ? packing_pins(plain, *options.packing) : Pins();
  std::deque<Trial> trials;
  std::deque<Pins> queue;  // To be tried before anything else.
  std::set<Pins> tried_pins;
  std::set<uint64_t> tried_functions;
  std::map<std::string, int> rejected;
  bool descending = false;
  std::optional<size_t> centre;  // Of the descent.
  double record = std::numeric_limits<double>::infinity();
  size_t record_trial = 0;

  /// The trials that ran, fastest first.
  std::vector<size_t> ranking() const {
    std::vector<size_t> ids;
    for (size_t id = 0; id < trials.size(); ++id) {
      if (trials[id].seconds) ids.push_back(id);
    }
    std::ranges::stable_sort(ids, {}, [&](size_t id) { return *trials[id].seconds; });
    return ids;
  }

  /// Nothing if the space refuses these pins, or they give a function that was seen before.
  std::optional<Trial> build(const Pins& pins, bool by_chance) {
    if (!by_chance && !tried_pins.insert(pins).second) return std::nullopt;
    const auto& packing = options.packing;
    const bool is_default = !by_chance && (pins.empty() || pins == for_packing);
    const auto panels = packing ? std::optional(packing->panels) : std::nullopt;
    const Space rules = [&](Schedule& s) { apply_rules(s, OnRefusal::fail, panels); };
    const Space own = [&](Schedule& s) {
      options.space(s);
      rewrite_tensorize({&s, 1});
    };
    try {
      Fallbacks fallbacks;
      SpacePoint point =
          is_default && !has_own_space
              ? default_point(plain, fallbacks, std::function(require_lowers), panels, pins)
              : run_space(plain, has_own_space ? own : rules, pins, by_chance ? &random : nullptr);
      report_fallbacks(fallbacks, options.warn);
      if (!tried_functions.insert(structural_hash(point.schedule.func())).second)
        return std::nullopt;
      if (packing && packed_form(point.schedule.func()) != packing->form) {
        ++rejected["packs the constants in another way"];
        return std::nullopt;
      }
      return Trial{std::move(point)};
    } catch (const ScheduleError& error) {
      const std::string_view message = error.what();
      ++rejected[std::string(message.substr(0, message.find(':')))];
      return std::nullopt;
    }
  }

  std::optional<Trial> offspring(const std::vector<size_t>& ranked) {
    const auto parent = [&]() -> const SpacePoint& {
      const double draw = random.real();
      return trials[ranked[static_cast<size_t>(
                        draw * draw * static_cast<double>(std::min(ranked.size(), kElite)))]]
          .point;
    };
    const SpacePoint& first = parent();
    Pins pins = first.pins;
    if (random.chance(kUnguidedShare)) {
      leap(first, pins, random);
      return build(pins, false);
    }
    do {
      switch (random.weighted(std::array{5.0, 3.0, 1.0, 1.5, plain.target().gpu ? 2.0 : 0.0})) {
        case 0: redraw_decision(first, pins, random); break;
        case 1: nudge_decision(first, pins, random); break;
        case 2: release_decision(pins, random); break;
        case 3: cross_over(parent(), pins, random); break;
        default: rebind_threads(first, pins, random);
      }
    } while (random.chance(0.45));
    return build(pins, false);
  }

  std::optional<Trial> explore(const std::vector<size_t>& ranked) {
    // The rules' weights make their default a good parent; a user's space has no such centre.
    const double fresh = has_own_space && trials.size() < kFirstSamples ? 0.8 : 0.12;
    if (!options.evolves || ranked.empty() || random.chance(fresh)) return build({}, true);
    return offspring(ranked);
  }

  void aim_descent(const std::vector<size_t>& ranked) {
    if (!descending || ranked.empty() || centre == ranked[0] || !options.evolves) return;
    centre = ranked[0];
    const std::vector<Pins> around = neighbours(trials[*centre].point);
    queue.assign(around.begin(), around.end());
  }
};

Search::Search(const Schedule& plain, SearchOptions options) {
  const Random random(options.seed);
  state_ = std::make_unique<State>(State{plain, std::move(options), random});
  state_->queue = {Pins(), state_->for_packing};
  for (const Trace& trace : state_->options.warm_start) state_->queue.push_back(pins_of(trace));
}

Search::~Search() = default;

std::vector<Candidate> Search::propose(size_t count, const std::function<bool()>& stop) {
  State& state = *state_;
  const std::vector<size_t> ranked = state.ranking();
  state.aim_descent(ranked);
  std::vector<Trial> batch;
  const auto may_go_on = [&] { return (state.trials.empty() && batch.empty()) || !stop(); };
  while (batch.size() < count && !state.queue.empty() && may_go_on()) {
    if (auto trial = state.build(state.queue.front(), false)) batch.push_back(std::move(*trial));
    state.queue.pop_front();
  }
  for (int fruitless = 0; batch.size() < count && fruitless < kMostFruitlessTries && !stop();) {
    auto trial = state.explore(ranked);
    fruitless = trial ? 0 : fruitless + 1;
    if (trial) batch.push_back(std::move(*trial));
  }
  std::vector<Candidate> candidates;
  for (Trial& trial : batch) {
    candidates.push_back({state.trials.size(), trial.point.schedule});
    state.trials.push_back(std::move(trial));
  }
  return candidates;
}

void Search::report(size_t id, std::optional<double> seconds) {
  state_->trials.at(id).seconds = seconds;
  if (!seconds || *seconds >= kRealGain * state_->record) return;
  state_->record = *seconds;
  state_->record_trial = std::max(state_->record_trial, id);
}

void Search::begin_descent() { state_->descending = true; }

bool Search::converged() const {
  const size_t since = state_->trials.size() - state_->record_trial;
  return since >= kPatience && since >= state_->record_trial;
}

const std::map<std::string, int>& Search::rejected() const { return state_->rejected; }

}  // namespace tw
