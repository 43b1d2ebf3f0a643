#include "ir/rewrite.h"
#include "lower/gpu/device_code.h"
#include "lower/gpu/passes.h"
#include "lower/passes.h"

namespace tw::gpu {
namespace {

// No thread has more registers, so a larger array is in memory however it is indexed.
constexpr int64_t kMostRegisterBytes = 1024;
// What a device's compiler gets through in a second or so.
constexpr int64_t kMostNodes = 60000;
// A driver that runs a block on one processor cuts the code at each barrier, and is slow at it.
constexpr int64_t kNodesOfABarrier = 1500;

// From this many stores on, a body is worth simplifying once before it is copied.
constexpr int kLargeBody = 24;

/// Whether the loop's variable is in an index of a buffer that passes `test`.
bool indexes(const For& loop, FunctionRef<bool(const Buffer&)> test) {
  bool found = false;
  const auto look_at = [&](const Buffer& buffer, const Expr& index) {
    found = found || (test(buffer) && uses(index, loop.var));
  };
  visit<Load>(loop.body, [&](const Load& read) { look_at(read.buffer, read.indices[0]); });
  visit_stmts(loop.body, [&](const Stmt& s) {
    if (const auto* store = s.as<Store>()) look_at(store->buffer, store->indices[0]);
    each_address(s, [&](const Address& at, bool) { look_at(at.buffer, at.index); });
  });
  return found;
}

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
    const auto fits_registers = [&](const Buffer& buffer) {
      return spaces.in_registers(buffer) && count <= as_int(buffer->shape[0]) &&
             as_int(buffer->shape[0]) <= kMostRegisterBytes / size_of(buffer->dtype);
    };
    if (indexes(*loop, fits_registers) && count * unrolled_size(loop->body) <= kMostNodes) {
      loop.edit().kind = LoopKind::unrolled;
    }
    return loop;
  });
  return func;
}

Func unroll_small_loops(Func func) {
  const Spaces spaces(func);
  const auto in_registers = [&](const Buffer& buffer) { return spaces.in_registers(buffer); };
  func.body = rewrite<For>(std::move(func.body), [&](Ref<For> loop) -> Stmt {
    if (loop->kind != LoopKind::unrolled) return loop;
    int stores = 0;
    visit<Store>(loop->body, [&](const Store&) { ++stores; });
    if (stores >= kLargeBody && !indexes(*loop, in_registers)) return loop;
    return unroll_loops({.body = std::move(loop)}).body;
  });
  return func;
}

}  // namespace tw::gpu
