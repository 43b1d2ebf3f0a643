#include "ir/build.h"
#include "ir/rewrite.h"
#include "lower/buffers.h"
#include "lower/gpu/passes.h"
#include "support/integers.h"
#include "support/lists.h"

namespace tw::gpu {
namespace {

constexpr int64_t kSharedAlignment = 128;

}  // namespace

DeviceFunc make_device_function(ThreadCode code, std::string name) {
  DeviceFunc kernel = {std::move(name), std::move(code.func.sizes)};
  kernel.sizes.resize(kernel.sizes.size() - code.indices.size());

  std::map<Buffer, bool> is_written;
  each_access(code.func.body,
              [&](const Buffer& buffer, bool is_store) { is_written[buffer] |= is_store; });
  for (const Param& param : code.func.params) {
    const auto found = is_written.find(param.buffer);
    if (found == is_written.end()) continue;
    kernel.params.push_back({param.buffer, found->second ? ParamRole::output : ParamRole::input});
  }

  kernel.body = rewrite<Allocate>(std::move(code.func.body), [&](Ref<Allocate> memory) -> Stmt {
    const Buffer buffer = memory->buffer;
    const bool is_used = is_written.contains(buffer);
    if (is_used && !memory->shared) return memory;
    if (is_used && !any_of(kernel.shared, [&](const auto& s) { return s.buffer == buffer; })) {
      const int64_t offset = round_up(kernel.shared_bytes, kSharedAlignment);
      kernel.shared.push_back({buffer, offset});
      kernel.shared_bytes = offset + *as_int(buffer->shape[0]) * size_of(buffer->dtype);
    }
    return std::move(memory).take().body;
  });

  for (size_t position = code.indices.size(); position-- > 0;) {
    const auto axis = static_cast<ThreadAxis>(position);
    const Expr& extent = code.extents.at(position);
    if (is_grid_axis(axis)) {
      kernel.grid.at(dimension_of(axis)) = extent;
    } else {
      kernel.block.at(dimension_of(axis)) = *as_int(extent);
    }
    const Var& index = code.indices.at(position);
    if (uses(kernel.body, index)) {
      kernel.body = Let{index, thread_index(axis, extent), std::move(kernel.body)};
    }
  }
  return kernel;
}

}  // namespace tw::gpu
