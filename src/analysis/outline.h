// The loops and blocks of a function, with their parents.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <vector>

#include "ir/func.h"

namespace tw {

/// A loop or a block. Sites lie in one array in program order, so their addresses compare as such.
struct Site {
  const Stmt* stmt;
  const For* loop;     ///< Null for a block.
  const Block* block;  ///< Null for a loop.
  const Site* parent;  ///< Null at the top.
  size_t descendants = 0;

  uint64_t id() const { return loop != nullptr ? loop->var->id : static_cast<uint64_t>(block->id); }
  const std::string& name() const { return loop != nullptr ? loop->var->name : block->name; }
  /// Whether it is a block with a store, as opposed to a loop or a tile.
  bool is_stage() const { return block != nullptr && block->role != BlockRole::tile; }
  /// Whether `other` is this site or is inside it.
  bool holds(const Site* other) const {
    return other != nullptr && other >= this && other <= this + descendants;
  }
};

using Sites = std::vector<const Site*>;

// Of sites that are loops.
inline bool is_vectorized(const Site* site) { return site->loop->kind == LoopKind::vectorized; }
inline bool is_tensorized(const Site* site) { return site->loop->intrinsic != nullptr; }
inline bool is_bound_loop(const Site* site) { return is_bound(site->loop->kind); }

/// It owns no node, so it never stands in the way of an in-place edit; and any edit ends its use.
/// Wherever a site is asked for, null means the function as a whole.
class Outline {
 public:
  explicit Outline(const Func& func);
  Outline(const Outline&) = delete;
  Outline& operator=(const Outline&) = delete;

  const Func& func() const { return func_; }
  /// Null if there is no such loop or block.
  const Site* find(uint64_t id) const;
  const Site* find(BlockId id) const { return find(static_cast<uint64_t>(id)); }
  /// `root` and all inside it, in program order.
  std::span<const Site> sites(const Site* root = nullptr) const;
  Sites stages(const Site* root = nullptr) const;
  Sites children(const Site* parent) const;

  /// The stages that write or read a buffer, in program order.
  const Sites& writers(const Buffer& buffer) const { return accesses(buffer).writers; }
  const Sites& readers(const Buffer& buffer) const { return accesses(buffer).readers; }
  /// The writers that give a buffer its final values: all but those that only initialise it.
  Sites definers(const Buffer& buffer) const;
  /// The definers of all that a stage reads.
  Sites producers(const Site* stage) const;

  /// The loop for one iteration of which a buffer lives: the innermost that holds all its accesses.
  /// Null for a parameter, or if there is none.
  const Site* home(const Buffer& buffer) const;

 private:
  struct Accesses {
    Sites writers;
    Sites readers;
  };

  void add(const Stmt& stmt, const Site* parent);
  const Accesses& accesses(const Buffer& buffer) const;

  const Func& func_;
  std::vector<Site> sites_;
  mutable std::optional<std::map<Buffer, Accesses>> accesses_;  // Found when first asked for.
};

/// The loops around `site` that are inside `outer`, outermost first.
Sites loops_between(const Site* outer, const Site* site);
inline Sites loops_around(const Site* site) { return loops_between(nullptr, site); }
/// The innermost loop that holds all of `sites`, or null.
const Site* common_loop(const Sites& sites);
/// The child of `parent` that holds `site`.
const Site* child_holding(const Site* parent, const Site* site);

}  // namespace tw
