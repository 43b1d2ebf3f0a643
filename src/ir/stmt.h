// Statements. A schedule sees only `For`, `Block`, `Store` and `Seq`; lowering brings the rest.
#pragma once

#include <string>
#include <vector>

#include "ir/expr.h"

namespace tw {

/// An empty handle is the statement that does nothing.
class Stmt : public Handle {
 public:
  Stmt() = default;
  /// Makes a node: `Stmt loop = For{...};`
  template <class T>
    requires std::is_same_v<typename T::Family, Stmt>
  Stmt(T fields) : Stmt(Ref<T>(std::move(fields))) {}
};

/// A note on a loop or block for whoever schedules it next. It never changes the result.
struct Annotation {
  std::string key;
  std::string value;
  TW_FIELDS(key, value)
};

enum class LoopKind : uint8_t { serial, parallel, vectorized, unrolled };

/// Asks that what an iteration reads of `buffer` be fetched `distance` iterations earlier.
struct PrefetchHint {
  Buffer buffer;
  int64_t distance;
  TW_FIELDS(buffer, distance)
};

/// Runs `body` once for each value of `var` in [0, extent).
struct For {
  TW_NODE(For, Stmt);
  Var var;      ///< Also the loop's identity in a schedule.
  Expr extent;  ///< Nothing runs if it is not positive.
  LoopKind kind = LoopKind::serial;
  Stmt body;
  std::vector<PrefetchHint> prefetches;
  std::vector<Annotation> annotations;
  /// If set, this loop and those in it do what one such instruction does, and lowering uses it.
  const Intrinsic* intrinsic = nullptr;
  TW_FIELDS(var, extent, kind, body, prefetches, annotations, intrinsic)
};

enum class AxisKind : uint8_t { spatial, reduction };

/// One dimension of a block's domain, and its value in terms of the loops around the block.
struct Axis {
  Var var;
  Expr extent;  ///< An expression of the function's sizes.
  AxisKind kind = AxisKind::spatial;
  Expr binding;
  TW_FIELDS(var, extent, kind, binding)
};

enum class BlockRole : uint8_t {
  /// Defines its tensor. If it reduces, then just before its outermost reduction loop, the elements
  /// that it will update inside that loop are set to the reducer's identity.
  compute,
  init,    ///< Stores the identity for an `update` block.
  update,  ///< Reduces onto what is already there.
  tile,    ///< Has no axes, and holds loops and blocks that are scheduled as one unit.
};

/// The identity of a block in a schedule. Structural equality ignores it.
enum class BlockId : uint64_t {};

/// One stage of a kernel. Unless it is a tile, its body is one `Store` whose indices are its
/// spatial axes, in order, and whose value uses no variables but its axes and the sizes.
///
/// An iteration runs the body only if every axis is in [0, extent) and the guard holds. As the
/// domain is part of the block, no step can lose the test for a tile that hangs over the edge.
struct Block {
  TW_NODE(Block, Stmt);
  BlockId id;
  std::string name;
  BlockRole role = BlockRole::compute;
  std::vector<Axis> axes;   ///< The spatial ones first.
  std::vector<Expr> guard;  ///< Conditions on the loops around the block; all must hold.
  Stmt body;
  std::vector<Annotation> annotations;
  TW_FIELDS(id, name, role, axes, guard, body, annotations)
};

/// Writes an element, or with a vector index one for each lane, in the order of the lanes.
struct Store {
  TW_NODE(Store, Stmt);
  Buffer buffer;
  std::vector<Expr> indices;
  Expr value;
  Reducer reducer = Reducer::none;  ///< If set, `value` is combined with what is there.
  Expr mask;                        ///< Optional, for vectors: a lane that is off is not written.
  bool streaming = false;           ///< Bypass the caches, where the address allows it.
  /// Nothing reads the elements of lanes that are off, so a vectorized loop need not mask it.
  bool speculative = false;
  TW_FIELDS(buffer, indices, value, reducer, mask, streaming, speculative)
};

struct Seq {
  TW_NODE(Seq, Stmt);
  std::vector<Stmt> stmts;
  TW_FIELDS(stmts)
};

struct If {
  TW_NODE(If, Stmt);
  Expr condition;  ///< A scalar.
  Stmt then_body;
  Stmt else_body;
  TW_FIELDS(condition, then_body, else_body)
};

struct Let {
  TW_NODE(Let, Stmt);
  Var var;
  Expr value;
  Stmt body;
  TW_FIELDS(var, value, body)
};

/// Gives `buffer` uninitialised memory while `body` runs.
struct Allocate {
  TW_NODE(Allocate, Stmt);
  Buffer buffer;
  Expr arena;   ///< A `pointer`; without one the memory is on the stack, or in registers.
  Expr offset;  ///< In bytes from `arena`, and a multiple of the cache line.
  Stmt body;
  TW_FIELDS(buffer, arena, offset, body)
};

/// Runs `body` once on each worker. The body is a parallel loop of `iterations`, which the workers
/// share out, under any number of `Let`s.
struct Team {
  TW_NODE(Team, Stmt);
  Expr iterations;
  Stmt body;
  TW_FIELDS(iterations, body)
};

/// Starts to fetch the cache line of an element. It may be outside the buffer.
struct Prefetch {
  TW_NODE(Prefetch, Stmt);
  Buffer buffer;
  std::vector<Expr> indices;
  TW_FIELDS(buffer, indices)
};

std::string_view name_of(LoopKind kind);

/// The store of a block that is not a tile.
inline const Store& store_of(const Block& block) {
  const auto* store = block.body.as<Store>();
  TW_CHECK(store != nullptr);
  return *store;
}

}  // namespace tw
