
#include "analysis/find.h"
#include "ir/build.h"
#include "ir/rewrite.h"
#include "lower/gpu/passes.h"

namespace tw::gpu {
namespace {

Expr extent_along(const DeviceFunc& kernel, ThreadAxis axis) {
  const size_t dimension = dimension_of(axis);
  return is_grid_axis(axis) ? kernel.grid.at(dimension) : Expr(kernel.block.at(dimension));
}

bool is_in_use(const DeviceFunc& kernel, ThreadAxis axis) {
  const auto is_its_index = [&](const ThreadIndex& index) { return index.axis == axis; };
  return any_node<ThreadIndex>(kernel.body, is_its_index) ||
         !is_const(extent_along(kernel, axis), 1);
}

bool has_warp_operations(const Stmt& body) {
  return has_node<WarpShuffle>(body) || has_node<MatrixLoad>(body) ||
         has_node<MatrixMultiply>(body);
}

}  // namespace

DeviceFunc remap_thread_axes(DeviceFunc kernel, const std::map<ThreadAxis, ThreadAxis>& map) {
  const auto renamed = [&](ThreadAxis axis) { return map.contains(axis) ? map.at(axis) : axis; };
  std::map<ThreadAxis, ThreadAxis> sources;
  std::array<Expr, 3> grid = {1, 1, 1};
  std::array<int64_t, 3> block = {1, 1, 1};
  for (const auto& axes : {kGridAxes, kBlockAxes}) {
    for (const ThreadAxis from : axes) {
      const ThreadAxis to = renamed(from);
      const bool in_use = is_in_use(kernel, from);
      if (!in_use && !map.contains(from)) continue;
      if (const auto [other, is_new] = sources.try_emplace(to, from); !is_new) {
        fail("in '{}', {} and {} cannot both become {}", kernel.name, name_of(other->second),
             name_of(from), name_of(to));
      }
      if (is_grid_axis(from) != is_grid_axis(to)) {
        fail("in '{}', {} cannot become {}: only the threads of a block share memory and barriers",
             kernel.name, name_of(from), name_of(to));
      }
      if (in_use && from != to && !is_grid_axis(from) && has_warp_operations(kernel.body)) {
        fail("in '{}', {} cannot become {}: the lanes of its warp operations would change",
             kernel.name, name_of(from), name_of(to));
      }
      if (is_grid_axis(to)) {
        grid.at(dimension_of(to)) = extent_along(kernel, from);
      } else {
        block.at(dimension_of(to)) = kernel.block.at(dimension_of(from));
      }
    }
  }
  kernel.grid = std::move(grid);
  kernel.block = block;
  kernel.body = rewrite<ThreadIndex>(std::move(kernel.body), [&](const Ref<ThreadIndex>& index) {
    return thread_index(renamed(index->axis), index->extent);
  });
  return kernel;
}

}  // namespace tw::gpu
