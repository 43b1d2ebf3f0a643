#include "front/lang/budget.h"

#include "program/limits.h"

namespace tw::lang {
namespace {

/// Calls and names count too, though they leave no operation.
constexpr size_t kMostStepsOfDefinition = 4 * kMaxOperations;
/// No text that is within its limit has more terms.
constexpr size_t kMostStepsOfKernel = kMaxTextBytes / 2;
constexpr size_t kMostLevels = 4 * kMaxDepth;

}  // namespace

void Budget::begin(const Name& tensor) {
  tensor_ = tensor;
  own_ = 0;
}

Budget::Step Budget::step(Offset at) {
  spend(1);
  if (depth_ == kMostLevels) too_deep(at);
  return Step(depth_);
}

Term Budget::copy(const Term& term) {
  spend(size_of_term(term) - 1);
  return term;
}

void Budget::measure(Term& term) const {
  lang::measure(term);
  if (term.depth > kMaxDepth) too_deep(term.at);
}

void Budget::spend(size_t terms) {
  own_ += terms;
  total_ += terms;
  if (own_ > kMostStepsOfDefinition) {
    text_.fail(tensor_.at,
               "'{}' is too large once each 'def' and 'where' is expanded: the limit is {} "
               "operations; make a part of it an intermediate tensor",
               tensor_.text, kMaxOperations);
  }
  if (total_ > kMostStepsOfKernel) {
    text_.fail(tensor_.at,
               "the kernel is too large once each 'def' and 'where' is expanded: the limit is {} "
               "terms",
               kMostStepsOfKernel);
  }
}

void Budget::too_deep(Offset at) const {
  text_.fail(at,
             "this expression is more than {} operations deep once each 'def' and 'where' is "
             "expanded; make a part of it an intermediate tensor",
             kMaxDepth);
}

}  // namespace tw::lang
