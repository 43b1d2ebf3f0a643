#include <algorithm>
#include <array>
#include <cmath>

#include "analysis/blocks.h"
#include "rules/profile.h"
#include "search/features.h"

namespace tw {
namespace {

struct LaunchShape {
  double blocks = 1;
  std::array<double, 3> threads = {1, 1, 1};
  double instructions = 0;  ///< Of all threads.
  double global_bytes = 0;  ///< Loaded and stored, counting each time.
  double global_accesses = 0;
  double shared_bytes = 0;  ///< Held by one block.
  double unrolled = 1;      ///< The most copies of one stage.
  double barriers = 1;      ///< The iterations that refill shared memory.

  double block_size() const { return threads[0] * threads[1] * threads[2]; }
};

void add_stage(LaunchShape& launch, const Outline& outline, const Target& target,
               const Site* stage) {
  const Func& func = outline.func();
  const Profile profile = profile_of(func, *stage->block, target);
  const Site* home = outline.home(profile.write.buffer);
  // A cooperative stage has thread loops of its own, which stand for those around it.
  std::array<double, 3> threads = {1, 1, 1};
  double each = 1;
  double lanes = 1;
  double unrolled = 1;
  double inside_home = 1;
  double refills = 1;
  for (const Site* site : loops_around(stage)) {
    const LoopKind kind = site->loop->kind;
    const double extent = real(estimate(func, site->loop->extent));
    if (home != nullptr && site > home) inside_home *= extent;
    if (is_bound_to_threads(kind)) {
      threads.at(dimension_of(axis_of(kind))) = extent;
    } else if (!is_bound(kind)) {
      each *= extent;
      if (home != nullptr && site <= home) refills *= extent;
    }
    if (kind == LoopKind::vectorized) lanes *= extent;
    if (kind == LoopKind::vectorized || kind == LoopKind::unrolled) unrolled *= extent;
  }
  const double points = launch.blocks * threads[0] * threads[1] * threads[2] * each;
  launch.instructions += points * (profile.operations + 1);
  launch.unrolled = std::max(launch.unrolled, unrolled);
  std::ranges::transform(launch.threads, threads, launch.threads.begin(),
                         [](double a, double b) { return std::max(a, b); });
  const auto count = [&](const Operand& operand, double times) {
    if (outline.home(operand.buffer) != nullptr) return;
    launch.global_bytes += times * operand.bytes;
    launch.global_accesses += times / lanes;
  };
  for (const Operand& read : profile.reads) count(read, points);
  count(profile.write, profile.elements());
  const Temp* temp = find_temp(func, profile.write.buffer);
  if (temp == nullptr || temp->scope != Scope::shared) return;
  launch.shared_bytes += inside_home * profile.write.bytes * temp->staging.pipeline_depth;
  launch.barriers = std::max(launch.barriers, refills);
}

}  // namespace

std::vector<double> gpu_magnitudes(const Func& func, const Target& target) {
  const Gpu& gpu = target.gpu.value();
  const Outline outline(func);
  LaunchShape total;
  LaunchShape heaviest;
  const Sites nests = outline.children(nullptr);
  for (const Site* nest : nests) {
    LaunchShape launch;
    for (const Site& site : outline.sites(nest)) {
      if (site.loop != nullptr && is_bound_to_blocks(site.loop->kind))
        launch.blocks *= real(estimate(func, site.loop->extent));
    }
    for (const Site* stage : outline.stages(nest)) add_stage(launch, outline, target, stage);
    total.instructions += launch.instructions;
    total.global_bytes += launch.global_bytes;
    total.global_accesses += launch.global_accesses;
    if (launch.instructions > heaviest.instructions) heaviest = launch;
  }
  const double resident = std::max(
      std::floor(std::min(real(gpu.multiprocessor_threads) / heaviest.block_size(),
                          real(gpu.multiprocessor_shared_bytes) / (heaviest.shared_bytes + 1))),
      1.0);
  const double each_has = heaviest.blocks / gpu.multiprocessors;
  // In percent, the time for which multiprocessors wait for the last blocks.
  const double idle = 100 * (1 - each_has / std::ceil(each_has));
  return {real(std::ssize(nests)),
          total.instructions,
          total.global_bytes,
          total.global_accesses,
          total.instructions - heaviest.instructions,
          heaviest.blocks,
          heaviest.block_size(),
          heaviest.threads[0],
          heaviest.shared_bytes,
          heaviest.unrolled,
          heaviest.barriers,
          resident * heaviest.block_size(),
          each_has / resident,
          idle};
}

}  // namespace tw
