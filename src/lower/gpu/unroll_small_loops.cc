#include "ir/rewrite.h"
#include "lower/gpu/device_code.h"
#include "lower/gpu/passes.h"
#include "lower/passes.h"

namespace tw::gpu {
namespace {

// From this many stores on, a body is worth simplifying once before it is copied.
constexpr int kLargeBody = 24;

bool indexes_registers(const For& loop, const Spaces& spaces) {
  bool found = false;
  const auto look_at = [&](const Buffer& buffer, const Expr& index) {
    found = found || (spaces.in_registers(buffer) && uses(index, loop.var));
  };
  visit<Load>(loop.body, [&](const Load& read) { look_at(read.buffer, read.indices[0]); });
  visit_stmts(loop.body, [&](const Stmt& s) {
    if (const auto* store = s.as<Store>()) look_at(store->buffer, store->indices[0]);
    each_address(s, [&](const Address& at, bool) { look_at(at.buffer, at.index); });
  });
  return found;
}

}  // namespace

Func unroll_small_loops(Func func) {
  const Spaces spaces(func);
  func.body = rewrite<For>(std::move(func.body), [&](Ref<For> loop) -> Stmt {
    if (loop->kind != LoopKind::unrolled) return loop;
    int stores = 0;
    visit<Store>(loop->body, [&](const Store&) { ++stores; });
    if (stores >= kLargeBody && !indexes_registers(*loop, spaces)) return loop;
    return unroll_loops({.body = std::move(loop)}).body;
  });
  return func;
}

}  // namespace tw::gpu
