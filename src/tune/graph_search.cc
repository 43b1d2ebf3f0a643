#include "tune/graph_search.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "runtime/interruption.h"
#include "support/lists.h"

namespace tw {
namespace {

using program::GraphPins;

/// Of the steps that a change touches. A smaller gain cannot be told from noise.
constexpr double kLeastChangeGain = 1.025;
/// A decision whose steps have less of the model's time is not worth a kernel's compile.
constexpr double kLeastDecidedShare = 0.005;

double seconds_of(const std::vector<size_t>& steps, const Seconds& step_seconds) {
  double sum = 0;
  for (const size_t step : steps) sum += step_seconds[step];
  return sum;
}

/// Unwinds a round.
struct Stopped {};

struct Change {
  program::GraphDecision decision;
  int64_t value;
  std::vector<size_t> steps;  ///< Before the change.
  double seconds;
};

class GraphSearcher {
 public:
  GraphSearcher(CompiledModel start, const Database& database, const GraphSearch& search)
      : database_(database.without_warnings()), search_(search), start_(std::move(start)) {
    remember(start_);
  }

  FoundGraph run() && {
    CompiledModel best = start_;
    explore(best);
    double gain = 1;
    if (has_changed_) {
      const auto times = search_.time({start_.plan(), best.plan()}, Timed::calls);
      if (times[1][0] < times[0][0]) {
        gain = times[0][0] / times[1][0];
      } else if (search_.is_cancelled()) {
        return {start_, trials_};  // So short a race settles nothing.
      } else {
        best = start_;
      }
    }
    for (const program::GraphDecision& decision : best.blueprint.decisions) {
      if (!untried(decision) || decision.value != decision.options[0])
        best.blueprint.pins[decision.label] = decision.value;
    }
    return {best, trials_, gain};
  }

 private:
  void explore(CompiledModel& best) try {
    const auto poll = [&] {
      if (search_.should_stop()) throw Stopped();
    };
    const OwnInterruption searching(poll);
    int most_at_once = search_.trials;
    while (trials_ < search_.trials && !best.blueprint.decisions.empty()) {
      poll();
      if (step_seconds_.empty()) step_seconds_ = search_.time({best.plan()}, Timed::steps)[0];
      const std::vector<Change> changes =
          next_changes(best.blueprint, std::min(most_at_once, search_.trials - trials_));
      if (changes.empty()) return;
      try {
        try_changes(best, changes);
      } catch (const Error&) {
        // A change has lost only if it fails alone.
        if (changes.size() > 1) {
          most_at_once = static_cast<int>(changes.size()) / 2;
          continue;
        }
      }
      for (const Change& change : changes) tried_[change.decision.label].insert(change.value);
      trials_ += static_cast<int>(changes.size());
    }
  } catch (const Stopped&) {  // NOLINT(bugprone-empty-catch): the best so far stands.
  }

  void remember(const CompiledModel& model) {
    for (size_t kernel = 0; kernel < model.routines.size(); ++kernel)
      known_[record_key(model.blueprint.kernels[kernel])] = model.routines[kernel];
  }

  /// A kernel that an earlier plan had is not compiled again.
  CompiledModel compiled(const GraphPins& pins) {
    CompiledModel model{search_.replan(pins)};
    const auto known = [&](const KernelSpec& kernel) { return known_[record_key(kernel)]; };
    model.routines =
        compile_kernels(model.blueprint, database_, {}, mapped(model.blueprint.kernels, known));
    remember(model);
    return model;
  }

  std::optional<int64_t> untried(const program::GraphDecision& decision) {
    if (start_.blueprint.pins.contains(decision.label)) return std::nullopt;
    for (const int64_t value : std::span(decision.options).subspan(1)) {
      if (!tried_[decision.label].contains(value)) return value;
    }
    return std::nullopt;
  }

  /// Up to `count` of one kind, those with the slowest steps first.
  std::vector<Change> next_changes(const Blueprint& blueprint, int count) {
    const double total = std::accumulate(step_seconds_.begin(), step_seconds_.end(), 0.0);
    std::vector<Change> open;
    for (const program::GraphDecision& decision : blueprint.decisions) {
      const std::optional<int64_t> value = untried(decision);
      if (!value) continue;
      std::vector<size_t> steps = steps_with(blueprint, decision.ops);
      const double seconds = seconds_of(steps, step_seconds_);
      if (seconds >= kLeastDecidedShare * total)
        open.push_back({decision, *value, std::move(steps), seconds});
    }
    std::ranges::stable_sort(open, {}, [](const Change& change) {
      return std::pair(change.decision.kind, -change.seconds);
    });
    std::vector<Change> changes;
    std::set<size_t> touched;
    for (const Change& change : open) {
      if (change.decision.kind != open[0].decision.kind || std::ssize(changes) == count) break;
      if (any_of(change.steps, [&](size_t step) { return touched.contains(step); })) continue;
      touched.insert(change.steps.begin(), change.steps.end());
      changes.push_back(change);
    }
    return changes;
  }

  void try_changes(CompiledModel& best, const std::vector<Change>& changes) {
    GraphPins all = best.blueprint.pins;
    for (const Change& change : changes) all[change.decision.label] = change.value;
    const CompiledModel rival = compiled(all);
    const auto times = search_.time({best.plan(), rival.plan()}, Timed::steps);
    if (search_.is_cancelled()) throw Stopped();
    step_seconds_ = times[0];
    const auto wins = filtered(changes, [&](const Change& change) {
      const std::vector<size_t> after = steps_with(rival.blueprint, change.decision.ops);
      return seconds_of(change.steps, times[0]) > kLeastChangeGain * seconds_of(after, times[1]);
    });
    if (wins.empty()) return;
    GraphPins won = best.blueprint.pins;
    for (const Change& change : wins) won[change.decision.label] = change.value;
    best = won == all ? rival : compiled(won);
    step_seconds_.clear();
    has_changed_ = true;
  }

  const Database database_;  ///< Most rivals are dropped, and the user need not hear of those.
  const GraphSearch& search_;
  std::map<RecordKey, std::shared_ptr<const Routine>> known_;
  const CompiledModel start_;
  std::map<std::string, std::set<int64_t>> tried_;  ///< By label.
  Seconds step_seconds_;                            ///< Of the best plan, if it has been timed.
  int trials_ = 0;
  bool has_changed_ = false;
};

}  // namespace

FoundGraph search_graph(CompiledModel start, const Database& database, const GraphSearch& search) {
  return GraphSearcher(std::move(start), database, search).run();
}

}  // namespace tw
