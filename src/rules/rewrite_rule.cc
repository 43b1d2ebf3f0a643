#include "rules/rewrite_rule.h"

#include "program/rewrites/rewrites.h"

namespace tw {

bool can_rewrite(Script& script, const std::string& name, int64_t size) {
  const program::Rewrite& rewrite = *program::find_rewrite(name);
  return script.instance() != nullptr && rewrite.arithmetic <= script.arithmetic() &&
         rewritten(*script.instance(), rewrite, size) &&
         script.would_accept([&] { script.apply<prim::Rewrite>(name, size); });
}

void rewrite_program(Script& script) {
  for (const program::Rewrite& rewrite : program::rewrites()) {
    const std::string name(rewrite.name);
    if (can_rewrite(script, name) && script.decide_whether(name, true, Affects::packing))
      script.apply<prim::Rewrite>(name);
  }
}

}  // namespace tw
