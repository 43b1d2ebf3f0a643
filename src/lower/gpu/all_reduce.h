// Reductions across the threads of a block.
#pragma once

#include <array>

#include "ir/stmt.h"
#include "target/gpu.h"

namespace tw::gpu {

/// The code by which the threads of a block combine arrays that each has in its registers.
class AllReduce {
 public:
  /// `values` is flat, and `block` is the shape of the launch.
  AllReduce(Buffer values, Reducer reducer, const std::array<int64_t, 3>& block, const Gpu& gpu);

  /// Sets the array to the reducer's identity in all threads, also those that will have no term.
  Stmt reset() const;

  /// Leaves in each thread the combination of the arrays of all that differ from it only along
  /// `axis`. The order is fixed. It has no barriers yet.
  Stmt along(ThreadAxis axis) const;

 private:
  Stmt on_all_threads(Stmt body) const;
  Stmt for_each_element(Stmt body) const;
  Stmt combine(Expr term) const;
  /// Threads whose indices differ only below `done` already agree. Now those below `done * radix`
  /// come to.
  Stmt through_shared_memory(size_t dimension, int64_t done, int64_t radix) const;

  Buffer values_;
  Reducer reducer_;
  std::array<int64_t, 3> block_;
  bool has_shuffles_;
  std::array<Var, 3> thread_ = {};
  Var element_;
};

}  // namespace tw::gpu
