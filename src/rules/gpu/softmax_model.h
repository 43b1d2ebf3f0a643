// What a running softmax costs on a GPU, with or without tensor cores.
#pragma once

#include <cstdint>
#include <vector>

#include "target/gpu.h"

namespace tw::gpu {

struct SoftmaxShape {
  int64_t rows = 1;    ///< That read the same keys and values.
  double batches = 1;  ///< How many such sets of rows there are.
  int64_t length = 1;  ///< The terms of a row.
  int64_t depth = 0;   ///< The terms of the products that make a score.
  int64_t width = 0;   ///< The sums of a row that take values.
  int64_t bytes = 4;   ///< Of an element of the keys or the values.
  int64_t pieces = 0;  ///< Of a weight, if tensor cores can take all products; else 0.
};

/// A block's share. A worker is a row of threads, or a warpgroup.
struct SoftmaxTile {
  bool has_matrices;
  int64_t lanes;  ///< The threads of a worker, which share each of its rows.
  int64_t workers;
  int64_t items;   ///< The rows of a worker.
  int64_t size;    ///< The terms of a step.
  int64_t stages;  ///< How many steps' keys and values are in shared memory or on their way.
  int64_t parts;   ///< The blocks that share a row.
};

struct PricedSoftmaxTile {
  SoftmaxTile tile;
  double cycles;
};

/// All that fit the device, the cheapest first.
std::vector<PricedSoftmaxTile> softmax_tiles(const SoftmaxShape& shape, const Gpu& gpu);

}  // namespace tw::gpu
