#include "ir/build.h"
#include "ir/rewrite.h"
#include "lower/gpu/passes.h"

namespace tw::gpu {

Func guard_empty_reads(Func func) {
  const Facts facts(func);
  func.body = rewrite<Load>(std::move(func.body), [&](const Ref<Load>& read) {
    Expr value = read;
    for (const Expr& index : read->indices) {
      visit_exprs(index, [&](const Expr& e) {
        const auto* check = e.as<CheckedIndex>();
        if (check == nullptr || facts.proves(lt(0, check->extent))) return;
        // The check is still made, and fails.
        value = select(lt(0, check->extent), value, cast(read.dtype(), cast(DType::i32, e)));
      });
    }
    return value;
  });
  return func;
}

}  // namespace tw::gpu
