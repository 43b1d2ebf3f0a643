#include "ir/build.h"
#include "ir/rewrite.h"
#include "lower/buffers.h"
#include "lower/gpu/device_code.h"
#include "lower/gpu/passes.h"
#include "support/arena.h"
#include "support/lists.h"

namespace tw::gpu {
namespace {

constexpr int64_t kSharedAlignment = 128;
// A warpgroup's swizzle goes by the bits of an address, up to eight rows of 128 bytes.
constexpr int64_t kPanelAlignment = 1024;

/// Counts the barriers outside all loops and conditions, and notes the count at each access.
void find_tenancies(const Stmt& s, size_t& barriers, std::map<Buffer, Tenancy>& tenancies) {
  if (s.as<Seq>() != nullptr || s.as<Allocate>() != nullptr || s.as<Let>() != nullptr) {
    each_child(s, [&](const Stmt& child) { find_tenancies(child, barriers, tenancies); });
    return;
  }
  if (s.as<Barrier>() != nullptr) ++barriers;
  each_access(s, [&](const Buffer& buffer, bool) {
    tenancies.try_emplace(buffer, Tenancy{.first = barriers}).first->second.last = barriers;
  });
}

void place_shared_buffers(DeviceFunc& kernel) {
  std::map<Buffer, Tenancy> uses;
  size_t barriers = 0;
  find_tenancies(kernel.body, barriers, uses);
  const auto tenancies = mapped(kernel.shared, [&](const SharedBuffer& memory) {
    Tenancy tenancy = uses.try_emplace(memory.buffer, Tenancy{.last = barriers}).first->second;
    tenancy.bytes = *as_int(memory.buffer->shape[0]) * size_of(memory.buffer->dtype);
    return tenancy;
  });
  const Arena arena = plan_arena(
      tenancies, has_warpgroup_products(kernel.body) ? kPanelAlignment : kSharedAlignment,
      Precedence::as_listed);
  for (size_t i = 0; i < tenancies.size(); ++i) {
    kernel.shared[i].offset = arena.offsets[i];
    kernel.shared_bytes = std::max(kernel.shared_bytes, arena.offsets[i] + tenancies[i].bytes);
  }
}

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
    if (is_used && !any_of(kernel.shared, [&](const auto& s) { return s.buffer == buffer; }))
      kernel.shared.push_back({buffer, 0});
    return std::move(memory).take().body;
  });
  place_shared_buffers(kernel);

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
