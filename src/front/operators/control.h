// Branches and loops that a call decides.
#pragma once

#include "front/operators/builder.h"

namespace tw::ops {

/// The results of `if_true` where `condition` is positive, else those of `if_false`. Each is asked
/// once. If one throws an `Error`, the calls that take it fail so. An undefined result
/// stands for a tensor of no rows, like that of the other.
Buffers branch_on(Builder& b, const Expr& condition, FunctionRef<Buffers()> if_true,
                  FunctionRef<Buffers()> if_false);

struct LoopStart {
  Expr most_trips;   ///< Optional.
  Expr goes_on = 1;  ///< 0 or 1.
  Buffers carried;
};

/// What one trip gives.
struct Trip {
  Expr goes_on = 1;
  Buffers carried;  ///< For the next. They keep their types and ranks, and may change their shapes.
  Buffers rows;     ///< Each is joined to those of the earlier trips, along its first axis.
  /// For some of the rows, the shape of what they will be joined to. It counts after no trips.
  std::map<size_t, Dims> shapes_before;
};

struct LoopEnd {
  Expr trips;
  Buffers carried;
  Buffers rows;
};

/// `body` is asked once, with the number of the trip and what that is handed.
LoopEnd repeat(Builder& b, const LoopStart& start,
               FunctionRef<Trip(const Expr&, const Buffers&)> body);

}  // namespace tw::ops
