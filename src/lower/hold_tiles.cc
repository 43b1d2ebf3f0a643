#include "analysis/find.h"
#include "ir/build.h"
#include "ir/intrinsic.h"
#include "ir/rewrite.h"
#include "lower/passes.h"
#include "lower/pipeline.h"
#include "support/lists.h"

namespace tw {
namespace {

/// The instruction on tile registers whose result `s` stores, or null.
const Instruction* tile_product(const Stmt& s) {
  const auto* store = s.as<Store>();
  const auto* step = store != nullptr ? store->value.as<Instruction>() : nullptr;
  return step != nullptr && step->intrinsic->tiles != nullptr ? step : nullptr;
}

std::vector<Stmt> tile_products(const Stmt& root) {
  std::vector<Stmt> found;
  visit_stmts(root, [&](const Stmt& s) {
    if (tile_product(s) != nullptr) found.push_back(s);
  });
  return found;
}

const Expr& tile_start(const Stmt& product) {
  return product.as<Store>()->indices[0].as<Ramp>()->base;
}

/// A buffer of accumulators, which is one tile after another.
class HeldTiles {
 public:
  /// `product` is one of those that add to it.
  explicit HeldTiles(const Stmt& product)
      : acc_(product.as<Store>()->buffer),
        intrinsic_(*tile_product(product)->intrinsic),
        tile_size_(product.as<Store>()->value.lanes()),
        count_(*as_int(acc_->shape[0]) / tile_size_) {}

  /// Whether each tile can have a register through all of `products`.
  bool suits(const std::vector<Stmt>& products) const {
    return count_ + std::ssize(intrinsic_.operands) <= intrinsic_.tiles->count &&
           all_of(products, [&](const Stmt& product) {
             return product.as<Store>()->buffer == acc_ && as_int(tile_start(product));
           });
  }

  /// Takes the accumulators to be in the registers before `s`, and leaves them there.
  Stmt held(Stmt s) const {
    if (tile_product(s) != nullptr) return multiply(s, *as_int(tile_start(s)) / tile_size_);
    if (tile_products(s).empty()) return through_memory(std::move(s));
    if (s.as<Seq>() == nullptr)
      return map_children(std::move(s), [&](Stmt child) { return held(std::move(child)); });
    std::vector<Stmt> stmts;
    std::vector<Stmt> others;
    for (const Stmt& child : statements(s)) {
      if (tile_products(child).empty()) {
        others.push_back(child);
        continue;
      }
      stmts.push_back(through_memory(seq(std::exchange(others, {}))));
      stmts.push_back(held(child));
    }
    stmts.push_back(through_memory(seq(std::move(others))));
    return seq(std::move(stmts));
  }

  /// One product, from memory to memory.
  Stmt alone(const Stmt& product) const {
    return seq({move(TileStep::load, 0, tile_start(product)), multiply(product, 0),
                move(TileStep::store, 0, tile_start(product))});
  }

 private:
  Stmt multiply(const Stmt& product, int64_t tile) const {
    std::vector<Expr> tiles = tile_product(product)->arguments;
    tiles[0] = tile;
    return TileStep{TileStep::multiply, &intrinsic_, std::move(tiles)};
  }

  Stmt move(TileStep::Kind kind, int64_t tile, const Expr& start) const {
    if (kind == TileStep::zero) return TileStep{kind, &intrinsic_, {tile}};
    return TileStep{kind, &intrinsic_, {tile}, load(acc_, {start}), intrinsic_.extent(1)};
  }

  Stmt move_all(TileStep::Kind kind) const {
    std::vector<Stmt> steps(count_);
    for (int64_t tile = 0; tile < count_; ++tile) steps[tile] = move(kind, tile, tile * tile_size_);
    return seq(std::move(steps));
  }

  /// Statements with no product: the start of a sum, the end of one of its blocks, or its end.
  Stmt through_memory(Stmt s) const {
    if (!s.defined()) return s;
    const bool writes =
        any_node<Store>(s, [&](const Store& store) { return store.buffer == acc_; });
    if (loads_from(s, acc_))
      return seq({move_all(TileStep::store), s, writes ? move_all(TileStep::load) : Stmt()});
    if (!writes) return s;
    // Only the initialiser writes and does not read. What it passes over is never used.
    return seq({rewrite<Store>(std::move(s),
                               [&](const Ref<Store>& store) {
                                 return store->buffer == acc_ ? Stmt() : Stmt(store);
                               }),
                move_all(TileStep::zero)});
  }

  Buffer acc_;
  const Intrinsic& intrinsic_;
  int64_t tile_size_;
  int64_t count_;
};

Stmt with_tiles_held(Stmt s) {
  if (tile_product(s) != nullptr) return HeldTiles(s).alone(s);
  if (const auto* memory = s.as<Allocate>()) {
    const std::vector<Stmt> products = tile_products(s);
    if (products.empty()) return s;
    const HeldTiles tiles(products[0]);
    if (products[0].as<Store>()->buffer == memory->buffer && tiles.suits(products))
      return tiles.held(std::move(s));
  }
  return map_children(std::move(s), [](Stmt child) { return with_tiles_held(std::move(child)); });
}

}  // namespace

Func hold_tiles(Func func) {
  if (!func.body.defined() || !has_node<TileStep>(func.body)) return func;
  func.body = with_tiles_held(std::move(func.body));
  return simplify_body(std::move(func));
}

}  // namespace tw
