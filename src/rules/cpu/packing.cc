#include <algorithm>

#include "analysis/blocks.h"
#include "rules/cpu/reduction_steps.h"
#include "rules/cpu/rules.h"
#include "support/lists.h"

namespace tw {
namespace {

// A producer of this many operations is bound by them, and not by memory.
constexpr double kCostlyProducer = 6;

class Packer {
 public:
  Packer(Script& script, const TiledReduction& reduction, std::vector<BlockRef> producers)
      : s_(script),
        r_(reduction),
        p_(reduction.stage.profile),
        t_(reduction.tiling),
        producers_(std::move(producers)) {}

  Packed run() && {
    for (size_t read = 0; read < p_.reads.size(); ++read) pack(read);
    for (const Operand& read : p_.reads) interleave(read);
    for (const BlockRef producer : producers_) {
      const Operand& read =
          *std::ranges::find(p_.reads, target_of(*s_.get(producer)), &Operand::buffer);
      has_two_roles(read) ? schedule_map(s_, Stage(s_, producer), r_.setting)
                          : place_producer(producer, read);
    }
    return std::move(result_);
  }

 private:
  bool is_constant(const Operand& read) const {
    return r_.model.is_constant(&read - p_.reads.data());
  }

  /// A producer that only this stage reads becomes the packing itself.
  BlockRef copy_of(const Buffer& buffer) {
    const auto own = std::ranges::find_if(
        producers_, [&](BlockRef b) { return target_of(*s_.get(b)) == buffer; });
    if (own == producers_.end())
      return s_.apply<prim::CacheRead>(r_.stage.block, buffer->name, "global");
    const BlockRef block = *own;
    producers_.erase(own);
    return block;
  }

  /// Whether one read of its tensor gives the vectors and the other the rows, as in a Gram matrix.
  bool has_two_roles(const Operand& operand) const {
    const auto reads =
        filtered(p_.reads, [&](const Operand& other) { return other.buffer == operand.buffer; });
    return reads.size() == 2 && !r_.group && !is_constant(operand) &&
           reads[0].uses(t_.vector_axis) != reads[1].uses(t_.vector_axis);
  }

  BlockRef copy_of_access(size_t read) {
    const Buffer& buffer = p_.reads[read].buffer;
    const size_t first = std::ranges::find(p_.reads, buffer, &Operand::buffer) - p_.reads.begin();
    const bool follows = first != read && r_.model.packing_of(t_, first) == Packing::none;
    return s_.apply<prim::CacheRead>(r_.stage.block, buffer->name, "global",
                                     std::vector<BlockRef>(), int64_t{follows ? 1 : 0});
  }

  void pack(size_t read) {
    const Operand& operand = p_.reads[read];
    if (!contains(sources_of(*s_.get(r_.stage.block)), operand.buffer) ||
        contains(packed_, operand.buffer))
      return;
    const Packing packing = r_.model.packing_of(t_, read);
    if (packing == Packing::none) return;
    const std::optional<Panel> panel = r_.model.panel_of(read);
    Contiguity stored = {static_cast<size_t>(operand.dimension_of(t_.vector_axis)),
                         t_.vectors / (panel ? 1 : decide_streams(operand)) * r_.model.lanes(t_)};
    if (!operand.uses(t_.vector_axis)) {
      // Rows that are adjacent already need only be brought together, in whole vectors.
      const bool adjacent = operand.strides[t_.row_axis] == 1 && !is_constant(operand);
      stored = {static_cast<size_t>(operand.dimension_of(t_.row_axis)), adjacent ? 0 : t_.rows};
    }

    if (panel) stored.run = panel->width;
    stored.interleaving = interleaving_of(operand);
    const BlockRef copy = has_two_roles(operand) ? copy_of_access(read) : copy_of(operand.buffer);
    std::optional<LoopRef> place = packing == Packing::slice ? r_.slice : r_.setting.task;
    if (is_constant(operand)) place.reset();
    if (place && (packing == Packing::slice || !is_placed(copy))) s_.compute_at(copy, *place);
    lay_out(copy, operand, stored);
    if (gives_tile_rows(operand))
      stored = {stored.interleaving.dimension, stored.interleaving.size};
    schedule_map(s_, Stage(s_, copy), place ? r_.inside : Setting(), stored);
    packed_.push_back(target_of(*s_.get(copy)));
    if (operand.uses(t_.vector_axis)) result_.streamed = packed_.back()->name;
    if (is_constant(operand)) result_.weights.emplace(read, packed_.back()->name);
  }

  /// How many panels a register tile reads side by side. Weights that come from memory for one use
  /// come faster as several streams, each of which the hardware fetches ahead.
  int64_t decide_streams(const Operand& operand) {
    if (!r_.model.is_streamed(t_, operand)) return 1;
    const auto counts = filtered(std::vector<int64_t>{1, 2, 3, 4, 5, 6},
                                 [&](int64_t n) { return t_.vectors % n == 0; });
    const bool is_bound_by_memory = operand.decoding <= 2;
    return s_.decide(r_.stage.label("streams"), is_bound_by_memory ? counts.back() : 1, counts)
        .value;
  }

