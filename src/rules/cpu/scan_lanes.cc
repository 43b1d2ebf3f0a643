// Each lane of a vector runs the scan for one value of a free axis. The loops, from the outside in:
//
//   tasks    the free axes outside the steps, and pieces of one more
//   steps    the innermost cut into chunks, if tensors must be transposed as it goes
//   row      the rest of the free axes down to that of the lanes
//   lanes    around all the stages, each of which keeps its other loops
//
// Whatever a step touches must lie along the lanes. So the scan's own tensors are stored that way,
// and others are transposed on their way in and out.
#include <algorithm>
#include <bit>
#include <cmath>
#include <map>

#include "analysis/blocks.h"
#include "analysis/scans.h"
#include "rules/cpu/rules.h"
#include "rules/cpu/scan_plan.h"
#include "support/integers.h"
#include "support/lists.h"

namespace tw {
namespace {

// A thread's part of a row should be several cache lines.
constexpr int64_t kNarrowestColumns = 64;
// Of the steps that are transposed together.
constexpr int64_t kChunkSteps = 64;
constexpr int64_t kWidestVector = 64;
// While a step waits for the last, there is time for the instructions of this many more vectors.
constexpr double kIdleVectors = 1.5;
// Instructions for each element.
constexpr double kTransposing = 1.25;
constexpr double kGathering = 3;
// For a masked store that the next step has to wait for.
constexpr double kMasking = 12;

bool is_strided(const Operand& operand, std::optional<size_t> axis) {
  return axis && std::abs(operand.strides[*axis]) > 1;
}

int native_lanes(const ScanPlan& plan) {
  int lanes = plan.own[0].profile.lanes;
  for (const ScanPart& part : plan.own) lanes = std::min(lanes, part.profile.lanes);
  return lanes;
}

/// The dimensions of a tensor, with `last` moved to the end.
std::vector<size_t> ending_with(size_t last, size_t rank) {
  std::vector<size_t> order = filtered(axes_between(0, rank), [&](size_t d) { return d != last; });
  order.push_back(last);
  return order;
}

class LaneScan {
 public:
  LaneScan(Script& script, const Knowledge& knowledge, ScanPlan plan, size_t axis)
      : s_(script),
        knowledge_(knowledge),
        plan_(std::move(plan)),
        nest_(plan_.nest),
        name_(plan_.own.back().name),
        axis_(axis),
        steps_(nest_.steps()) {}

  std::vector<std::string> apply() && {
    double cycles = 0;
    for (const ScanPart* part : plan_.parts()) cycles += map_cycles(part->profile);
    threads_ = plan_.decide_parallel(s_, cycles) ? s_.target().threads : 1;
    keep_steps_apart();
    tile();
    join();
    for (const ScanPart* part : in_lanes_) lay_out(*part);
    for (const ScanPart* part : in_lanes_) transpose_operands(*part);
    for (const ScanPart* part : beside_) schedule_beside(*part);
    s_.vectorize(lanes_);
    // Even on one thread, a task has the scan's tensors to itself.
    if (threads_ > 1 || s_.target().threads == 1) s_.parallel(tasks_);
    return std::move(joined_);
  }

 private:
  bool writes_across(const ScanPart& part) const {
    return is_strided(part.profile.write, part.axes[axis_]) &&
           *part.axes[axis_] < part.profile.rank;
  }
  bool must_stay_as_it_lies(const ScanPart& part) const {
    return writes_across(part) && (part.is_output || part.is_kept);
  }

  /// A tensor whose layout others rely on is copied from one that suits the steps.
  void keep_steps_apart() {
    std::vector<ScanPart> copies;
    for (ScanPart& part : plan_.own) {
      if (!must_stay_as_it_lies(part) || !is_carried(Outline(s_.func()), part.tensor())) continue;
      const BlockRef block = s_.block(part.name);
      const Ref<Block> copy = s_.get(s_.apply<prim::CacheSteps>(block));
      ScanPart& reader = copies.emplace_back(part);
      reader.name = copy->name;
      reader.profile = profile_of(s_.func(), *copy, s_.target());
      reader.is_kept = true;
      part.is_output = part.is_kept = false;
    }
    for (ScanPart& part : plan_.own)
      part.profile = profile_of(s_.func(), *s_.get(s_.block(part.name)), s_.target());
    plan_.readers.insert(plan_.readers.begin(), copies.begin(), copies.end());
  }

  /// Whether it is read just once or so, and has to be transposed as the steps go.
  bool is_streamed(const ScanPart& part, const Operand& read) const {
    return all_of(steps_, [&](size_t step) {
      const std::optional<size_t> own = part.axes[step];
      return own && read.dimension_of(*own) >= 0;
    });
  }

  bool needs_chunks() const {
    return any_of(plan_.parts(), [&](const ScanPart* part) {
      const auto is_transposed = [&](const Operand& read) {
        return plan_.writer_of(read.buffer) == nullptr && is_strided(read, part->axes[axis_]) &&
               is_streamed(*part, read);
      };
      return (part->depth == steps_.size() && must_stay_as_it_lies(*part)) ||
             any_of(part->profile.reads, is_transposed);
    });
  }

