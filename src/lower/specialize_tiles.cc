#include <algorithm>

#include "analysis/find.h"
#include "analysis/iteration.h"
#include "arith/simplify.h"
#include "ir/build.h"
#include "ir/equal.h"
#include "ir/rewrite.h"
#include "lower/passes.h"
#include "lower/tile_hull.h"
#include "lower/walks.h"
#include "support/integers.h"
#include "support/lists.h"

namespace tw {
namespace {

// Each level at most triples the code under it.
constexpr int kDeepestVersioning = 3;
// A choice that is the same throughout the loops inside is left to the processor's prediction,
// unless there are this many, as for the taps of a window.
constexpr size_t kManyChoices = 6;
// The tiles that are at no edge do nearly all the work, and a further level adds only two versions.
constexpr int kDeepestInterior = 5;

/// A condition `origin + inner >= 0`, where `origin` is the same for a whole tile and `inner`,
/// which has the constant and the tile's own loops, stays in `span`.
struct TileCondition {
  Expr condition;
  Linear origin;
  Linear inner;
  Interval span;
};

/// The conditions in the body of `loop` for which that loop is the last to move the tile.
std::vector<TileCondition> tile_conditions(const For& loop, Facts& facts) {
  std::vector<TileCondition> found;
  std::vector<Iterator> tile;
  std::vector<Iterator> others;
  std::vector<TileCondition> of_rows;
  const auto consider = [&](const Expr& whole, bool is_choice) {
    for (const Expr& condition : conjuncts(whole)) {
      auto origin = slack_of(condition);
      if (!origin || !uses(condition, loop.var) || uses_any(condition, others) ||
          has_node<Load>(condition))
        continue;
      Linear inner = extract_moving(*origin, tile);
      inner.constant = std::exchange(origin->constant, 0);
      const bool separable = all_of(
          inner.terms, [](const Linear::Term& t) { return t.atom.kind() == NodeKind::Variable; });
      if (!separable || (inner.is_constant() && (!is_choice || others.empty()))) continue;
      (inner.is_constant() ? of_rows : found)
          .push_back({condition, *origin, inner, facts.bounds(inner)});
    }
  };
  const auto search = [&](const auto& self, const Stmt& s) -> void {
    const Facts::Scope scope(facts, s);
    const auto* inner = s.as<For>();
    auto& loops = inner != nullptr && is_tile_loop(*inner) ? tile : others;
    if (inner != nullptr) {
      loops.push_back({inner->var, inner->extent});
    } else if (const auto* branch = s.as<If>()) {
      consider(branch->condition, false);
    } else if (const auto* let = s.as<Let>()) {
      others.push_back({let->var, 0});
    } else if (s.as<Store>() != nullptr) {
      visit<Select>(s, [&](const Select& choice) { consider(choice.condition, true); });
    }
    each_child(s, [&](const Stmt& child) { self(self, child); });
    if (inner != nullptr || s.as<Let>() != nullptr) loops.pop_back();
  };
  search(search, loop.body);
  if (of_rows.size() >= kManyChoices) append(found, of_rows);
  return found;
}

/// `body` with each of the conditions replaced by `f` of it.
Stmt with_conditions(Stmt body, const std::vector<TileCondition>& conditions,
                     FunctionRef<Expr(const TileCondition&)> f) {
  return rewrite_exprs(std::move(body), [&](Expr e) {
    if (e.dtype() != DType::boolean) return e;
    for (const TileCondition& known : conditions) {
      if (equal(e, known.condition)) return f(known);
    }
    return e;
  });
}

bool has_any(const Stmt& body, const std::vector<TileCondition>& conditions) {
  bool found = false;
  visit_exprs(body, [&](const Expr& e) {
    found = found ||
            (e.dtype() == DType::boolean &&
             any_of(conditions, [&](const TileCondition& c) { return equal(e, c.condition); }));
  });
  return found;
}

/// Whether it is a tile alone, with no loop that repeats one.
bool is_innermost(const Stmt& body) {
  return !any_node<For>(body, [](const For& loop) { return !is_tile_loop(loop); });
}

/// The last few terms of a reduction need no copies of their tile: a plain loop takes them.
Stmt roll_terms(Stmt s, const std::vector<TileCondition>& conditions) {
  const auto* loop = s.as<For>();
  if (loop != nullptr && (loop->intrinsic != nullptr || loop->kind != LoopKind::unrolled)) return s;
  const bool repeats = loop != nullptr && any_of(conditions, [&](const TileCondition& c) {
                         return uses(c.condition, loop->var);
                       });
  if (!repeats) {
    return map_children(std::move(s),
                        [&](Stmt child) { return roll_terms(std::move(child), conditions); });
  }
  if (any_node<Store>(s, [&](const Store& store) { return uses(store.indices[0], loop->var); }))
    return s;
  Ref<For> rolled(std::move(s));
  rolled.edit().kind = LoopKind::serial;
  return rolled;
}

class Specializer {
 public:
  explicit Specializer(const Func& func) : facts_(func), sizes_(func.sizes) {}

