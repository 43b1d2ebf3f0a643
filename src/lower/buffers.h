// What several passes need to know or change about the buffers in a statement.
#pragma once

#include <map>
#include <set>
#include <vector>

#include "ir/func.h"
#include "ir/rewrite.h"
#include "support/function_ref.h"

namespace tw {

/// Calls `f(buffer, is_store)` for each load, store, prefetch and `Address`. The arguments of a
/// launch count as read.
void each_access(const Stmt& root, FunctionRef<void(const Buffer&, bool)> f);

/// Lets `change` move each load, store, prefetch and `Address` to another buffer, or other indices.
/// For a prefetch hint, which has no indices, they are null.
Stmt rewrite_accesses(Stmt root, FunctionRef<void(Buffer&, std::vector<Expr>*)> change);

/// Moves each access of the flat buffer `from` to `to`, at what `place` makes of its index.
Stmt move_accesses(Stmt root, const Buffer& from, const Buffer& to, ExprRewriter place);

/// For some buffers, another to hold their elements, and where those go in it.
using Relocations = std::map<Buffer, std::pair<Buffer, IndexMap>>;
Stmt relocate_accesses(Stmt root, const Relocations& moves);

/// Adds a new variable for `value` to `lets`, and returns it.
Var add_let(Substitution& lets, std::string name, Expr value);
/// The same, unless one of them has that value already.
Var find_or_add_let(Substitution& lets, std::string name, Expr value);
/// `body` inside a `Let` for each, the first outermost.
Stmt with_lets(const Substitution& lets, Stmt body);

/// `body` inside an `Allocate` for each, the first innermost.
Stmt allocated(const std::vector<Buffer>& buffers, Stmt body);
/// The same for allocations that lack only their bodies.
Stmt allocated_by(std::vector<Allocate> allocations, Stmt body);

/// What has to be computed in every call, as opposed to once, from constants.
struct Varying {
  std::set<Buffer> buffers;  ///< They may differ from call to call, or their sizes do.
  std::vector<bool> nests;   ///< For each statement of the top level.
};
/// The function may be scheduled or lowered, so rules can know what lowering will pack.
Varying find_varying(const Func& func);

/// The intermediates that each loop, by the identity of its variable, allocates in its body: those
/// for which it is the innermost to hold all accesses, or for a rolling buffer the next loop out.
/// A tensor of a scan can live only in a parallel loop, whose iterations read none of one
/// another's.
std::map<uint64_t, std::vector<Temp>> temps_by_loop(const Func& func);

}  // namespace tw
