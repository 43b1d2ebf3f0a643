// Running passes, and watching them if asked to.
#pragma once

#include <string>
#include <type_traits>

#include "ir/func.h"
#include "target/target.h"

namespace tw {

class Pipeline {
 public:
  Pipeline(Func& func, const Target& target) : func_(func), target_(target) {}

  /// A pass takes the function, and perhaps the target, and returns the function.
  template <class Pass>
  void run(const char* name, const Pass& pass) {
    if constexpr (std::is_invocable_v<Pass, Func>) {
      func_ = pass(std::move(func_));
    } else {
      func_ = pass(std::move(func_), target_);
    }
    watch(name);
  }

 private:
  void watch(const char* name);

  Func& func_;
  const Target& target_;
  std::string shown_;
};

/// Runs a pass under its own name, in the `pipeline` that is in scope.
#define TW_RUN(pass) pipeline.run(#pass, pass)

Func simplify_body(Func func);

}  // namespace tw
