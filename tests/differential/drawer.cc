#include "differential/drawer.h"

#include "analysis/blocks.h"
#include "analysis/padding.h"
#include "ir/equal.h"
#include "schedule/catalog.h"
#include "support/lists.h"

namespace tw::differential {
namespace {

std::vector<std::string> windowed_sources(const Block& block) {
  std::vector<std::string> names;
  for (const Load* read : loads_of(block)) {
    const auto is_window = [](const Expr& index) { return Linear(index).terms.size() > 1; };
    if (any_of(read->indices, is_window)) names.push_back(read->buffer->name);
  }
  return names;
}

}  // namespace

bool Drawer::attempt(FunctionRef<void()> move) {
  try {
    move();
    return true;
  } catch (const Abandoned&) {
    return false;
  }
}

TraceValue Drawer::apply(std::string_view name, const List& operands) {
  const auto position = static_cast<size_t>(find_primitive(name) - primitives().data());
  ++tally_.tried.at(position);
  const Func before = schedule_.func();
  const uint64_t hash = structural_hash(before);
  steps_.push_back({std::string(name), operands});
  if (--tries_left_ == 0) internal_error("this step is known to crash");
  try {
    schedule_.apply(name, operands);
  } catch (const ScheduleError&) {
    if (structural_hash(schedule_.func()) != hash ||
        schedule_.trace().steps.size() + 1 != steps_.size()) {
      internal_error("a refused step changed the schedule");
    }
    steps_.pop_back();
    throw Abandoned{};
  }
  if (structural_hash(before) != hash) internal_error("a step changed a copy of the function");
  ++tally_.accepted[position];
  steps_.back() = schedule_.trace().steps.back();
  return steps_.back().result;
}

std::vector<Stage> Drawer::stages() const {
  const Outline outline(schedule_.func());
  const auto names = [](const Sites& sites) {
    return mapped(sites, [](const Site* site) { return site->name(); });
  };
  return mapped(outline.stages(), [&](const Site* site) {
    const Buffer& target = target_of(*site->block);
    return Stage{site->name(),
                 target->shape.size(),
                 site->block->axes.size(),
                 reduces(*site->block),
                 find_temp(schedule_.func(), target) != nullptr,
                 mapped(sources_of(*site->block), [](const Buffer& b) { return b->name; }),
                 names(outline.producers(site)),
                 names(outline.readers(target)),
                 mapped(padded_reads(schedule_.func(), *site->block),
                        [](const PaddedRead& r) { return r.read->buffer->name; }),
                 windowed_sources(*site->block)};
  });
}

Stage Drawer::stage(FunctionRef<bool(const Stage&)> suits) {
  const std::vector<Stage> suited = filtered(stages(), suits);
  const auto last = std::ranges::find(suited, focus_, &Stage::name);
  Stage chosen = last != suited.end() && random_.chance(0.5) ? *last : pick(suited);
  focus_ = chosen.name;
  return chosen;
}

}  // namespace tw::differential
