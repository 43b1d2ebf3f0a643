#include "arith/facts.h"
#include "ir/build.h"
#include "ir/rewrite.h"
#include "lower/gpu/passes.h"

namespace tw::gpu {
namespace {

Stmt with_bare_divisors(Stmt s, Facts& facts) {
  const auto* block = s.as<Block>();
  if (block == nullptr || block->role == BlockRole::tile) {
    const Facts::Scope scope(facts, s);
    return map_children(std::move(s),
                        [&](Stmt child) { return with_bare_divisors(std::move(child), facts); });
  }
  Block stage = *block;
  for (Axis& axis : stage.axes) {
    axis.binding = rewrite<Binary>(axis.binding, [&](const Ref<Binary>& node) -> Expr {
      const bool is_idle =
          node->op == BinaryOp::max && is_const(node->b, 1) && facts.proves(lt(0, node->a));
      return is_idle ? node->a : Expr(node);
    });
  }
  return stage;
}

}  // namespace

Func unclamp_divisors(Func func) {
  Facts facts(func);
  if (!func.sizes.empty()) func.body = with_bare_divisors(std::move(func.body), facts);
  return func;
}

}  // namespace tw::gpu
