#include "rules/gpu/softmax_model.h"

#include <cmath>
#include <numeric>

#include "ir/intrinsic.h"
#include "lower/gpu/limits.h"
#include "rules/gpu/rates.h"
#include "rules/gpu/steps.h"
#include "support/integers.h"

namespace tw::gpu {
namespace {

// A warp's instructions for each score of a lane, and for a step whatever its size.
constexpr double kScoreInstructions = 10;
constexpr double kStepInstructions = 150;
// Along a row, each with its own shared memory: the extreme, the total, and whether there is a
// term.
constexpr double kReductions = 3;
// With fewer warps than this, a multiprocessor often has none that is ready.
constexpr double kBusyWarps = 12;

/// What one step costs a block.
struct Step {
  double registers;
  double shared_bytes;
  double issued;        ///< Cycles of all schedulers.
  double matrices = 0;  ///< Cycles of the tensor cores.
};

Step step_of(const SoftmaxShape& shape, const SoftmaxTile& tile) {
  const double items = real(tile.items);
  const double size = real(tile.size);
  const double depth = real(shape.depth);
  const double width = real(shape.width);
  const double threads = real(tile.lanes * tile.workers);
  const double rows = items * real(tile.workers);
  const double operands = size * (depth + width) * real(shape.bytes);
  const double fetches = 3 * operands / kGpuVectorBytes / threads;
  const double scores = items * size / real(tile.lanes);
  const double held = real(tile.stages) * operands + rows * depth * real(shape.bytes);
  const double warps = threads / kWarpLanes;
  if (tile.has_matrices) {
    const double sums = items * width / real(tile.lanes);
    const double pieces = real(shape.pieces);
    return {.registers = sums + scores * pieces / 2 + std::max(sums, scores / 2) + 50,
            .shared_bytes = held,
            .issued = warps / kSchedulers *
                      (scores * (kScoreInstructions + 2 * (pieces - 1) - 3) + sums + fetches +
                       kStepInstructions),
            .matrices = rows * size * (depth + pieces * width) / 2048 * kWarpgroupMatrixCycles};
  }
  const double columns = real(ceil_div(shape.width, tile.lanes));
  const double own = scores / items;
  // An element that is not 4 bytes wide is converted each time that it is loaded.
  const double per_load = shape.bytes == 4 ? 0.25 : 1.15;
  const double loads =
      (items + own) * depth * per_load +
      size * (items / 4 + std::max(columns * per_load, shape.bytes == 4 ? 1.0 : 2.0));
  const double arithmetic = scores * (depth + kScoreInstructions) + items * columns * (size + 1);
  const double reducing = items * 2 * (2 * std::log2(real(tile.lanes)) + 10);
  const double wavefronts = warps * ((items + own) * 3 * depth * real(shape.bytes) / 16 +
                                     size * (items * 0.75 + columns * 0.75));
  return {.registers = scores + 2 * items * columns + 4 * (items + own) + 40,
          .shared_bytes = held * 1.15 + rows * size * 4 + kReductions * threads * items * 4,
          .issued = overlapped(
              {warps / kSchedulers * (arithmetic + loads + reducing + fetches + kStepInstructions),
               wavefronts})};
}

/// 0 if it does not fit.
double cycles_of(const SoftmaxShape& shape, const SoftmaxTile& tile, const Gpu& gpu) {
  const Step step = step_of(shape, tile);
  const double threads = real(tile.lanes * tile.workers);
  // A tile that a warpgroup reads may not be padded, so all threads must fetch as much of it.
  const int64_t vectors =
      tile.size * std::gcd(shape.depth, shape.width) * shape.bytes / kGpuVectorBytes;
  if (tile.has_matrices && vectors % (tile.lanes * tile.workers) != 0) return 0;
  const double tiles = real(ceil_div(shape.rows, tile.items * tile.workers));
  const double each_has = std::ceil(shape.batches * tiles * real(tile.parts) / gpu.multiprocessors);
  const double resident = std::floor(
      std::min({real(gpu.multiprocessor_registers) / (step.registers * threads), each_has,
                real(gpu.multiprocessor_shared_bytes) / (step.shared_bytes + 1024)}));
  if (step.shared_bytes > usable_shared_bytes(gpu) || step.registers > 230 || resident < 1)
    return 0;

  const double bytes = real(tile.size * (shape.depth + shape.width) * shape.bytes);
  const bool is_staggered = tile.has_matrices && can_stagger(tile.workers, tile.stages);
  const double fetching =
      std::max(bytes / kCacheBytesPerCycle, bytes / tiles / kMemoryBytesPerCycle);
  const double steps = real(ceil_div(shape.length, tile.size * tile.parts));
  const auto round_of = [&](double blocks) {
    if (blocks == 0) return 0.0;
    const double warps = blocks * threads / kWarpLanes;
    const double busy = tile.has_matrices ? kBusyWarps : kBusyWarps * 2 / 3;
    const double idle = std::max({std::pow(busy / warps, 0.4), 1.3 * kSchedulers / warps, 1.0});
    // The warps of one block are in step, so only other blocks fill the gaps of their units.
    const double working =
        (step.issued + step.matrices) * idle * (blocks > 1 || is_staggered ? 0.85 : 1);
    // With no pipeline, a thread has only a few loads on their way at a time.
    const double waiting =
        tile.stages == 1
            ? working + kMemoryLatency * std::ceil(bytes / kGpuVectorBytes / threads / 4)
            : kMemoryLatency / real(tile.stages - (is_staggered ? 2 : 1));
    return blocks * steps * overlapped({working, fetching, waiting / blocks}) + 2 * kMemoryLatency;
  };
  return std::floor(each_has / resident) * round_of(resident) +
         round_of(std::fmod(each_has, resident)) + (tile.parts > 1 ? 3 * kLaunchCycles : 0);
}

}  // namespace

std::vector<PricedSoftmaxTile> softmax_tiles(const SoftmaxShape& shape, const Gpu& gpu) {
  std::vector<PricedSoftmaxTile> all;
  const auto with_steps = [&](SoftmaxTile tile, int64_t least_size, int64_t most_size) {
    const double blocks = shape.batches * real(ceil_div(shape.rows, tile.items * tile.workers));
    for (tile.size = least_size; tile.size <= most_size; tile.size *= 2) {
      for (tile.stages = 1; tile.stages <= (gpu.has_tensor_cores() ? 3 : 1); ++tile.stages) {
        for (tile.parts = 1;
             tile.parts == 1 || (real(tile.parts) * blocks <= 8.0 * gpu.multiprocessors &&
                                 tile.parts * tile.size <= shape.length);
             tile.parts *= 2) {
          if (const double cycles = cycles_of(shape, tile, gpu); cycles > 0)
            all.push_back({tile, cycles});
        }
      }
    }
  };
  // A warpgroup's tiles must be whole.
  for (int64_t workers = 1; shape.pieces > 0 && workers <= 4 && 64 * workers <= shape.rows;
       workers *= 2)
    with_steps({true, kWarpgroupLanes, workers, 64}, 32, std::min<int64_t>(shape.length, 128));
  const int64_t rows = power_of_two_above(real(shape.rows));
  for (const int64_t lanes : powers_of_two(16, std::min<int64_t>(most_threads(gpu), 128))) {
    for (const int64_t items : powers_of_two(1, std::min<int64_t>(rows, 8))) {
      const int64_t most = std::min({most_threads(gpu) / lanes, kUsualThreads / lanes, rows / items,
                                     most_threads(gpu, ThreadAxis::thread_y)});
      for (const int64_t workers : powers_of_two(std::max<int64_t>(kWarpLanes / lanes, 1), most)) {
        with_steps({false, lanes, workers, items}, lanes,
                   std::clamp(power_of_two_above(real(shape.length)), lanes, 8 * lanes));
      }
    }
  }
  std::ranges::stable_sort(all, {}, &PricedSoftmaxTile::cycles);
  return all;
}

}  // namespace tw::gpu
