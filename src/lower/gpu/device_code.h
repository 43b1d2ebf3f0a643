// What several passes need to know about the code of a GPU.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "analysis/iteration.h"
#include "ir/func.h"

namespace tw::gpu {

/// Which memory each flat buffer of a function is in.
class Spaces {
 public:
  explicit Spaces(const Func& func);

  /// `global`, `shared` or `local`. A buffer that was made since is a thread's own.
  Scope of(const Buffer& buffer) const;
  bool in_registers(const Buffer& buffer) const { return of(buffer) == Scope::local; }

 private:
  std::map<Buffer, Scope> in_memory_;
};

/// A store under any number of conditions.
struct GuardedStore {
  std::vector<Expr> conditions;  ///< The outermost first.
  Store store;
};

std::optional<GuardedStore> as_guarded_store(const Stmt& s);

/// Loops that hold nothing but one such store.
struct StoreNest {
  std::vector<const For*> loops;
  GuardedStore body;
};
/// Only the outermost may be tensorized.
std::optional<StoreNest> as_nest(const Stmt& s);

/// `body` in loops with the variables, extents and kinds of `loops`.
Stmt in_loops_like(const std::vector<const For*>& loops, Stmt body);
/// The same, with variables of their own.
Stmt in_copies(const std::vector<const For*>& loops, Stmt body);

bool has_warpgroup_products(const Stmt& s);

/// How much the slack of a comparison grows with each step of `var`, if by a constant.
std::optional<int64_t> slope_of(const Expr& condition, const Var& var);

/// Conditions that together say that `condition` holds for all values of an iterator, whose extent
/// is a positive constant.
std::vector<Expr> for_all(const Expr& condition, const Iterator& iterator);

/// A condition without the variables of `loops` under which `condition` holds in all their
/// iterations. Empty unless it is made of comparisons that are linear in them.
Expr everywhere_in(const std::vector<const For*>& loops, const Expr& condition, const Facts& facts);

/// The largest power of two, up to `most`, that surely divides an index.
int64_t alignment_of(const Expr& index, int64_t most);

/// What `widen_accesses` does, to one statement.
Stmt with_wide_accesses(Stmt s, const Spaces& spaces, Facts& facts);

/// The copy of one element that a store makes, if that is all it does. The store's value may also
/// be zero under a condition.
std::optional<Copy> as_copy(const Store& store);

}  // namespace tw::gpu
