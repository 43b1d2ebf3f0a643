#include "rules/cpu/scan_plan.h"

#include <algorithm>
#include <map>

#include "analysis/blocks.h"
#include "analysis/conditions.h"
#include "analysis/legality.h"
#include "arith/linear.h"
#include "ir/equal.h"
#include "rules/cpu/tasks.h"
#include "support/lists.h"

namespace tw {
namespace {

// A reader that uses each element more often than this does better in tiles of its own.
constexpr double kMostUsesOfStep = 4;
// One that reads less than this share of a tensor does not care how it is stored.
constexpr double kSparseShare = 1.0 / 16;
// A product with more terms than this is worth a table.
constexpr double kMostJoinedTerms = 32;
// For each byte that goes out to memory that is new to the caches, and comes back.
constexpr double kSpillCycles = 0.5;

/// The axis of which `index` is a shift.
std::optional<size_t> shifted_axis(const Expr& index, const Block& block) {
  if (index.dtype() != DType::index) return std::nullopt;
  const Linear form(index);
  if (form.terms.size() != 1 || form.terms[0].factor != 1) return std::nullopt;
  for (size_t axis = 0; axis < block.axes.size(); ++axis) {
    if (block.axes[axis].var.same_as(form.terms[0].atom)) return axis;
  }
  return std::nullopt;
}

class ScanPlanner {
 public:
  ScanPlanner(const StageGraph& graph, const Target& target, const std::vector<size_t>& divided,
              ScanPlan& plan)
      : graph_(graph),
        target_(target),
        plan_(plan),
        steps_(plan.nest.steps()),
        divided_(filtered(divided, [&](size_t axis) { return !plan.nest.axes[axis].is_unit; })) {}

  void run() {
    const auto name = [](const StageGraph::Node& node) { return node.block->name; };
    first_ =
        std::ranges::find(graph_.nodes, plan_.nest.stages[0].name, name) - graph_.nodes.begin();
    size_t index = first_;
    for (const ScanStage& stage : plan_.nest.stages) plan_.own.push_back(part(index++, stage.axes));
    for (size_t producer = first_; producer-- > 0;) consider_producer(producer);
    for (; index < graph_.nodes.size(); ++index) consider_reader(index);
    for (std::vector<ScanPart>* parts : {&plan_.own, &plan_.readers}) {
      for (ScanPart& own : *parts) own.is_kept = is_kept(own);
    }
  }

 private:
  using Axes = std::vector<std::optional<size_t>>;

  ScanPart part(size_t index, Axes axes) const {
    const StageGraph::Node& node = graph_.nodes[index];
    size_t depth = 0;
    while (depth < steps_.size() && axes[steps_[depth]]) ++depth;
    return {{node.block->name, std::move(axes)}, node.profile, node.is_output, false, depth};
  }

  const ScanPart* inside(size_t index) const {
    return plan_.writer_of(graph_.nodes[index].profile.write.buffer);
  }

  bool has_divided_axes(const Axes& axes, size_t rank) const {
    return all_of(divided_, [&](size_t axis) { return axes[axis] && *axes[axis] < rank; });
  }

  /// Keeps of `known` what agrees with `seen`.
  static void agree(std::optional<Axes>& known, const Axes& seen) {
    if (!known) known = seen;
    for (size_t axis = 0; axis < seen.size(); ++axis) {
      if ((*known)[axis] != seen[axis]) (*known)[axis].reset();
    }
  }

  void consider_producer(size_t index) {
    const StageGraph::Node& node = graph_.nodes[index];
    const Profile& p = node.profile;
    if (node.is_pinned || node.is_constant || node.readers.empty() ||
        p.write.footprint(p.extents) < real(target_.l2_bytes) ||
        p.points() > kMostJoinedTerms * p.elements())
      return;
    std::optional<Axes> axes;
    for (const size_t reader : node.readers) {
      const ScanPart* user = inside(reader);
      if (user == nullptr) return;
      const Block& block = *graph_.nodes[reader].block;
      for (const Load* read : loads_of(block, p.write.buffer)) {
        agree(axes, mapped(user->axes, [&](std::optional<size_t> own) -> std::optional<size_t> {
                for (size_t d = 0; own && d < read->indices.size(); ++d) {
                  if (block.axes[*own].var.same_as(read->indices[d])) return d;
                }
                return std::nullopt;
              }));
      }
    }
    const ScanPart own = part(index, *axes);
    if (own.depth == steps_.size() && has_divided_axes(own.axes, p.rank))
      plan_.producers.push_back(own);
  }

