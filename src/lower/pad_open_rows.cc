#include <map>
#include <numeric>
#include <optional>

#include "analysis/find.h"
#include "arith/linear.h"
#include "ir/build.h"
#include "ir/rewrite.h"
#include "lower/passes.h"
#include "support/lists.h"

namespace tw {
namespace {

/// Whether the last dimension is stored as it is, whatever becomes of the others.
bool keeps_rows(const IndexMap& layout) {
  const auto moves = [&](const Expr& e) { return uses(e, layout.from.back()); };
  return layout.to.empty() ||
         (layout.to.size() == layout.from.size() && layout.to.back().same_as(layout.from.back()) &&
          std::ranges::count_if(layout.to, moves) == 1);
}

/// The dimension that lies along memory, if its extent is open and whole vectors can have room.
std::optional<size_t> open_row(const Temp& temp, int64_t lanes) {
  const std::vector<Expr>& shape = temp.buffer->shape;
  if (temp.rolls || temp.pad_value.defined() || !temp.alignments.empty()) return std::nullopt;
  if (keeps_rows(temp.layout)) {
    return shape.size() > 1 && !as_int(shape.back()) ? std::optional(shape.size() - 1)
                                                     : std::nullopt;
  }
  // The last panel is as wide as the others.
  const Binary* place = as_binary(temp.layout.to.back(), BinaryOp::floor_mod);
  const int64_t width = place != nullptr ? as_int(place->b).value_or(0) : 0;
  for (size_t d = 0; width > 0 && width <= kMostLanes && d < shape.size(); ++d) {
    const Var& index = temp.layout.from[d];
    const bool is_panelled = all_of(temp.layout.to, [&](const Expr& e) {
      const Binary* panel = as_binary(e, BinaryOp::floor_div);
      return &e == &temp.layout.to.back() || !uses(e, index) ||
             (panel != nullptr && index.same_as(panel->a) && is_const(panel->b, width));
    });
    if (index.same_as(place->a) && is_panelled && width % lanes == 0 && !as_int(shape[d])) return d;
  }
  return std::nullopt;
}

/// Whether `loop` is one store of aligned vectors, of which only lanes past a row's end are off.
bool stores_whole_vectors(const For& loop, const Func& func) {
  const If* branch = as_guard(loop.body);
  if (loop.kind != LoopKind::vectorized || branch == nullptr) return false;
  const auto* store = branch->then_body.as<Store>();
  const Temp* temp = store != nullptr ? find_temp(func, store->buffer) : nullptr;
  const int64_t lanes = *as_int(loop.extent);
  const auto row = temp != nullptr && lanes > 0 ? open_row(*temp, lanes) : std::nullopt;
  if (!row) return false;
  const Expr& index = store->indices[*row];
  const Linear first = Linear(index) - Linear(loop.var);
  const auto inside = slack_of(lt(index, store->buffer->shape[*row]));
  return !uses(first.to_expr(), loop.var) && first.common_factor() % lanes == 0 &&
         first.constant % lanes == 0 &&
         all_of(store->indices,
                [&](const Expr& e) { return &e == &index || !uses(e, loop.var); }) &&
         all_of(conjuncts(branch->condition), [&](const Expr& condition) {
           // An aligned vector lies wholly on one side of the row's start.
           return !uses(condition, loop.var) || slack_of(condition) == inside ||
                  slack_of(condition) == Linear(index);
         });
}

const Store& store_in(const For& loop) { return *loop.body.as<If>()->then_body.as<Store>(); }

}  // namespace

Func pad_open_rows(Func func) {
  if (func.sizes.empty()) return func;
  struct Stores {
    int others = 0;  // Any other store might start its part of a row between two vectors.
    int64_t lanes = 1;
  };
  std::map<Buffer, Stores> stores;
  const auto survey = [&](const auto& self, const Stmt& s, bool in_intrinsic) -> void {
    const auto* loop = s.as<For>();
    in_intrinsic = in_intrinsic || (loop != nullptr && loop->intrinsic != nullptr);
    if (loop != nullptr && !in_intrinsic && stores_whole_vectors(*loop, func)) {
      int64_t& lanes = stores[store_in(*loop).buffer].lanes;
      lanes = std::lcm(lanes, *as_int(loop->extent));
    } else if (const auto* store = s.as<Store>()) {
      ++stores[store->buffer].others;
    } else {
      each_child(s, [&](const Stmt& child) { self(self, child, in_intrinsic); });
    }
  };
  if (func.body.defined()) survey(survey, func.body, false);
  std::erase_if(stores, [](const auto& entry) { return entry.second.others > 0; });

  func.body = rewrite<For>(std::move(func.body), [&](Ref<For> loop) -> Stmt {
    if (!stores_whole_vectors(*loop, func) || !stores.contains(store_in(*loop).buffer)) return loop;
    return rewrite<Store>(Stmt(std::move(loop)), [](Ref<Store> store) {
      store.edit().speculative = true;
      return store;
    });
  });
  for (Temp& temp : func.temps) {
    if (!stores.contains(temp.buffer) || !keeps_rows(temp.layout)) continue;
    temp.alignments.push_back({std::ssize(temp.buffer->shape) - 2, stores[temp.buffer].lanes, 0});
  }
  return func;
}

}  // namespace tw
