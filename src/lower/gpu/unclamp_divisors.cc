#include "arith/facts.h"
#include "ir/build.h"
#include "ir/rewrite.h"
#include "lower/gpu/passes.h"
#include "lower/walks.h"

namespace tw::gpu {
Func unclamp_divisors(Func func) {
  if (func.sizes.empty()) return func;
  Facts facts(func);
  const auto bare = [&](const Ref<Binary>& node) -> Expr {
    const bool is_idle =
        node->op == BinaryOp::max && is_const(node->b, 1) && facts.proves(lt(0, node->a));
    return is_idle ? node->a : Expr(node);
  };
  func.body = rewrite_in_scope(std::move(func.body), facts, [&](Stmt s) -> Stmt {
    if (s.as<Block>() == nullptr) return s;
    Ref<Block> stage(std::move(s));
    for (Axis& axis : stage.edit().axes) axis.binding = rewrite<Binary>(axis.binding, bare);
    return stage;
  });
  return func;
}

}  // namespace tw::gpu
