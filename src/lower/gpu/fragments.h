// What `spread_fragments` knows about the tensors in the scope `warp`.
#pragma once

#include <array>
#include <map>
#include <optional>
#include <vector>

#include "arith/facts.h"
#include "ir/build.h"
#include "ir/intrinsic.h"
#include "lower/gpu/device_code.h"

namespace tw::gpu {

/// The loops along a fragment's two axes. One is missing where it would run once.
using FragmentLoops = std::array<Var, 2>;

inline Expr element_of(const Load& access) { return load(access.buffer, access.indices); }

/// How a tensor is cut into fragments.
struct Tiling {
  const Fragment* fragment;
  /// Its dimension for each axis. There is none along an axis on which all its elements are equal,
  /// as those of a row's maximum are.
  std::array<std::optional<size_t>, 2> dimensions;
  int64_t width = 1;  ///< The fragments side by side that an instruction takes at once.
  /// With tiles along those dimensions, and a last one for a lane's elements. Tiles that lie side
  /// by side are adjacent.
  Buffer registers;
};

/// The loops over a lane's elements of a fragment.
struct Elements {
  explicit Elements(const Fragment& fragment);

  Expr number() const { return group * fragment.run + member; }
  Stmt around(Stmt body) const;
  /// Without the loop over the members.
  Stmt around_groups(Stmt body) const;

  const Fragment& fragment;
  Var lane;
  Var group;
  Var member;
  std::vector<Expr> places;
};

class Tilings {
 public:
  explicit Tilings(const Func& func);

  bool is_fragment(const Buffer& buffer) const;
  bool knows(const Buffer& buffer) const { return known_.contains(buffer); }
  /// Throws an `Error` if it is not known.
  const Tiling& of(const Buffer& buffer) const;
  /// Notes that `loops` run along the axes of a fragment of the tensor.
  void learn(const Load& access, const Fragment& fragment, const FragmentLoops& loops,
             int64_t width = 1);

  /// A lane's `element` of the fragment in which an access is while its `loops` are at 0, or of the
  /// one that is `tiles` further on.
  Load in_registers(const Load& access, const FragmentLoops& loops, const Expr& element,
                    Facts& facts, const std::array<Expr, 2>& tiles = {0, 0}) const;

  [[noreturn]] static void misaligned(const Buffer& buffer);

 private:
  std::vector<Buffer> in_warps_;
  std::map<Buffer, Tiling> known_;
};

/// Makes the tensorized nests of `body` into stores of `Instruction`s, and learns their fragments.
Stmt spread_instructions(const Func& func, Stmt body, Tilings& tilings, Facts& facts);

}  // namespace tw::gpu
