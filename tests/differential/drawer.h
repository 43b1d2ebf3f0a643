// What random moves are made with.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "differential/examine.h"
#include "support/function_ref.h"
#include "support/random.h"

namespace tw::differential {

using List = TraceValue::List;

inline constexpr std::array kFactors = {1, 2, 2, 3, 3, 4, 4, 4, 5, 6, 8, 8, 16};

inline TraceValue text(std::string_view word) { return std::string(word); }

/// Ends a move: a step of it was refused, or it has nothing to work on.
struct Abandoned {};

/// What a move knows of a stage. An outline does not outlive a step, so this is a copy.
struct Stage {
  std::string name;
  size_t rank = 0;
  size_t axes = 0;
  bool reduces = false;
  bool is_temp = false;
  std::vector<std::string> sources;
  std::vector<std::string> producers;
  std::vector<std::string> consumers;
  std::vector<std::string> padded;    ///< The sources that it reads under a choice.
  std::vector<std::string> windowed;  ///< Those with a subscript that adds two of its axes.
};

/// Its arguments are those of `draw_steps`.
class Drawer {
 public:
  Drawer(Schedule& schedule, Random& random, std::vector<TraceStep>& steps, Tally& tally,
         int64_t fatal_try)
      : schedule_(schedule),
        random_(random),
        steps_(steps),
        tally_(tally),
        tries_left_(fatal_try) {}

  const Schedule& schedule() const { return schedule_; }
  Random& random() { return random_; }

  /// Makes a move as far as it goes, and says whether that was to its end.
  static bool attempt(FunctionRef<void()> move);
  TraceValue apply(std::string_view name, const List& operands);
  List apply_for_list(std::string_view name, const List& operands) {
    return std::get<List>(apply(name, operands));
  }

  void apply_to_loops(std::string_view name, const List& loops) { apply(name, List(1, loops)); }

  template <class Items>
  typename Items::value_type pick(const Items& items) {
    if (items.empty()) throw Abandoned{};
    return random_.pick(items);
  }

  /// All of them, in program order.
  std::vector<Stage> stages() const;
  /// Mostly the stage of the last move, so that steps pile up.
  Stage stage(FunctionRef<bool(const Stage&)> suits);
  Stage stage() {
    return stage([](const Stage&) { return true; });
  }
  Stage temp() {
    return stage([](const Stage& s) { return s.is_temp; });
  }
  Stage reduction() {
    return stage([](const Stage& s) { return s.reduces; });
  }
  TraceValue block(const std::string& name) { return apply("block", {name}); }
  List loops(const std::string& name) { return apply_for_list("loops", {block(name)}); }
  TraceValue any_loop() { return pick(loops(stage().name)); }
  TraceValue loop_or_block() { return random_.chance(0.5) ? any_loop() : block(stage().name); }
  TraceValue scope() { return text(random_.chance(0.5) ? "local" : "global"); }

  /// Most often the first of `items`.
  TraceValue leading(const List& items) {
    return random_.chance(0.7) && !items.empty() ? items[0] : pick(items);
  }

  TraceValue factor() {
    if (random_.chance(0.9)) return random_.pick(kFactors);
    return apply("sample_categorical", {List{2, 3, 4, 8}, List{0.1, 0.2, 0.3, 0.4}});
  }

 protected:
  Schedule& schedule_;
  Random& random_;

 private:
  std::vector<TraceStep>& steps_;
  Tally& tally_;
  int64_t tries_left_;
  std::string focus_;
};

}  // namespace tw::differential
