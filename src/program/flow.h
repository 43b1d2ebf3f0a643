// What a model does that no formula can: it learns sizes from data, branches and loops.
//
// All of that stands beside its program. A value goes into the flow as a further output, and comes
// back as a further input, so to a pass the program is still one graph of pure formulas. The flow
// knows these *ports* by their names. Its expressions are of the program's sizes, and the sizes
// that it sets are among `Sizing::found`.
#pragma once

#include <set>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "arith/size_conditions.h"
#include "program/program.h"

namespace tw::program {

/// The input `to` has the elements of `from`.
struct Link {
  std::string from;
  std::string to;
};

/// It all happens at once.
struct Handover {
  std::vector<Link> tensors;
  std::vector<std::pair<Var, Expr>> sizes;
};

struct FlowStatement;

/// It holds no formula. Each is computed where a port first needs it, so one that only a branch
/// needs runs only if that is taken.
struct FlowBlock {
  std::vector<FlowStatement> statements;
  std::vector<Requirement> checks;  ///< Each is made as soon as its sizes are known.
  Handover ending;                  ///< From outputs, which give up their memory.
};

/// The output is one `i64`.
struct SizeRead {
  Var size;
  std::string output;
};

/// Lets a block read an output that was computed around it. The input hides its formula, which thus
/// cannot be fused into the block.
struct Share : Link {};

struct Branch {
  Expr condition;  ///< It holds if it is positive.
  FlowBlock if_true;
  FlowBlock if_false;
};

struct Loop {
  std::string label;
  Handover start;
  Expr condition;  ///< It is tested before each trip.
  FlowBlock body;
  /// Each trip updates the input `to` in place, giving the output `from`. The input's first axis
  /// grows from trip to trip, and it keeps what it held.
  std::vector<Link> stacks;
  Handover finish;  ///< From the inputs of the body.
};

struct FlowStatement {
  std::variant<SizeRead, Share, Branch, Loop> what;
};

struct Flow {
  FlowBlock main;
  std::set<std::string> inputs;  ///< All that are ports.
  std::string seed;              ///< If it is not empty, the input that has the call's `u64` seed.
};

/// Without the statements that no result needs, and their ports.
Program without_unused_flow(Program program);

}  // namespace tw::program
