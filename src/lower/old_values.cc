// An `inout` tensor's old value is in the memory of its new one. The rules of legality have seen to
// it that each element is read before it is overwritten.
#include "analysis/conditions.h"
#include "ir/build.h"
#include "ir/rewrite.h"
#include "lower/buffers.h"
#include "lower/passes.h"

namespace tw {

Func drop_idle_blocks(Func func) {
  if (func.old_values.empty()) return func;
  func.body = rewrite_stmts(std::move(func.body), [&](Stmt s) -> Stmt {
    if (const auto* loop = s.as<For>()) return loop->body.defined() ? s : Stmt();
    const auto* block = s.as<Block>();
    if (block == nullptr) return seq({std::move(s)});
    const bool is_empty =
        block->role == BlockRole::tile ? !block->body.defined() : is_idle(func, *block);
    return is_empty ? Stmt() : s;
  });
  return func;
}

Func merge_old_values(Func func) {
  if (func.old_values.empty()) return func;
  func.body = rewrite_accesses(std::move(func.body), [&](Buffer& buffer, std::vector<Expr>*) {
    if (const Param* param = find_param(func, buffer)) buffer = param->buffer;
  });
  func.old_values.clear();
  return func;
}

}  // namespace tw
