#include "ir/rewrite.h"
#include "lower/gpu/device_code.h"
#include "lower/gpu/passes.h"

namespace tw::gpu {
namespace {

// No thread has more registers, so a larger array is in memory however it is indexed.
constexpr int64_t kMostRegisterBytes = 1024;
// What a device's compiler gets through in a second or so.
constexpr int64_t kMostNodes = 60000;
// A driver that runs a block on one processor cuts the code at each barrier, and is slow at it.
constexpr int64_t kNodesOfABarrier = 1500;

/// The size of a statement once its marked loops are unrolled.
int64_t unrolled_size(const Stmt& s) {
  int64_t nodes = s.as<Barrier>() != nullptr ? kNodesOfABarrier : 0;
  each_child(
      s, [&](const Stmt& child) { nodes += unrolled_size(child); },
      [&](const Expr& e) { nodes += node_count(e); });
  const auto* loop = s.as<For>();
  return loop == nullptr || loop->kind == LoopKind::serial ? nodes : nodes * *as_int(loop->extent);
}

}  // namespace

Func unroll_register_loops(Func func) {
  const Spaces spaces(func);
  func.body = rewrite<For>(std::move(func.body), [&](Ref<For> loop) {
    const int64_t count = as_int(loop->extent).value_or(kMaxExtent);
    if (loop->kind != LoopKind::serial || count > kMostRegisterBytes) return loop;
    bool indexes_registers = false;
    const auto look_at = [&](const auto& access) {
      const Buffer& buffer = access.buffer;
      indexes_registers |= spaces.in_registers(buffer) && uses(access.indices[0], loop->var) &&
                           count <= as_int(buffer->shape[0]) &&
                           as_int(buffer->shape[0]) <= kMostRegisterBytes / size_of(buffer->dtype);
    };
    visit<Load>(loop->body, look_at);
    visit<Store>(loop->body, look_at);
    if (indexes_registers && count * unrolled_size(loop->body) <= kMostNodes) {
      loop.edit().kind = LoopKind::unrolled;
    }
    return loop;
  });
  return func;
}

}  // namespace tw::gpu
