#include <algorithm>
#include <bit>

#include "analysis/find.h"
#include "arith/linear.h"
#include "ir/build.h"
#include "ir/rewrite.h"
#include "lower/buffers.h"
#include "lower/passes.h"
#include "lower/vectors.h"
#include "support/lists.h"

namespace tw {
namespace {

constexpr int64_t kWidestTile = 16;

/// The transpose of as many `rows` as each has lanes, by way of values that are added to `lets`.
std::vector<Expr> transpose_vectors(std::vector<Expr> rows, Substitution& lets) {
  const auto named = [&](Expr value) -> Expr {
    return add_let(lets, "t" + std::to_string(lets.size()), std::move(value));
  };
  const auto transpose = [&](int first, int step, int count) {
    std::vector<Expr> square(count);
    for (int i = 0; i < count; ++i) square[i] = rows[first + i * step];
    square = transpose_squares(std::move(square), step, named);
    for (int i = 0; i < count; ++i) rows[first + i * step] = square[i];
  };
  for (Expr& row : rows) row = named(std::move(row));
  // First within each group of lanes, and then whole groups at a time.
  const int width = rows[0].lanes();
  const int group = group_lanes(rows[0].type());
  for (int first = 0; first < width; first += group) transpose(first, 1, group);
  for (int first = 0; first < group; ++first) transpose(first, group, width / group);
  return rows;
}

/// An unrolled loop over rows, around a vectorized loop over columns, around one store.
class Tile {
 public:
  static std::optional<Tile> match(const For& rows) {
    Tile tile;
    tile.rows_ = &rows;
    tile.columns_ = tile.unguarded<For>(rows.body);
    if (rows.kind != LoopKind::unrolled || tile.columns_ == nullptr ||
        tile.columns_->kind != LoopKind::vectorized) {
      return std::nullopt;
    }
    tile.store_ = tile.unguarded<Store>(tile.columns_->body);
    const auto [least, most] = std::minmax({*as_int(rows.extent), *as_int(tile.columns_->extent)});
    tile.width_ = static_cast<int>(std::bit_ceil(static_cast<uint64_t>(most)));
    if (tile.store_ == nullptr || most > kWidestTile || least < 3) return std::nullopt;
    return tile;
  }

  /// Nothing if no part of the value is contiguous along the rows instead.
  Stmt transposed() {
    Store store = *store_;
    store.value = replace_parts(store.value);
    if (fills_.empty()) return {};
    For columns = *columns_;
    columns.body = guarded(conditions_, std::move(store));
    For rows = *rows_;
    rows.body = std::move(columns);
    return allocated(buffers_, seq({seq(fills_), std::move(rows)}));
  }

 private:
  enum class Along : uint8_t { none, rows, columns };

  /// The `T` that `s` is, under any conditions, which are noted.
  template <class T>
  const T* unguarded(const Stmt& s) {
    const If* branch = as_guard(s);
    if (branch == nullptr) return s.as<T>();
    append(conditions_, conjuncts(branch->condition));
    return branch->then_body.as<T>();
  }

  /// The loop that an expression is best vectorized along. Where its loads disagree, the columns.
  Along best_loop(const Expr& e) const {
    Along along = has_node<CheckedIndex>(e) ? Along::columns : Along::none;
    visit<Load>(e, [&](const Load& read) {
      const Linear index(read.indices[0]);
      // A scan reads what the rows before have just written.
      if (read.buffer == store_->buffer) along = Along::columns;
      if (!uses(read.indices[0], columns_->var)) return;
      // A few components are parted by fewer shuffles than a whole square takes.
      const int64_t least = *as_int(rows_->extent) < width_ ? kShuffledStride : 1;
      const bool across =
          index.factor_of(rows_->var) == 1 && std::abs(index.factor_of(columns_->var)) > least;
      along = std::max(along, across ? Along::rows : Along::columns);
    });
    return along;
  }

  Expr replace_parts(const Expr& e) {
    // What is under a choice may not be read ahead of it, but a whole choice may.
    const bool is_source = e.as<Load>() != nullptr || e.as<Select>() != nullptr;
    if (!is_source) return map_children(e, [&](const Expr& child) { return replace_parts(child); });
    return best_loop(e) == Along::rows && e.dtype() != DType::index ? through_shuffles(e) : e;
  }

  Expr through_shuffles(const Expr& e) {
    const Buffer tile =
        buffers_.emplace_back("transposed", e.dtype(), std::vector<Expr>{width_ * width_});
    const Var column = new_var(columns_->var->name);
    const Var row = new_var(rows_->var->name);
    std::vector<Expr> conditions = conditions_;
    conditions.push_back(lt(rows_->var, rows_->extent));
    const Stmt fill = guarded(
        conditions,
        Store{.buffer = tile, .indices = {column * width_ + row}, .value = e, .speculative = true});
    fills_.emplace_back(For{column, columns_->extent, LoopKind::unrolled,
                            For{row, width_, LoopKind::vectorized,
                                substitute(fill, {{columns_->var, column}, {rows_->var, row}})}});

    Substitution lets;
    std::vector<Expr> vectors;
    vectors.reserve(width_);
    for (int i = 0; i < width_; ++i) vectors.push_back(load(tile, {ramp(i * width_, 1, width_)}));
    vectors = transpose_vectors(std::move(vectors), lets);
    std::vector<Stmt> stores;
    stores.reserve(width_);
    for (int i = 0; i < width_; ++i)
      stores.emplace_back(Store{tile, {ramp(i * width_, 1, width_)}, vectors[i]});
    fills_.push_back(with_lets(lets, seq(std::move(stores))));
    return load(tile, {rows_->var * width_ + columns_->var});
  }

  const For* rows_ = nullptr;
  const For* columns_ = nullptr;
  const Store* store_ = nullptr;
  int width_ = 0;
  std::vector<Expr> conditions_;
  std::vector<Buffer> buffers_;
  std::vector<Stmt> fills_;
};

}  // namespace

Func transpose_tiles(Func func) {
  func.body = rewrite<For>(std::move(func.body), [](Ref<For> loop) -> Stmt {
    auto tile = Tile::match(*loop);
    Stmt transposed = tile ? tile->transposed() : Stmt();
    return transposed.defined() ? transposed : std::move(loop);
  });
  return func;
}

}  // namespace tw
