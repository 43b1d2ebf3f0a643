// Keeps a kernel's helpers and named values from taking much time or memory as they are expanded.
#pragma once

#include <cstddef>

#include "front/lang/syntax.h"

namespace tw::lang {

/// Each method throws an `Error` once a limit is passed.
class Budget {
 public:
  /// One level of recursion, as long as it lives.
  class Step {
   public:
    explicit Step(size_t& depth) : depth_(++depth) {}
    Step(const Step&) = delete;
    Step& operator=(const Step&) = delete;
    ~Step() { --depth_; }

   private:
    size_t& depth_;
  };

  explicit Budget(const SourceText& text) : text_(text) {}

  /// What follows is for the definition or the declaration of this tensor.
  void begin(const Name& tensor);
  /// Pays for one term.
  Step step(Offset at);
  Term copy(const Term& term);
  /// Sets the depth of a finished term.
  void measure(Term& term) const;

 private:
  void spend(size_t terms);
  [[noreturn]] void too_deep(Offset at) const;

  const SourceText& text_;
  Name tensor_;
  size_t own_ = 0;
  size_t total_ = 0;
  size_t depth_ = 0;
};

}  // namespace tw::lang
