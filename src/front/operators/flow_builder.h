// Writes the flow of a program, beside the `Builder` that adds its ops.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "program/flow.h"
#include "program/sizes/evaluate.h"
#include "support/function_ref.h"

namespace tw::ops {

class FlowBuilder {
 public:
  FlowBuilder(program::Program& program, program::SizeSpace& space, program::Evaluator& evaluator)
      : program_(program), space_(space), evaluator_(evaluator), open_(1) {}

  /// Names an input that the flow gives.
  std::string new_input();
  /// The same for the input that has the seed.
  std::string new_seed() { return flow_.seed = new_input(); }
  /// Hands a tensor to the flow, and returns the name of that output.
  std::string new_output(const Buffer& tensor, program::Output::Role role, Buffer overwrites = {});

  /// What the open block reads in place of `tensor`.
  Buffer shared(const Buffer& tensor);
  void add(program::FlowStatement statement);
  /// The block of what `fill` adds. `trip` counts the trips if it is the body of a loop.
  program::FlowBlock block(FunctionRef<void()> fill, const Expr& trip = {});
  /// Those of the loops that are open.
  program::Dims trips() const;

  /// The size that `make` has given for `key` in a block that is still open, or else gives now.
  Expr remembered(const std::string& key, FunctionRef<Expr()> make);

  /// Gives the program its flow, if it needs one.
  void finish();

 private:
  struct Open {
    program::FlowBlock block;
    size_t first_op = 0;
    Expr trip;
    std::map<Buffer, Buffer> shares;
    std::map<std::string, Expr> sizes;
  };

  std::string new_name();

  program::Program& program_;
  program::SizeSpace& space_;
  program::Evaluator& evaluator_;
  program::Flow flow_;
  std::vector<Open> open_;  // From the outermost.
  int names_ = 0;
};

}  // namespace tw::ops
