#include "analysis/conditions.h"
#include "arith/simplify.h"
#include "ir/build.h"
#include "ir/intrinsic.h"
#include "ir/rewrite.h"
#include "lower/gpu/device_code.h"
#include "lower/gpu/passes.h"

namespace tw::gpu {
namespace {

// `ldmatrix` reads matrices of 8 rows. A row is shared by 4 lanes, each of which gets one register.
constexpr int64_t kRows = 8;
constexpr int64_t kLanesInRow = 4;
constexpr int64_t kRegisterBytes = 4;
constexpr int64_t kMostColumns = 256;

Address address_of(const Expr& read) {
  return {read.as<Load>()->buffer, read.as<Load>()->indices[0]};
}

/// From an operand's first element, and its next ones across the terms and along them.
SharedMatrix layout_of(const Expr& first, std::span<const Expr> next, Facts& facts) {
  const auto stride = [&](const Expr& other) {
    return as_int(simplify(address_of(other).index - address_of(first).index, facts)).value_or(0);
  };
  const int64_t across = stride(next[0]);
  const int64_t along = stride(next[1]);
  if (std::min(across, along) != 1 || std::max(across, along) == 1) {
    fail("a warpgroup can read '{}' only as a matrix with rows of a fixed length",
         address_of(first).buffer->name);
  }
  return {std::max(across, along), across == 1};
}

/// The products of a warpgroup that a loop takes side by side are one wider product.
Stmt as_one_product(const For& loop, Facts& facts) {
  const auto* one = loop.body.as<MatrixMultiply>();
  const int64_t count = as_int(loop.extent).value_or(0);
  if (one == nullptr || !one->intrinsic->is_for_warpgroups() || count < 1) return {};
  const int64_t columns = one->count * one->intrinsic->extent(1);
  MatrixMultiply all = *one;
  const auto moves_by = [&](Address& at, int64_t step) {
    at.index = simplify(at.index - loop.var * step, facts);
    return !uses(at.index, loop.var);
  };
  if (count * columns > kMostColumns || !moves_by(all.a, 0) ||
      !moves_by(all.c, one->count * one->intrinsic->fragments[0].elements()) ||
      !moves_by(all.b, columns * (all.b_layout.is_transposed ? 1 : all.b_layout.row)))
    return {};
  all.count *= static_cast<int>(count);
  return all;
}

Stmt with_products(Stmt s, Facts& facts) {
  if (const auto* store = s.as<Store>()) {
    const auto* step = store->value.as<Instruction>();
    if (step == nullptr) return s;
    const std::span<const Expr> given = step->arguments;
    MatrixMultiply product = {step->intrinsic,
                              {store->buffer, store->indices[0]},
                              address_of(given[1]),
                              address_of(given[2])};
    if (given.size() > 3) product.b_layout = layout_of(given[2], given.subspan(3), facts);
    if (given.size() > 5) product.a_layout = layout_of(given[1], given.subspan(5), facts);
    return product;
  }
  const Facts::Scope scope(facts, s);
  s = map_children(std::move(s),
                   [&](Stmt child) { return with_products(std::move(child), facts); });
  const Stmt wide = s.as<For>() != nullptr ? as_one_product(*s.as<For>(), facts) : Stmt();
  return wide.defined() ? wide : s;
}

class MatrixLoadFinder {
 public:
  MatrixLoadFinder(const Func& func, Var lane)
      : spaces_(func), facts_(func), lane_(std::move(lane)) {}

  /// All lanes of a warp reach `s`, or none.
  Stmt run(Stmt s) {
    if (const auto* branch = s.as<If>(); branch != nullptr && uses(branch->condition, lane_))
      return s;
    if (const auto* loop = s.as<For>()) {
      if (uses(loop->extent, lane_)) return s;
      if (Stmt found = in_pairs(*loop); found.defined()) return found;
      if (Stmt found = as_matrix_load(*loop); found.defined()) return found;
    }
    const Facts::Scope scope(facts_, s);
    return map_children(std::move(s), [&](Stmt child) { return run(std::move(child)); });
  }