  /// One wide vector is cut into native ones whose instructions alternate.
  int64_t decide_width(bool is_task) {
    const int64_t extent = nest_.axes[axis_].extent;
    const int64_t lanes =
        std::min<int64_t>(native_lanes(plan_), std::bit_ceil(static_cast<uint64_t>(extent)));
    const double others = nest_.points(nest_.outer_free()) / real(extent);
    std::vector<Option> options;
    for (int64_t vectors = 1; vectors <= 4 && vectors * lanes <= kWidestVector; vectors *= 2) {
      double rounds = real(ceil_div(extent, vectors * lanes));
      if (is_task) rounds = std::ceil(rounds * others / threads_);
      options.push_back({vectors * lanes, 100 * rounds * (real(vectors) + kIdleVectors)});
    }
    return s_.decide(name_ + ".lanes", options).value;
  }

  /// The extent in one task of a free axis inside the steps.
  int64_t decide_piece(size_t axis, int64_t multiple) {
    const int64_t extent = nest_.axes[axis].extent;
    double state = 0;
    for (const ScanPart& part : plan_.own)
      state += part.profile.write.footprint(part.profile.extents);
    state /= nest_.points(axes_between(0, nest_.shared));
    int64_t parts = nest_.points(nest_.outer_free()) < 2 * threads_ ? threads_ : 1;
    // A task's state should stay in a near cache, beside what streams past it.
    while (8 * state > real(parts * s_.target().l2_bytes)) parts *= 2;
    if (extent > multiple * parts)
      parts = s_.decide(name_ + ".parts", parts, {2 * parts, 4 * parts, 8 * parts}).value;
    return round_up(ceil_div(extent, parts), multiple);
  }

  void tile() {
    const std::vector<size_t> inner = filtered(nest_.inner_free(), [&](size_t axis) {
      return axis <= axis_ && !nest_.axes[axis].is_unit;
    });
    const Loops loops = share_loops(s_, nest_, inner);

    tasks_ =
        picked(loops, filtered(nest_.outer_free(), [&](size_t axis) { return axis != axis_; }));
    const int64_t width = decide_width(inner.empty());
    Loops row = inner.empty() ? Loops{loops[axis_]} : picked(loops, inner);
    int64_t piece = width;
    if (!inner.empty()) piece = decide_piece(inner[0], inner[0] == axis_ ? kNarrowestColumns : 1);
    if (inner.size() <= 1) panel_ = piece;
    tasks_.push_back(s_.take_outer(row[0], piece));
    if (!inner.empty()) row.push_back(s_.take_inner(row.back(), width));
    lanes_ = row.back();

    Loops steps = picked(loops, steps_);
    places_ = concatenated({{tasks_.back()}, steps});
    if (!steps.empty()) places_.back() = places_[places_.size() - 2];
    if (!steps.empty() && nest_.axes[steps_.back()].extent > 2 * kChunkSteps && needs_chunks()) {
      const Decided chunk = s_.decide(name_ + ".chunk", kChunkSteps, {16, 32, 128, 256});
      steps.push_back(s_.take_inner(steps.back(), chunk));
      places_.back() = steps.end()[-2];
    }
    s_.reorder(concatenated({tasks_, steps, row}));
  }

  bool is_in_lanes(const Buffer& tensor) const {
    return any_of(in_lanes_, [&](const ScanPart* part) { return part->tensor() == tensor; });
  }

  void join() {
    for (const ScanPart& part : plan_.own) in_lanes_.push_back(&part);
    for (const ScanPart& part : plan_.readers) {
      const auto is_there = [&](const Operand& read) {
        return plan_.writer_of(read.buffer) == nullptr || is_in_lanes(read.buffer);
      };
      if (part.depth == steps_.size() && !must_stay_as_it_lies(part) &&
          all_of(part.profile.reads, is_there) && join_scan(s_, part, true, lanes_)) {
        in_lanes_.push_back(&part);
      } else if (join_scan(s_, part, true, places_[part.depth])) {
        beside_.push_back(&part);
      } else {
        continue;
      }
      joined_.push_back(part.name);
    }
    for (const ScanPart& part : plan_.producers) {
      if (!join_scan(s_, part, false, lanes_)) continue;
      in_lanes_.push_back(&part);
      joined_.push_back(part.name);
    }
  }

  void lay_out(const ScanPart& part) {
    // Lowering gives each lane its own of a tensor that lives in their loop.
    const Outline outline(s_.func());
    const Site* lanes = outline.find(s_.get(lanes_)->var->id);
    if (!writes_across(part) || part.is_output || lanes->holds(outline.home(part.tensor()))) return;
    s_.permute(s_.block(part.name), ending_with(*part.axes[axis_], part.profile.rank), panel_);
    turned_[part.tensor()] = *part.axes[axis_];
  }

