// Writes the flow of a program, beside the `Builder` that adds its ops.
#pragma once

#include <map>
#include <string>
#include <variant>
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

  /// What `make` has given for `key` in a block that is still open, or else gives now.
  template <class Make>
  auto remembered(const std::string& key, const Make& make) {
    using Made = decltype(make());
    for (const Open& open : open_) {
      if (const auto found = open.made.find(key); found != open.made.end())
        return std::get<Made>(found->second);
    }
    Made made = make();
    open_.back().made.emplace(key, made);
    return made;
  }

  /// Gives the program its flow, if it needs one.
  void finish();

 private:
  struct Open {
    program::FlowBlock block;
    size_t first_op = 0;
    Expr trip;
    std::map<Buffer, Buffer> shares;
    std::map<std::string, std::variant<Expr, Buffer>> made;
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