 private:
  /// Two neighbouring tiles of two matrices are read as one of four.
  Stmt in_pairs(const For& tiles) {
    const auto* matrices = tiles.body.as<For>();
    if (matrices == nullptr || !is_const(matrices->extent, 2) ||
        as_int(tiles.extent).value_or(1) % 2 != 0) {
      return {};
    }
    const Iterator pair = {new_var(tiles.var->name), *as_int(tiles.extent) / 2};
    const Var matrix = new_var("matrix");
    const Facts::Scope scope(facts_);
    facts_.bind(pair.var, pair.extent);
    Stmt found = as_matrix_load(
        For{matrix, 4, LoopKind::unrolled,
            substitute(matrices->body, {{tiles.var, pair.var * 2 + floor_div(matrix, 2)},
                                        {matrices->var, floor_mod(matrix, 2)}})});
    return found.defined() ? For{pair.var, pair.extent, tiles.kind, std::move(found)} : Stmt();
  }

  /// Of a loop over registers, around one over the elements in each.
  Stmt as_matrix_load(const For& matrices) {
    const auto* members = matrices.body.as<For>();
    const auto* store = members != nullptr ? members->body.as<Store>() : nullptr;
    const std::optional<Copy> copy = store != nullptr ? as_copy(*store) : std::nullopt;
    const int64_t count = as_int(matrices.extent).value_or(0);
    if (!copy || copy->condition.defined() || (count != 2 && count != 4) ||
        !spaces_.in_registers(copy->to.buffer) || spaces_.of(copy->from.buffer) != Scope::shared) {
      return {};
    }
    const int64_t run = kRegisterBytes / size_of(store->buffer->dtype);
    if (!is_const(members->extent, run)) return {};
    const Facts::Scope scope(facts_);
    facts_.bind(matrices.var, matrices.extent);
    facts_.bind(members->var, members->extent);
    const Var& member = members->var;

    const Expr to = simplify(copy->to.index - matrices.var * run - member, facts_);
    if (uses(to, matrices.var) || uses(to, member) || alignment_of(to, run) != run) return {};
    const auto from = [&](const Expr& lane, const Expr& which) {
      return substitute(copy->from.index, {{lane_, lane}, {member, which}});
    };
    const auto is_from = [&](const Expr& index) {
      return is_const(simplify(copy->from.index - index, facts_), 0);
    };
    const Expr in_row = floor_mod(lane_, kLanesInRow);
    const Expr across = floor_div(lane_, kLanesInRow);
    const bool plain = is_from(from(across * kLanesInRow, 0) + in_row * run + member);
    if (!plain && (run != 2 || !is_from(from(in_row, member) + across))) return {};

    const Expr row = floor_mod(lane_, kRows);
    const Expr start =
        plain ? from(row * kLanesInRow, 0) : from(floor_div(row, 2), floor_mod(row, 2));
    const Expr mine = simplify(
        substitute(start, {{matrices.var, floor_mod(floor_div(lane_, kRows), count)}}), facts_);
    if (holds_data(mine) || alignment_of(mine, run * kLanesInRow) != run * kLanesInRow) return {};
    return MatrixLoad{
        {copy->to.buffer, to}, {copy->from.buffer, mine}, static_cast<int>(count), !plain};
  }

  Spaces spaces_;
  Facts facts_;
  Var lane_;
};

}  // namespace

Func use_matrix_instructions(Func func, const Var& lane) {
  // Without one, threadIdx.x need not count the lanes of a warp.
  if (!has_node<Instruction>(func.body)) return func;
  Facts facts(func);
  func.body = with_products(std::move(func.body), facts);
  if (has_warpgroup_products(func.body)) return func;
  func.body = MatrixLoadFinder(func, lane).run(std::move(func.body));
  return func;
}

}  // namespace tw::gpu
