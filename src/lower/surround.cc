#include "lower/surround.h"

#include "ir/build.h"
#include "ir/rewrite.h"
#include "lower/buffers.h"

namespace tw {

Stmt surround(Stmt root, Surroundings edits) {
  return rewrite_stmts(std::move(root), [&](Stmt s) {
    const auto* loop = s.as<For>();
    const auto* block = s.as<Block>();
    if (loop == nullptr && block == nullptr) return s;
    const auto found =
        edits.find(loop != nullptr ? loop->var->id : static_cast<uint64_t>(block->id));
    if (found == edits.end()) return s;
    Surrounding& edit = found->second;
    s = seq({seq(std::move(edit.before)),
             edit.replacement.defined() ? edit.replacement : std::move(s),
             seq(std::move(edit.after))});
    return with_lets(edit.lets, allocated(edit.buffers, std::move(s)));
  });
}

}  // namespace tw
