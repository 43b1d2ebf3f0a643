#include "lower/pipeline.h"

#include <cstdio>
#include <cstdlib>

#include "arith/simplify.h"
#include "ir/print.h"
#include "ir/verify.h"

namespace tw {

void Pipeline::watch(const char* name) {
  static const bool dumping = std::getenv("TILEWRIGHT_DUMP") != nullptr;
  if (dumping) {
    std::string text = to_string(func_);
    if (text != shown_) std::fprintf(stderr, "# after %s\n%s\n", name, text.c_str());
    shown_ = std::move(text);
  }
  if (verification_enabled()) verify(func_);
}

Func simplify_body(Func func) {
  Facts facts(func);
  func.body = simplify(std::move(func.body), facts);
  return func;
}

}  // namespace tw
