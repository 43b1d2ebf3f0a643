// Statements made ready to run: blocks become tests and bindings, with their initialisers explicit.
#pragma once

#include <cstdint>
#include <vector>

#include "interp/code.h"

namespace tw::interp {

struct Action {
  enum class Kind : uint8_t {
    sequence,  ///< Runs `body`.
    loop,      ///< Runs `body` with the variable `slot` in [operands[1], operands[0]).
    sort,   ///< Runs `body` with `slot` as 0, and stores the first operands[0] of its terms' order.
    guard,  ///< Runs `body` if all the operands hold.
    let,    ///< Runs `body` with the variable `slot` as operands[0].
    axis,   ///< The same, but only if that is in [0, extent).
    store,  ///< To the buffer `slot`; the operands are the indices, then the value.
    allocate,  ///< Runs `body` with fresh memory for the buffer `slot`.
  };

  Kind kind = Kind::sequence;
  size_t slot = 0;
  std::vector<Code> operands;
  std::vector<Action> body;
  int64_t extent = 0;
  LoopKind loop_kind = LoopKind::serial;
  Reducer reducer = Reducer::none;
  std::string name;  ///< Of a loop.
};

Action action_of(const Stmt& body, Slots& slots);

}  // namespace tw::interp
