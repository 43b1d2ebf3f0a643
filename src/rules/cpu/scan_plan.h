// What the three forms of a scan's schedule share: the scan, and the stages that join its loops so
// that no table need be kept for them.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "rules/scan_nest.h"
#include "rules/stage_graph.h"

namespace tw {

/// A stage of the scan, or one that joins it.
struct ScanPart : ScanStage {
  Profile profile;
  bool is_output = false;
  /// Stages that stay outside read much of its tensor.
  bool is_kept = false;
  /// How many of the axes of steps, from the outermost, it can be computed inside.
  size_t depth = 0;

  const Buffer& tensor() const { return profile.write.buffer; }
};

struct ScanPlan {
  /// `divided` are the free axes that tasks or lanes will share out. No stage joins that is
  /// pinned, or would have to combine their parts.
  ScanPlan(const StageGraph& graph, const Target& target, ScanNest nest,
           const std::vector<size_t>& divided);

  /// Its own stages, then the others.
  std::vector<const ScanPart*> parts() const;
  /// Null if the tensor is computed outside.
  const ScanPart* writer_of(const Buffer& tensor) const;
  /// The cycles that it costs to write tables for readers that stay outside, and read them back.
  double spill_cycles(const Target& target) const;
  /// Whether a stage that joins it takes part in each step.
  bool has_steady_companions() const;

  /// Decides whether work of that many cycles goes to the pool.
  bool decide_parallel(Script& script, double cycles) const;

  ScanNest nest;
  std::vector<ScanPart> own;
  std::vector<ScanPart> producers;  ///< Of tables that only the scan reads. The last comes first.
  std::vector<ScanPart> readers;    ///< In order.
};

/// How much longer `chains` of steps take than their instructions say. Each step waits for the
/// last, so a thread needs more than one.
double idleness(double chains, const Target& target);

/// Computes a producer or a reader in `loop`, if that is legal and computes no element twice.
bool join_scan(Script& script, const ScanPart& part, bool is_reader, LoopRef loop);

/// Has each producer and reader join the scan at the one of `places` that its depth names, and
/// returns those that did.
std::vector<std::string> join_at_depths(Script& script, const ScanPlan& plan, const Loops& places);

// The form in which each lane of a vector runs a scan of its own.

/// The free axes that it divides, if the lanes take `axis`.
std::vector<size_t> divided_by_lanes(const ScanNest& nest, size_t axis);
/// The instructions that it is expected to take.
double lane_scan_cost(const ScanPlan& plan, size_t axis, const Target& target);
/// Returns the names of the stages that have joined.
std::vector<std::string> scan_in_lanes(Script& script, const Knowledge& knowledge, ScanPlan plan,
                                       size_t axis);

}  // namespace tw
