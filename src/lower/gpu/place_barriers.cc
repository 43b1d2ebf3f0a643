// Conditions are still around single stores, or are the same for a whole block, and so are the
// extents of loops. Hence all threads reach any place between two statements. The products that
// warpgroups take in turn are the exception, and write only registers.
#include <set>

#include "analysis/scans.h"
#include "ir/build.h"
#include "ir/equal.h"
#include "ir/rewrite.h"
#include "lower/buffers.h"
#include "lower/gpu/device_code.h"
#include "lower/gpu/passes.h"
#include "support/lists.h"

namespace tw::gpu {
namespace {

/// An access to a buffer that threads have in common.
struct Touch {
  Buffer buffer;
  bool writes;
  int statement;

  bool operator==(const Touch&) const = default;
};

using Touches = std::vector<Touch>;

/// What a statement means to those around it.
struct Effects {
  Touches first;       ///< What it may do before it reaches any barrier.
  Touches last;        ///< What it may do after its last.
  bool passes = true;  ///< Whether it may reach none.
};

void merge(Touches& into, const Touches& more) {
  for (const Touch& touch : more) add_once(into, touch);
}

class BarrierPlacer {
 public:
  explicit BarrierPlacer(const Func& func) : spaces_(func) {
    each_access(func.body, [&](const Buffer& buffer, bool is_store) {
      if (is_store && !spaces_.in_registers(buffer)) watched_.insert(buffer);
    });
    // A pipeline has brought its own.
    visit<Allocate>(func.body, [&](const Allocate& memory) {
      if (memory.staging.pipeline_depth > 1) watched_.erase(memory.buffer);
    });
  }

  Stmt run(Stmt body) {
    place(body);
    // One that is there for shared memory may stand in for one that a parameter needs.
    return rewrite<Barrier>(std::move(body), [&](const Ref<Barrier>& barrier) -> Stmt {
      return Barrier{barrier->orders_global || shares_global_memory(), barrier->pending_products};
    });
  }

 private:
  /// A statement does not race with itself: the schedule gives each of its elements to one thread.
  static bool race(const Touch& a, const Touch& b) {
    return a.buffer == b.buffer && (a.writes || b.writes) && a.statement != b.statement;
  }

  static bool race(const Touches& earlier, const Touches& later) {
    return any_of(earlier, [&](const Touch& a) {
      return any_of(later, [&](const Touch& b) { return race(a, b); });
    });
  }

  bool shares_global_memory() const {
    const Touches global =
        filtered(all_, [&](const Touch& t) { return spaces_.of(t.buffer) == Scope::global; });
    return race(global, global);
  }

  Effects place(Stmt& s) {
    if (s.as<Barrier>() != nullptr) return {.passes = false};
    if (s.as<Seq>() != nullptr) return sequence(s, false);
    if (s.as<For>() != nullptr) {
      Ref<For> loop(std::move(s));
      last_place_.clear();
      Effects effects = sequence(loop.edit().body, true);
      last_place_.clear();
      effects.passes |= as_int(loop->extent).value_or(0) <= 0;
      s = std::move(loop);
      return effects;
    }
    if (s.as<Allocate>() == nullptr && s.as<If>() == nullptr) return leaf(s);
    Effects effects = {.passes = s.as<If>() != nullptr};
    const std::vector<Expr> outer = conditions_;
    if (const auto* branch = s.as<If>()) conditions_.push_back(branch->condition);
    const bool has_two_arms = s.as<If>() != nullptr && s.as<If>()->else_body.defined();
    s = map_children(std::move(s), [&](Stmt child) {
      if (has_two_arms) last_place_.clear();
      const Effects inner = place(child);
      if (has_two_arms) last_place_.clear();
      merge(effects.first, inner.first);
      merge(effects.last, inner.last);
      effects.passes |= inner.passes;
      return child;
    });
    conditions_ = outer;
    return effects;
  }

  /// The conditions of a store, and the one index at which it touches the device's memory. Empty
  /// if it touches any other element that threads have in common.
  std::vector<Expr> place_of(const Stmt& s) const {
    std::vector<Expr> indices;
    bool is_global = s.as<Store>() != nullptr;
    const auto note = [&](const auto& access) {
      if (!watched_.contains(access.buffer)) return;
      is_global = is_global && spaces_.of(access.buffer) == Scope::global;
      indices.push_back(access.indices[0]);
    };
    visit<Load>(s, note);
    visit<Store>(s, note);
    if (!is_global || indices.empty() ||
        !all_of(indices, [&](const Expr& index) { return equal(index, indices[0]); })) {
      return {};
    }
    std::vector<Expr> place = conditions_;
    place.push_back(indices[0]);
    return place;
  }

  Effects leaf(const Stmt& s) {
    // Stores in a row at one place, as those of a compensated sum, are one thread's statement.
    const std::vector<Expr> before = std::exchange(last_place_, place_of(s));
    if (before.empty() || !equal(before, last_place_)) ++statements_;
    Touches touches;
    each_access(s, [&](const Buffer& buffer, bool is_store) {
      if (watched_.contains(buffer)) add_once(touches, {buffer, is_store, statements_});
    });
    append(all_, touches);
    return {touches, touches};
  }

  Effects sequence(Stmt& s, bool repeats) {
    std::vector<Stmt> stmts = statements(std::exchange(s, {}));
    std::vector<Effects> parts;
    parts.reserve(stmts.size());
    for (Stmt& each : stmts) parts.push_back(place(each));
    Effects whole = sweep(stmts, parts, {});
    // What one iteration leaves open is there when the next begins.
    if (repeats) whole = sweep(stmts, parts, whole.last);
    s = seq(std::move(stmts));
    return whole;
  }

  /// Puts a barrier before each statement that races with what has happened since the last one.
  static Effects sweep(std::vector<Stmt>& stmts, std::vector<Effects>& parts, Touches open) {
    Effects whole = {.last = std::move(open)};
    for (size_t i = 0; i < stmts.size(); ++i) {
      Effects& part = parts[i];
      if (race(whole.last, part.first)) {
        stmts[i] = seq({Barrier(), std::move(stmts[i])});
        part = {{}, std::move(part.last), false};
      }
      if (whole.passes) merge(whole.first, part.first);
      if (!part.passes) whole.last.clear();
      merge(whole.last, part.last);
      whole.passes &= part.passes;
    }
    return whole;
  }

  Spaces spaces_;
  std::set<Buffer> watched_;
  Touches all_;
  int statements_ = 0;
  std::vector<Expr> conditions_;
  std::vector<Expr> last_place_;
};

}  // namespace

Func separate_steps(Func func) {
  std::set<uint64_t> shared;
  {
    const Outline outline(func);
    const auto has_threads = [](const Site& s) {
      return s.loop != nullptr && is_bound_to_threads(s.loop->kind);
    };
    for (const Site* steps : step_loops(outline)) {
      if (any_of(outline.sites(steps), has_threads)) shared.insert(steps->id());
    }
  }
  func.body = rewrite<For>(std::move(func.body), [&](Ref<For> loop) {
    if (!shared.contains(loop->var->id)) return loop;
    Stmt& body = loop.edit().body;
    body = seq({std::move(body), Barrier{true}});
    return loop;
  });
  return func;
}

Func place_barriers(Func func) {
  func.body = BarrierPlacer(func).run(std::move(func.body));
  return func;
}

}  // namespace tw::gpu