  Stmt run(Stmt s, int depth) {
    const auto* loop = s.as<For>();
    const Facts::Scope scope(facts_, s);
    if (const If* branch = as_guard(s)) facts_.assume(branch->condition);
    // Under a vectorized loop, the lanes could disagree on which version to run.
    if (loop != nullptr && loop->kind == LoopKind::vectorized) return s;
    if (loop == nullptr || is_tile_loop(*loop)) {
      return map_children(std::move(s), [&](Stmt child) { return run(std::move(child), depth); });
    }
    Ref<For> node(std::move(s));
    const std::vector<TileCondition> conditions = tile_conditions(*node, facts_);
    // Outside the innermost loops a test costs nothing, and the ends of an open loop's pieces would
    // make every index long.
    const bool splits = !conditions.empty() && node->kind == LoopKind::serial &&
                        (is_innermost(node->body) ||
                         !any_of(conditions, [&](const auto& c) { return is_open(c); }));
    node.edit().body = versions(std::move(node.edit().body), conditions, depth);
    // A row of two or three tiles may have no whole one. Copies of them still have exact edges.
    if (splits && as_int(node->extent).value_or(kMaxExtent) <= 3 &&
        node->body.as<If>() == nullptr && is_innermost(node->body) && !has_reduction(node->body)) {
      node.edit().kind = LoopKind::unrolled;
    }
    return splits ? split_at_versions(std::move(node)) : Stmt(std::move(node));
  }

 private:
  bool is_open(const TileCondition& c) const { return uses_any(c.condition, sizes_); }

  /// Conditions on one origin, from below or above, are settled together.
  Stmt versions(Stmt body, std::vector<TileCondition> conditions, int depth) {
    if (!sizes_.empty()) {
      // An open edge is versioned again only where its terms or its lanes run out.
      const bool is_last = is_innermost(body);
      std::erase_if(conditions, [&](const TileCondition& c) {
        return !has_any(body, {c}) || (in_open_edge_ && is_open(c) && !is_last);
      });
      if (is_last && any_of(conditions, [&](const TileCondition& c) { return is_open(c); })) {
        depth = std::min(depth, kDeepestVersioning - 1);
      }
    }
    if (conditions.empty() || depth >= (at_edge_ ? kDeepestVersioning : kDeepestInterior))
      return run(std::move(body), depth);
    const Linear origin = conditions[0].origin;
    const auto is_alike = [&](const TileCondition& c) {
      return c.origin == origin || c.origin == origin * -1;
    };
    const std::vector<TileCondition> group = filtered(conditions, is_alike);
    std::erase_if(conditions, is_alike);

    // The values of `origin` at which all of the group hold in a whole tile, and in some of one.
    Interval whole;
    Interval partly;
    for (const TileCondition& c : group) {
      if (c.origin == origin) {
        whole.lo = std::max(whole.lo, -c.span.lo);
        partly.lo = partly.lo == Interval::kLowest ? -c.span.hi : std::min(partly.lo, -c.span.hi);
      } else {
        whole.hi = std::min(whole.hi, c.span.lo);
        partly.hi = partly.hi == Interval::kHighest ? c.span.hi : std::max(partly.hi, c.span.hi);
      }
    }
    const Expr is_whole = simplify(within(origin, whole), facts_);
    if (is_const(is_whole, 0) || whole.lo > whole.hi)
      return versions(std::move(body), conditions, depth);

    const auto rest = [&](Stmt version) {
      const bool was_at_edge = std::exchange(at_edge_, true);
      Stmt done = versions(std::move(version), conditions, depth + 1);
      at_edge_ = was_at_edge;
      return done;
    };
    const auto steady_of = [&](const Stmt& part) {
      const auto holds = [](const TileCondition&) { return bool_imm(true); };
      return versions(with_conditions(part, group, holds), conditions, depth + 1);
    };
    const auto edge = only_edge(origin, whole, partly);
    const auto none_holds = [&](Stmt part) {
      return with_conditions(std::move(part), group,
                             [](const TileCondition&) { return bool_imm(false); });
    };
    if (!edge && is_open(group[0])) {
      const auto both = [&](Stmt part) -> Stmt {
        Stmt steady = steady_of(part);
        const Expr is_touched = within(origin, partly);
        // Many tiles of a map may lie beyond the edge, as half of those of a triangle do.
        const bool may_be_beyond = is_innermost(part) && !has_reduction(part) &&
                                   !whole.is_bounded() && !facts_.proves(is_touched);
        Stmt beyond = may_be_beyond ? none_holds(part) : Stmt();
        if (is_innermost(part)) part = roll_terms(std::move(part), group);
        const bool was_in_edge = std::exchange(in_open_edge_, true);
        Stmt partial = rest(std::move(part));
        in_open_edge_ = was_in_edge;
        if (may_be_beyond) partial = If{is_touched, std::move(partial), std::move(beyond)};
        return If{is_whole, std::move(steady), std::move(partial)};
      };
      return narrowly(std::move(body), group, both,
                      [&](Stmt part) { return versions(std::move(part), conditions, depth); });
    }
    Stmt steady = steady_of(body);
    if (!edge) return If{is_whole, std::move(steady), rest(std::move(body))};
    Stmt exact = rest(with_conditions(body, group, [&](const TileCondition& c) {
      return nonnegative(c.inner + (c.origin == origin ? *edge : -*edge));
    }));
    const Expr at_edge = within(
        origin, whole.hi == Interval::kHighest ? Interval{.lo = *edge} : Interval{.hi = *edge});
    Stmt beyond = none_holds(std::move(body));
    return If{is_whole, std::move(steady), If{at_edge, std::move(exact), std::move(beyond)}};
  }

