#include "rules/script.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "support/lists.h"

namespace tw {
namespace {

// The model is good to some tens of percent: an option that it finds 10% dearer is half as likely.
constexpr double kSharpness = 7;
constexpr double kLeastWeight = 0.02;
// What it finds this many times dearer, or ranks after so many, is worth a trial only in case it is
// wrong about the machine.
constexpr double kHopeless = 4;
constexpr size_t kMostOptions = 12;
constexpr double kUnlikelyWeight = 1e-4;

}  // namespace

Loops concatenated(std::initializer_list<Loops> parts) {
  Loops all;
  for (const Loops& part : parts) append(all, part);
  return all;
}

Decided Script::decide(const std::string& label, std::vector<Option> options, Affects affects) {
  std::ranges::stable_sort(options, {}, &Option::cost);
  const Option best = options.at(0);
  std::map<int64_t, double> weights = {{best.value, 1}};
  for (const auto& [value, cost] : options) {
    if (!std::isfinite(cost)) break;
    const double weight = std::pow((best.cost + 1) / (cost + 1), kSharpness);
    const bool is_likely = weights.size() < kMostOptions && cost <= kHopeless * best.cost;
    weights.emplace(value, is_likely
                               ? std::clamp(std::round(weight * 100) / 100, kLeastWeight, 0.99)
                               : kUnlikelyWeight);
  }
  if (weights.size() == 1) return best.value;
  const Choice choice = {label, mapped(weights, [](const auto& w) { return std::vector{w.first}; }),
                         mapped(weights, [](const auto& w) { return w.second; }),
                         affects == Affects::packing};
  const int64_t value = choice.options.at(schedule_.choose(choice))[0];

  // The unlikely options would only make the trace long.
  std::erase_if(weights,
                [&](const auto& w) { return w.second == kUnlikelyWeight && w.first != value; });
  if (weights.size() == 1) return value;
  return {value, apply<prim::SampleCategorical>(
                     mapped(weights, [](const auto& w) { return w.first; }),
                     mapped(weights, [](const auto& w) { return w.second; }),
                     std::distance(weights.begin(), weights.find(value)), label)};
}

Decided Script::decide(const std::string& label, int64_t preferred,
                       const std::vector<int64_t>& values, Affects affects) {
  std::vector<Option> options = {{preferred, 100}};
  for (const int64_t value : values) {
    if (!any_of(options, [&](const Option& o) { return o.value == value; }))
      options.push_back({value, 112});
  }
  return decide(label, std::move(options), affects);
}

bool Script::decide_whether(const std::string& label, bool preferred, Affects affects) {
  return decide(label, preferred ? 1 : 0, {0, 1}, affects).value != 0;
}

Decided Script::decide_by_price(const std::string& label, const std::vector<int64_t>& values,
                                Affects affects) {
  std::vector<double> weights(values.size(), 0.5);
  weights.at(0) = 1;
  const size_t chosen =
      schedule_.choose({label, mapped(values, [](int64_t value) { return std::vector{value}; }),
                        weights, affects == Affects::packing, true});
  return {values.at(chosen),
          apply<prim::SampleCategorical>(values, weights, static_cast<int64_t>(chosen), label)};
}

Loops Script::own_loops(BlockRef block) {
  const Loops all = loops(block);
  return {all.end() - std::ssize(get(block)->axes), all.end()};
}

Loops Script::split(LoopRef loop, const std::vector<Decided>& inner_sizes) {
  TraceValue::List factors(1);
  for (const Decided& size : inner_sizes) factors.push_back(size.operand().value);
  return apply<prim::Split>(loop, Encoded<prim::Factors>{factors});
}

LoopRef Script::take_inner(LoopRef& loop, const Decided& size) {
  const Loops cut = split(loop, {size});
  loop = cut[0];
  return cut[1];
}

LoopRef Script::fuse(const Loops& loops) {
  return loops.size() == 1 ? loops[0] : apply<prim::Fuse>(loops);
}

void Script::reorder(const Loops& loops) {
  if (loops.size() > 1) apply<prim::Reorder>(loops);
}

void Script::permute(BlockRef block, const std::vector<size_t>& order, int64_t tile,
                     size_t tile_position, Interleaving interleaving) {
  const auto index = [](size_t d) {
    return TraceValue(TraceValue::List{"index", static_cast<int64_t>(d)});
  };
  TraceValue::List map = {std::ssize(order)};
  for (const size_t d : order) {
    const bool is_cut = interleaving.size > 1 && d == interleaving.dimension;
    map.push_back(is_cut ? TraceValue(TraceValue::List{"//", index(d), interleaving.size})
                         : index(d));
  }
  if (tile > 0) {
    const TraceValue cut = map.back();
    map.back() = TraceValue::List{"%", cut, tile};
    map.insert(map.begin() + 1 + static_cast<ptrdiff_t>(tile_position),
               TraceValue(TraceValue::List{"//", cut, tile}));
  }
  if (interleaving.size > 1)
    map.emplace_back(TraceValue::List{"%", index(interleaving.dimension), interleaving.size});
  apply<prim::TransformLayout>(block, std::vector<BufferIndex>{"write", 0}, Encoded<IndexMap>{map});
}

std::optional<std::string> Script::refusal_of(FunctionRef<void()> steps) {
  const Schedule before = schedule_;
  const size_t vectors = vectors_.size();
  const size_t tasks = tasks_.size();
  try {
    steps();
    return std::nullopt;
  } catch (const ScheduleError& error) {
    schedule_ = before;
    vectors_.resize(vectors);
    tasks_.resize(tasks);
    return error.what();
  }
}

bool Script::would_accept(FunctionRef<void()> steps) {
  const Schedule before = schedule_;
  const bool accepted = !refusal_of(steps);
  schedule_ = before;
  return accepted;
}

void Script::finish(FunctionRef<void(FunctionRef<void()>)> attempt) {
  for (const LoopRef loop : vectors_) attempt([&] { apply<prim::Vectorize>(loop); });
  for (const Loops& loops : tasks_) attempt([&] { apply<prim::Parallel>(fuse(loops)); });
}

}  // namespace tw