  void consider_reader(size_t index) {
    const StageGraph::Node& node = graph_.nodes[index];
    const auto is_ready = [&](size_t producer) { return producer < first_ || inside(producer); };
    if (node.form != StageForm::regular || node.is_constant || !all_of(node.producers, is_ready))
      return;
    std::optional<Axes> axes;
    const ScanPart* largest = nullptr;
    std::map<size_t, Expr> shifts;
    for (const Load* read : loads_of(*node.block)) {
      const ScanPart* source = plan_.writer_of(read->buffer);
      if (source == nullptr) continue;
      if (largest == nullptr || source->profile.elements() > largest->profile.elements())
        largest = source;
      agree(axes, mapped(source->axes, [&](std::optional<size_t> own) {
              const bool is_stored = own && *own < read->indices.size();
              return is_stored ? shifted_axis(read->indices[*own], *node.block) : std::nullopt;
            }));
      // A window along a divided axis would reach into another lane or task.
      for (const size_t axis : divided_) {
        if (!(*axes)[axis]) continue;
        const Expr& index = read->indices[*source->axes[axis]];
        if (!equal(shifts.try_emplace(axis, index).first->second, index)) return;
      }
    }
    if (!axes || !has_divided_axes(*axes, node.profile.rank)) return;
    double ready = largest->profile.elements();
    for (const size_t step : steps_) {
      const std::optional<size_t> own = largest->axes[step];
      if (!(*axes)[step] && own && *own < largest->profile.rank)
        ready /= real(largest->profile.extents[*own]);
    }
    if (node.profile.points() <= kMostUsesOfStep * ready)
      plan_.readers.push_back(part(index, *axes));
  }

  bool is_kept(const ScanPart& own) const {
    return any_of(graph_.nodes, [&](const StageGraph::Node& node) {
      return plan_.writer_of(node.profile.write.buffer) == nullptr &&
             contains(sources_of(*node.block), own.tensor()) &&
             node.live_points > kSparseShare * own.profile.elements();
    });
  }

  const StageGraph& graph_;
  const Target& target_;
  ScanPlan& plan_;
  std::vector<size_t> steps_;
  std::vector<size_t> divided_;
  size_t first_ = 0;  // The scan's first stage.
};

}  // namespace

ScanPlan::ScanPlan(const StageGraph& graph, const Target& target, ScanNest nest,
                   const std::vector<size_t>& divided)
    : nest(std::move(nest)) {
  ScanPlanner(graph, target, divided, *this).run();
}

std::vector<const ScanPart*> ScanPlan::parts() const {
  std::vector<const ScanPart*> all;
  for (const std::vector<ScanPart>* list : {&own, &producers, &readers}) {
    for (const ScanPart& part : *list) all.push_back(&part);
  }
  return all;
}

const ScanPart* ScanPlan::writer_of(const Buffer& tensor) const {
  for (const ScanPart* part : parts()) {
    if (part->tensor() == tensor) return part;
  }
  return nullptr;
}

double ScanPlan::spill_cycles(const Target& target) const {
  double bytes = 0;
  for (const ScanPart& part : own) {
    if (part.is_kept && !part.is_output)
      bytes += part.profile.write.footprint(part.profile.extents);
  }
  return bytes > real(target.l2_bytes) ? kSpillCycles * bytes : 0;
}

bool ScanPlan::has_steady_companions() const {
  const size_t steps = nest.steps().size();
  return !producers.empty() ||
         any_of(readers, [&](const ScanPart& reader) { return reader.depth == steps; });
}

bool ScanPlan::decide_parallel(Script& script, double cycles) const {
  Stage last(script, script.block(own.back().name));
  last.profile = own.back().profile;
  return tw::decide_parallel(script, last, cycles);
}

double idleness(double chains, const Target& target) {
  constexpr double kChainsInThread = 2;
  return std::max(kChainsInThread * target.threads / chains, 1.0);
}

bool join_scan(Script& script, const ScanPart& part, bool is_reader, LoopRef loop) {
  const auto join = [&] {
    const BlockRef block = script.block(part.name);
    is_reader ? script.reverse_compute_at(block, loop) : script.compute_at(block, loop);
    const Outline outline(script.func());
    if (!runs_once(outline, outline.find(script.get(block)->id)))
      throw ScheduleError("the stage would be computed again in each step");
  };
  return !script.refusal_of(join);
}

std::vector<std::string> join_at_depths(Script& script, const ScanPlan& plan, const Loops& places) {
  std::vector<std::string> joined;
  for (const bool is_reader : {true, false}) {
    for (const ScanPart& part : is_reader ? plan.readers : plan.producers) {
      // There may be no loop outside the steps.
      const size_t missing = plan.nest.steps().size() + 1 - places.size();
      if (part.depth >= missing && join_scan(script, part, is_reader, places[part.depth - missing]))
        joined.push_back(part.name);
    }
  }
  return joined;
}

}  // namespace tw
