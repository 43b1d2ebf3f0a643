// Running passes, in an order that their contracts allow, and watching them if asked to.
#pragma once

#include <string>

#include "ir/func.h"
#include "lower/contracts.h"
#include "support/function_ref.h"

namespace tw {

class Pipeline {
 public:
  explicit Pipeline(Func& func, contract::Form form = 0) : func_(func), form_(form) {}

  /// Throws an `InternalError`, whatever the function, if the pass may not run here.
  void run(const char* name, const contract::Contract& terms, FunctionRef<Func(Func)> pass);
  contract::Form form() const { return form_; }

 private:
  Func& func_;
  contract::Form form_;
  std::string shown_;
};

/// Runs a pass in the `pipeline` that is in scope. The function comes before any other arguments.
#define TW_RUN(pass, ...)             \
  pipeline.run(#pass, contract::pass, \
               [&](Func f) { return pass(std::move(f) __VA_OPT__(, ) __VA_ARGS__); })

Func simplify_body(Func func);

}  // namespace tw