  /// Gives `inside` the least run of statements that has all of the conditions, and `outside` what
  /// comes before and after it.
  static Stmt narrowly(Stmt body, const std::vector<TileCondition>& conditions, StmtRewriter inside,
                       StmtRewriter outside) {
    if (body.as<Allocate>() != nullptr || body.as<Let>() != nullptr) {
      return map_children(std::move(body), [&](Stmt child) {
        return narrowly(std::move(child), conditions, inside, outside);
      });
    }
    const std::vector<Stmt> stmts = statements(body);
    auto first = stmts.begin();
    auto end = stmts.end();
    while (first + 1 < end && !has_any(*first, conditions)) ++first;
    while (first + 1 < end && !has_any(*(end - 1), conditions)) --end;
    const auto around = [&](auto from, auto to) {
      return from == to ? Stmt() : outside(seq({from, to}));
    };
    return seq({around(stmts.begin(), first), inside(seq({first, end})), around(end, stmts.end())});
  }

  static Expr within(const Linear& value, Interval range) {
    std::vector<Expr> sides;
    if (range.lo != Interval::kLowest) sides.push_back(nonnegative(value + -range.lo));
    if (range.hi != Interval::kHighest) sides.push_back(nonnegative(value * -1 + range.hi));
    return conjunction(sides);
  }

  /// Tiles start at multiples of their size, so often only one start gives a partial tile.
  static std::optional<int64_t> only_edge(const Linear& origin, Interval whole, Interval partly) {
    if (whole.is_bounded()) return std::nullopt;
    const Interval partial = whole.hi == Interval::kHighest ? Interval{partly.lo, whole.lo - 1}
                                                            : Interval{whole.hi + 1, partly.hi};
    const int64_t step = origin.common_factor();
    const int64_t first = round_up(partial.lo, step);
    return first <= partial.hi && first + step > partial.hi ? std::optional(first) : std::nullopt;
  }

  /// for i < n: if lo <= i < hi: a else: b    =>    b for [0, lo), a for [lo, hi), b for [hi, n)
  static Stmt split_at_versions(Ref<For> node) {
    const auto* branch = node->body.as<If>();
    if (branch == nullptr || !branch->else_body.defined()) return node;
    Expr first = 0;
    Expr end = node->extent;
    for (const Expr& side : conjuncts(branch->condition)) {
      const auto bound = bound_on(side, node->var);
      if (!bound || (bound->step > 0 && !bound->rest.is_constant())) return node;
      const auto& [step, rest] = *bound;
      if (step > 0) first = min(max(first, ceil_div(-rest.constant, step)), max(node->extent, 0));
      if (step < 0) end = min(end, floor_div(rest.to_expr(), -step) + 1);
    }
    end = max(end, first);
    const auto piece = [&](const Expr& from, const Expr& to, const Stmt& body) -> Stmt {
      For loop = *node;
      loop.var = new_var(node->var->name);
      loop.extent = to - from;
      loop.body = substitute(body, {{node->var, from + loop.var}});
      return loop;
    };
    return seq({piece(0, first, branch->else_body), piece(first, end, branch->then_body),
                piece(end, node->extent, branch->else_body)});
  }

  Facts facts_;
  std::vector<Size> sizes_;
  bool at_edge_ = false;
  bool in_open_edge_ = false;
};

}  // namespace

Func specialize_tiles(Func func) {
  func.body = Specializer(func).run(std::move(func.body), 0);
  return func;
}

}  // namespace tw