  /// Panels of one register tile's width, each with all its terms in the order that they are taken.
  void lay_out(BlockRef copy, const Operand& operand, const Contiguity& stored) {
    const auto first_term = [&](size_t d) {
      const std::vector<double>& steps = operand.dimensions[d].steps;
      for (size_t axis = p_.rank; axis < steps.size(); ++axis) {
        if (steps[axis] != 0) return axis + 1;
      }
      return size_t{0};
    };
    std::vector<size_t> order;
    for (size_t d = 0; d < operand.dimensions.size(); ++d) {
      if (d != stored.axis) order.push_back(d);
    }
    std::ranges::stable_sort(order, {}, first_term);
    // The panels keep their place among the dimensions that no term moves.
    const size_t outer = std::ranges::count_if(
        order, [&](size_t d) { return first_term(d) == 0 && d < stored.axis; });
    order.push_back(stored.axis);
    s_.permute(copy, order, stored.run, outer, stored.interleaving);
  }

  Interleaving interleaving_of(const Operand& operand) const {
    if (!r_.group || !operand.uses(r_.group->axis)) return {};
    const int64_t size =
        gives_tile_rows(operand) ? operand.bytes / size_of(operand.buffer->dtype) : r_.group->size;
    return {static_cast<size_t>(operand.dimension_of(r_.group->axis)), size};
  }

  /// A row of a tile register is all the terms of one step.
  bool gives_tile_rows(const Operand& operand) const {
    return p_.tile_registers > 0 && !operand.uses(t_.vector_axis);
  }

  /// An operand that is not packed may still need the elements of each group brought together, as
  /// the channels of an image do.
  void interleave(const Operand& operand) {
    const Interleaving interleaving = interleaving_of(operand);
    const size_t rank = operand.dimensions.size();
    if (interleaving.size == 1 || operand.strides[r_.group->axis] == 1 ||
        contains(packed_, operand.buffer) ||
        !contains(sources_of(*s_.get(r_.stage.block)), operand.buffer) ||
        p_.points() * operand.bytes < 1.5 * operand.footprint(p_.extents)) {
      return;
    }
    const BlockRef copy = copy_of(operand.buffer);
    std::vector<size_t> order = axes_between(0, rank);
    Contiguity stored = {rank - 1, 0, interleaving};
    if (gives_tile_rows(operand)) {
      stored = {interleaving.dimension};
      std::erase(order, stored.axis);
      order.push_back(stored.axis);
    }
    s_.permute(copy, order, 0, 0, stored.interleaving);
    if (r_.setting.is_nested() && !is_constant(operand)) {
      if (!is_placed(copy)) s_.compute_at(copy, *r_.setting.task);
      schedule_map(s_, Stage(s_, copy), r_.inside, stored);
    } else {
      place_producer(copy, operand, stored);
    }
    packed_.push_back(target_of(*s_.get(copy)));
  }

  /// A copy of what a task itself computes is made where that is ready already.
  bool is_placed(BlockRef copy) { return s_.loops(copy).size() > s_.get(copy)->axes.size(); }

  /// In each task if that repeats little of its work, so that it is read while it is in cache.
  void place_producer(BlockRef producer, const Operand& operand,
                      std::optional<Contiguity> stored = {}) {
    const double once = operand.region(p_.extents);
    const double repeated = operand.region(r_.model.task_extents(t_)) * r_.model.task_count(t_);
    const Target& target = s_.target();
    // In bytes that could be copied in that time. A long formula takes longer for each.
    const double team = 8 * target.rates.team_cycles * (t_.parallel != 0 ? target.threads : 0);
    const double each = Stage(s_, producer).profile.operations >= kCostlyProducer ? 4 : 1;
    const bool in_task = r_.task && !is_constant(operand) &&
                         s_.decide(s_.get(producer)->name + ".in_task",
                                   {{1, each * repeated}, {0, (each + 1.5) * once + team}})
                                 .value != 0;
    if (in_task) s_.compute_at(producer, *r_.task);
    schedule_map(s_, Stage(s_, producer), in_task ? r_.inside : Setting(), stored);
  }

  Script& s_;
  const TiledReduction& r_;
  const Profile& p_;
  const Tiling& t_;
  std::vector<BlockRef> producers_;
  std::vector<Buffer> packed_;
  Packed result_;
};

}  // namespace

Packed pack_operands(Script& script, const TiledReduction& reduction,
                     std::vector<BlockRef> producers) {
  return Packer(script, reduction, std::move(producers)).run();
}

}  // namespace tw
