// Proposes schedules, and breeds from the fastest. It does no I/O and reads no clock.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "search/recipe.h"

namespace tw {

struct SearchOptions {
  uint64_t seed = 0;
  bool evolves = true;  ///< If not, its candidates are independent samples of the space.
  Space space;  ///< Empty for the built-in rules. It is only called on the thread that proposes.
  /// Good traces of this kernel at other sizes, nearest first. Their decisions are tried early.
  std::vector<Trace> warm_start;
  /// If set, only schedules that pack constants in this way are proposed.
  std::optional<SharedPacking> packing;
  FallbackWarner warn;  ///< Told if the default had to fall back.
};

struct Candidate {
  size_t id;
  Schedule schedule;
};

/// With one seed, the same calls and the same reported times give the same proposals.
class Search {
 public:
  Search(const Schedule& plain, SearchOptions options);
  ~Search();

  /// Up to `count` candidates, whose functions differ from all before. The first of all is the
  /// space's default. It returns none when the space is used up, and early if `stop()` says so.
  std::vector<Candidate> propose(size_t count, const std::function<bool()>& stop);

  /// As `propose`, but it leaves running the space, which takes nearly all of the time, to whoever
  /// gets these. So some will turn out to be refused, or to give a function that was seen before.
  std::vector<PointRecipe> order(size_t count);
  /// Takes what one of those gave. Returns the candidate's id, if it is one and is new.
  std::optional<size_t> receive(Derivation derivation, Trace trace);
  /// The hashes of all the functions so far.
  const std::set<uint64_t>& functions() const;

  /// The time of one call, or nothing if the candidate failed. A later report replaces an earlier.
  void report(size_t id, std::optional<double> seconds);

  /// Says that the budget is nearly spent: from now on, propose the neighbours of the best.
  void begin_descent();
  /// Whether so long has passed with no gain that more trials are unlikely to pay.
  bool converged() const;

  /// The points that were refused before they became candidates, by reason.
  const std::map<std::string, int>& rejected() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tw
