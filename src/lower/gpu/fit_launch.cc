// Keeping a launch within the limits of its device.
#include <algorithm>

#include "arith/simplify.h"
#include "ir/build.h"
#include "ir/rewrite.h"
#include "lower/gpu/passes.h"
#include "support/lists.h"

namespace tw::gpu {
namespace {

// A device sets this much aside for every thread that it can hold, so far less than it allows.
constexpr int64_t kMostThreadBytes = int64_t{16} << 10;
constexpr int64_t kMostBlocks = int64_t{1} << 60;

std::array<Interval, 3> grid_bounds(const DeviceFunc& kernel) {
  const Facts facts(Func{.sizes = kernel.sizes});
  return {facts.bounds(kernel.grid[0]), facts.bounds(kernel.grid[1]), facts.bounds(kernel.grid[2])};
}

/// An open extent is left to the call to check along x, which has room for any that memory allows,
/// and along an axis with just as much.
bool fits(const std::array<Interval, 3>& grid, const Gpu& gpu) {
  return all_of(kGridAxes, [&](ThreadAxis axis) {
    const Interval& blocks = grid.at(dimension_of(axis));
    const int64_t room = gpu.max_grid.at(dimension_of(axis));
    return (room == gpu.max_grid[0] ? blocks.lo : blocks.hi) <= room;
  });
}

/// The most that the arrays of a thread take at one time.
int64_t thread_bytes(const Stmt& s) {
  int64_t inside = 0;
  each_child(s, [&](const Stmt& child) { inside = std::max(inside, thread_bytes(child)); });
  const auto* memory = s.as<Allocate>();
  if (memory == nullptr) return inside;
  return inside + *as_int(memory->buffer->shape[0]) * size_of(memory->buffer->dtype);
}

}  // namespace

DeviceFunc order_grid_axes(DeviceFunc kernel, const Gpu& gpu) {
  const std::array<Interval, 3> grid = grid_bounds(kernel);
  std::array longest = kGridAxes;
  std::array roomiest = kGridAxes;
  if (!fits(grid, gpu)) {
    std::ranges::stable_sort(longest, std::greater(),
                             [&](ThreadAxis axis) { return grid.at(dimension_of(axis)).hi; });
    std::ranges::stable_sort(roomiest, std::greater(),
                             [&](ThreadAxis axis) { return gpu.max_grid.at(dimension_of(axis)); });
  }
  std::map<ThreadAxis, ThreadAxis> map;
  for (size_t i = 0; i < longest.size(); ++i) map[longest.at(i)] = roomiest.at(i);
  return remap_thread_axes(std::move(kernel), map);
}

DeviceFunc fold_grid(DeviceFunc kernel, const Gpu& gpu) {
  const std::array<Interval, 3> bounds = grid_bounds(kernel);
  const Interval blocks = bounds[0] * bounds[1] * bounds[2];
  if (fits(bounds, gpu) || blocks.lo > kMostBlocks) {
    return kernel;
  }
  Facts facts(Func{.sizes = kernel.sizes});
  const auto at_least = [&](const Expr& e, int64_t least) {
    return simplify(max(e, least), facts);
  };
  const std::array<Expr, 3> old = kernel.grid;
  const Expr total = at_least(old[0], 0) * at_least(old[1], 0) * at_least(old[2], 0);
  // As few layers and rows as will do, so that few blocks are left over.
  const Expr rows = ceil_div(total, gpu.max_grid[0]);
  const Expr z = at_least(ceil_div(rows, gpu.max_grid[1]), 1);
  const Expr y = at_least(ceil_div(rows, z), 1);
  kernel.grid = {simplify(ceil_div(total, y * z), facts), y, z};

  Expr position = 0;
  for (size_t d = kernel.grid.size(); d-- > 0;) {
    position = position * kernel.grid.at(d) + thread_index(kGridAxes.at(d), kernel.grid.at(d));
  }
  const Var number = new_var("block");
  Stmt body =
      rewrite<ThreadIndex>(std::move(kernel.body), [&](const Ref<ThreadIndex>& index) -> Expr {
        if (!is_grid_axis(index->axis)) return index;
        Expr rest = number;
        for (size_t d = 0; d < dimension_of(index->axis); ++d) {
          rest = floor_div(rest, at_least(old.at(d), 1));
        }
        return floor_mod(rest, at_least(index->extent, 1));
      });
  kernel.body = Let{number, position, If{lt(number, total), std::move(body)}};
  return kernel;
}

void check_limits(const DeviceFunc& kernel, const Gpu& gpu, const std::string& stage) {
  const auto require = [&](int64_t wanted, int64_t most, std::string_view what,
                           std::string_view remedy) {
    if (wanted <= most) return;
    fail("the launch that computes '{}' needs {} {}, but the device allows {}; {}", stage, wanted,
         what, most, remedy);
  };
  const std::array<Interval, 3> grid = grid_bounds(kernel);
  for (size_t d = 0; d < grid.size(); ++d) {
    require(kernel.block.at(d), gpu.max_block.at(d),
            fmt::format("threads along {}", name_of(kBlockAxes.at(d))), "bind a shorter loop");
    require(grid.at(d).lo, gpu.max_grid.at(d),
            fmt::format("blocks along {}", name_of(kGridAxes.at(d))), "give each block more work");
  }
  require(kernel.block[0] * kernel.block[1] * kernel.block[2], gpu.max_threads,
          "threads in a block", "bind shorter loops");
  const auto shared = mapped(kernel.shared, [](const SharedBuffer& s) { return s.buffer->name; });
  require(kernel.shared_bytes, gpu.shared_bytes,
          fmt::format("bytes of shared memory (for {})", joined(shared)),
          "compute smaller tiles, further in");
  require(thread_bytes(kernel.body), kMostThreadBytes, "bytes for the tensors of each thread",
          "compute smaller tiles, further in");
  visit_exprs(kernel.body, [&](const Expr& e) {
    if (gpu.supports(e.dtype())) return;
    fail("'{}' needs {}, which this device does not have", stage, name_of(e.dtype()));
  });
}

}  // namespace tw::gpu
