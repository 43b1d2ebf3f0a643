#include "search/search.h"

#include <algorithm>
#include <deque>
#include <set>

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
  SpacePoint point;  // Its schedule is the plain one.
  Trace trace;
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

  /// Nothing if these pins have been tried.
  std::optional<PointRecipe> recipe_of(const Pins& pins) {
    if (!tried_pins.insert(pins).second) return std::nullopt;
    return PointRecipe{.pins = pins, .is_default = pins.empty() || pins == for_packing};
  }

  Pins offspring(const std::vector<size_t>& ranked) {
    const auto parent = [&]() -> const Trial& {
      const double draw = random.real();
      return trials[ranked[static_cast<size_t>(
          draw * draw * static_cast<double>(std::min(ranked.size(), kElite)))]];
    };
    const auto& [first, trace, seconds] = parent();
    Pins pins = first.pins;
    if (random.chance(kUnguidedShare)) {
      leap(first, pins, random);
      return pins;
    }
    do {
      switch (random.weighted(std::array{5.0, 3.0, 1.0, 1.5, plain.target().gpu ? 2.0 : 0.0})) {
        case 0: redraw_decision(first, pins, random); break;
        case 1: nudge_decision(first, pins, random); break;
        case 2: release_decision(pins, random); break;
        case 3: cross_over(parent().point, pins, random); break;
        default: rebind_threads(trace, pins, random);
      }
    } while (random.chance(0.45));
    return pins;
  }

  std::optional<PointRecipe> explore(const std::vector<size_t>& ranked) {
    // The rules' weights make their default a good parent; a user's space has no such centre.
    const double fresh = has_own_space && trials.size() < kFirstSamples ? 0.8 : 0.12;
    if (!options.evolves || ranked.empty() || random.chance(fresh))
      return PointRecipe{.chance = random.bits()};
    return recipe_of(offspring(ranked));
  }

  void aim_descent(const std::vector<size_t>& ranked) {
    if (!descending || ranked.empty() || centre == ranked[0] || !options.evolves) return;
    centre = ranked[0];
    const std::vector<Pins> around = neighbours(trials[*centre].point);
    queue.assign(around.begin(), around.end());
  }

  /// Offers recipes until `take` has found `count` of them fruitful.
  void offer(size_t count, FunctionRef<bool()> stop, FunctionRef<bool(const PointRecipe&)> take) {
    const std::vector<size_t> ranked = ranking();
    aim_descent(ranked);
    const auto is_fruitful = [&](const std::optional<PointRecipe>& recipe) {
      const bool is_taken = recipe && take(*recipe);
      count -= is_taken ? 1 : 0;
      return is_taken;
    };
    for (; count > 0 && !queue.empty() && (trials.empty() || !stop()); queue.pop_front())
      is_fruitful(recipe_of(queue.front()));
    for (int fruitless = 0; count > 0 && fruitless < kMostFruitlessTries && !stop();)
      fruitless = is_fruitful(explore(ranked)) ? 0 : fruitless + 1;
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
  const SearchOptions& options = state_->options;
  std::vector<Candidate> candidates;
  state_->offer(count, stop, [&](const PointRecipe& recipe) {
    auto [derivation, schedule] =
        derive(state_->plain, recipe, options.packing, options.space, options.warn);
    const auto id = receive(std::move(derivation), schedule ? schedule->trace() : Trace());
    if (id) candidates.push_back({*id, *std::move(schedule)});
    return id.has_value();
  });
  return candidates;
}

std::vector<PointRecipe> Search::order(size_t count) {
  std::vector<PointRecipe> recipes;
  const auto take = [&](const PointRecipe& recipe) {
    recipes.push_back(recipe);
    return true;
  };
  state_->offer(count, [] { return false; }, take);
  return recipes;
}

std::optional<size_t> Search::receive(Derivation derivation, Trace trace) {
  State& state = *state_;
  auto& [refusal, function, decisions, pins] = derivation;
  if (function != 0 && !state.tried_functions.insert(function).second) return std::nullopt;
  if (!refusal.empty()) {
    ++state.rejected[refusal];
    return std::nullopt;
  }
  state.trials.push_back({{state.plain, std::move(decisions), std::move(pins)}, std::move(trace)});
  return state.trials.size() - 1;
}

const std::set<uint64_t>& Search::functions() const { return state_->tried_functions; }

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
