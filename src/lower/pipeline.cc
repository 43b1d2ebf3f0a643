#include "lower/pipeline.h"

#include <cstdio>
#include <cstdlib>

#include "arith/simplify.h"
#include "ir/print.h"
#include "ir/verify.h"
#include "support/error.h"

namespace tw {

void Pipeline::run(const char* name, const contract::Contract& terms,
                   FunctionRef<Func(Func)> pass) {
  if ((terms.needs & ~form_) != 0) internal_error("the pass {} runs too early", name);
  if ((terms.precedes & form_) != 0) internal_error("the pass {} runs too late", name);
  func_ = pass(std::move(func_));
  form_ = (form_ | terms.gives) & ~terms.spoils;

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
