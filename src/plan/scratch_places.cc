#include "plan/scratch_places.h"

#include <optional>

namespace tw {
namespace {

using PlaceKind = PlanOperand::Kind;

/// A slot grows to its largest tenant, so those of no more bytes keep to slots of their own.
constexpr int64_t kSmallTenant = 64 << 10;

}  // namespace

PlanOperand ScratchPlaces::add(PlaceKind kind, int64_t bytes) {
  stays_.push_back({kind, {bytes, now_, now_}});
  return {kind, std::ssize(stays_) - 1, kind == PlaceKind::arena ? bytes : 0};
}

void ScratchPlaces::use(const PlanOperand& operand) {
  if (operand.is_scratch()) stays_[operand.place].tenancy.last = now_;
}

void ScratchPlaces::close_loop(size_t start) {
  for (auto& [kind, tenancy] : stays_) {
    if (tenancy.first < start && tenancy.last >= start) tenancy.last = now_;
  }
}

// Each takes the slot that was left last, and so is likeliest to be in cache and of its size.
std::vector<int64_t> ScratchPlaces::choose_slots(int32_t& count) const {
  std::vector<int64_t> slots(stays_.size());
  std::vector<Tenancy> latest;
  for (size_t i = 0; i < stays_.size(); ++i) {
    const auto& [kind, own] = stays_[i];
    if (kind != PlaceKind::slot) continue;
    std::optional<size_t> best;
    for (size_t slot = 0; slot < latest.size(); ++slot) {
      const Tenancy& before = latest[slot];
      const bool is_free =
          before.last < own.first && (before.bytes <= kSmallTenant) == (own.bytes <= kSmallTenant);
      if (is_free && (!best || before.last > latest[*best].last)) best = slot;
    }
    slots[i] = static_cast<int64_t>(best.value_or(latest.size()));
    (best ? latest[*best] : latest.emplace_back()) = own;
  }
  count = static_cast<int32_t>(latest.size());
  return slots;
}

void ScratchPlaces::settle(Plan& plan) const {
  std::vector<int64_t> places = choose_slots(plan.slot_count);
  std::vector<Tenancy> in_arena;
  for (const auto& [kind, tenancy] : stays_) {
    if (kind == PlaceKind::arena) in_arena.push_back(tenancy);
  }
  const Arena arena = plan_arena(in_arena, arena_alignment(plan.target));
  plan.arena_bytes = arena.bytes;
  for (size_t i = 0, next = 0; i < stays_.size(); ++i) {
    if (stays_[i].kind == PlaceKind::arena) places[i] = arena.offsets[next++];
  }
  for (PlanStep& step : plan.steps) {
    for (PlanOperand& operand : step.operands) {
      if (operand.is_scratch()) operand.place = places[operand.place];
    }
  }
  for (PlanAction& action : plan.actions) {
    if (action.slot) action.slot = places[*action.slot];
    if (action.kind == TW_SWAP) action.other = places[action.other];
  }
}

}  // namespace tw