  void transpose_operands(const ScanPart& part) {
    const std::optional<size_t> along = part.axes[axis_];
    for (const Operand& read : part.profile.reads) {
      const BlockRef reader = s_.block(part.name);
      // A copy of one chunk of steps cannot also serve a read of the first step, say.
      const auto accesses =
          filtered(profile_of(s_.func(), *s_.get(reader), s_.target()).reads,
                   [&](const Operand& other) { return other.buffer == read.buffer; });
      const auto streams = [&](const Operand& other) { return is_streamed(part, other); };
      const auto streamed = std::ranges::find_if(accesses, streams);
      std::optional<int64_t> access;
      if (any_of(part.profile.reads,
                 [&](const Operand& other) {
                   return other.buffer == read.buffer && streams(other);
                 }) &&
          !all_of(accesses, streams)) {
        if (!streams(read) || streamed == accesses.end()) continue;
        access = streamed - accesses.begin();
      }
      if (is_in_lanes(read.buffer) || !is_strided(read, along) || read.dimension_of(*along) < 0 ||
          !contains(sources_of(*s_.get(reader)), read.buffer))
        continue;
      std::vector<BlockRef> others;
      for (const ScanPart* other : in_lanes_) {
        const BlockRef block = s_.block(other->name);
        if (other != &part && contains(sources_of(*s_.get(block)), read.buffer))
          others.push_back(block);
      }
      // It stays a gather if an old value would be gone, say.
      s_.refusal_of([&] {
        const BlockRef copy =
            s_.apply<prim::CacheRead>(reader, read.buffer->name, "global", others, access);
        s_.compute_at(copy, is_streamed(part, read) ? places_.back() : places_[0]);
        const auto dimension = static_cast<size_t>(read.dimension_of(*along));
        s_.permute(copy, ending_with(dimension, read.dimensions.size()), panel_);
        schedule_map(s_, Stage(s_, copy), {tasks_.back()}, Contiguity{dimension});
      });
    }
  }

  void schedule_beside(const ScanPart& part) {
    Stage stage(s_, s_.block(part.name));
    // A profile knows nothing of layouts.
    for (Operand& read : stage.profile.reads) {
      if (!turned_.contains(read.buffer)) continue;
      const int along = read.dimensions[turned_[read.buffer]].bare_axis;
      for (int axis = 0; int64_t& stride : read.strides) {
        if (stride != Operand::kIrregular) stride = axis == along ? 1 : stride * kWidestVector;
        ++axis;
      }
    }
    schedule_stage(s_, knowledge_, stage, {tasks_.back()});
  }

  Script& s_;
  const Knowledge& knowledge_;
  ScanPlan plan_;
  const ScanNest& nest_;
  std::string name_;
  size_t axis_;
  std::vector<size_t> steps_;
  int threads_ = 1;

  Loops tasks_;
  Loops places_;  // Outside the lanes, for a stage of each depth.
  LoopRef lanes_;
  int64_t panel_ = 0;  // The extent of the lanes' axis in one task, if that has only a piece.
  std::vector<const ScanPart*> in_lanes_;
  std::vector<const ScanPart*> beside_;
  std::map<Buffer, size_t> turned_;  // The dimension that each is stored along.
  std::vector<std::string> joined_;
};

}  // namespace

std::vector<size_t> divided_by_lanes(const ScanNest& nest, size_t axis) {
  std::vector<size_t> axes = nest.outer_free();
  append(axes, filtered(nest.inner_free(), [&](size_t inner) { return inner <= axis; }));
  return axes;
}

double lane_scan_cost(const ScanPlan& plan, size_t axis, const Target& target) {
  const int64_t extent = plan.nest.axes[axis].extent;
  const int64_t lanes = native_lanes(plan);
  const double width = real(extent) / real(ceil_div(extent, lanes));
  const bool is_masked = extent < lanes && !std::has_single_bit(static_cast<uint64_t>(extent));
  double cost = 0;
  for (const ScanPart& part : plan.own) {
    cost += part.profile.points() * part.profile.instructions() / width;
    if (is_masked) cost += kMasking * part.profile.elements() / width;
  }
  cost *= idleness(plan.nest.points(divided_by_lanes(plan.nest, axis)) / width, target);
  std::vector<Buffer> transposed;
  for (const ScanPart* part : plan.parts()) {
    const Profile& p = part->profile;
    const std::optional<size_t> along = part->axes[axis];
    if (is_strided(p.write, along) && (part->is_output || part->is_kept))
      cost += kTransposing * p.elements();
    for (const Operand& read : p.reads) {
      if (plan.writer_of(read.buffer) != nullptr || !is_strided(read, along) ||
          contains(transposed, read.buffer))
        continue;
      transposed.push_back(read.buffer);
      cost +=
          read.dimension_of(*along) >= 0 ? kTransposing * read.elements() : kGathering * p.points();
    }
  }
  return cost;
}

std::vector<std::string> scan_in_lanes(Script& script, const Knowledge& knowledge, ScanPlan plan,
                                       size_t axis) {
  return LaneScan(script, knowledge, std::move(plan), axis).apply();
}

}  // namespace tw
