// Winograd's minimal filtering, as a rewrite of one block into ordinary stages.
//
// For a tile d of the input and a filter g, a tile of results is At ((G g Gt) * (Bt d B)) A, where
// * is taken element by element and summed over the channels. The matrices come from interpolating
// at 0, 1, -1 and infinity for tiles of 2, and at 2 and -2 as well for tiles of 4.
//
// In integers, G is doubled so that it has no halves, and the result is divided by 4 at the end.
#include "analysis/convolution.h"
#include "ir/build.h"
#include "schedule/editor.h"
#include "schedule/nests.h"
#include "schedule/primitives.h"
#include "support/integers.h"
#include "support/lists.h"

namespace tw {
namespace {

using Exprs = std::vector<Expr>;

Expr times(double factor, const Expr& e) { return e * float_imm(e.dtype(), factor); }

// Each transform is written with its common terms alike, so that they are computed once.

Exprs transform_input(const Exprs& d) {
  if (d.size() == 4) return {d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]};
  const Expr even = d[4] + times(-4, d[2]);
  const Expr odd = d[3] + times(-4, d[1]);
  return {(d[4] + times(4, d[0])) + times(-5, d[2]),
          even + odd,
          even - odd,
          (d[4] - d[2]) + times(2, d[3] - d[1]),
          (d[4] - d[2]) - times(2, d[3] - d[1]),
          (d[5] + times(4, d[1])) + times(-5, d[3])};
}

Exprs transform_filter(const Exprs& g, int64_t tile) {
  const Expr ends = g[0] + g[2];
  if (is_integer(ends.dtype())) return {g[0] + g[0], ends + g[1], ends - g[1], g[2] + g[2]};
  if (tile == 2) return {g[0], times(0.5, ends + g[1]), times(0.5, ends - g[1]), g[2]};
  const Expr even = g[0] + times(4, g[2]);
  return {times(0.25, g[0]),
          times(-1.0 / 6, ends + g[1]),
          times(-1.0 / 6, ends - g[1]),
          times(1.0 / 24, even + times(2, g[1])),
          times(1.0 / 24, even - times(2, g[1])),
          g[2]};
}

Exprs transform_output(const Exprs& m) {
  if (m.size() == 4) return {m[0] + m[1] + m[2], m[1] - m[2] - m[3]};
  return {m[0] + (m[1] + m[2]) + (m[3] + m[4]), (m[1] - m[2]) + times(2, m[3] - m[4]),
          (m[1] + m[2]) + times(4, m[3] + m[4]), (m[1] - m[2]) + times(8, m[3] - m[4]) + m[5]};
}

Exprs series(int64_t count, FunctionRef<Expr(int64_t)> term) {
  Exprs terms;
  for (int64_t i = 0; i < count; ++i) terms.push_back(term(i));
  return terms;
}

/// Builds the stages. All have their channels or filters last, so that vectors run along those.
class Rewriter {
 public:
  Rewriter(Editor& editor, const Block& block, const Convolution& conv, int64_t tile)
      : editor_(editor), block_(block), conv_(conv), tile_(tile), span_(tile + 2) {
    for (size_t axis = 0; axis < store_of(block).indices.size(); ++axis) {
      if (axis != conv.filter && axis != conv.row && axis != conv.column)
        batch_.push_back(block.axes[axis]);
    }
  }

  Stmt stages() {
    const Buffer weights = transformed_weights();
    const Buffer result = results(products(transformed_input(), weights));
    Block last = block_;
    last.axes = axes_of(block_, AxisKind::spatial);
    const Expr& i = var(conv_.row);
    const Expr& j = var(conv_.column);
    Store store = store_of(block_);
    store.reducer = Reducer::none;
    store.value = at(result, {floor_div(i, tile_), floor_mod(i, tile_), floor_div(j, tile_),
                              floor_mod(j, tile_), var(conv_.filter)});
    if (is_in_integers())
      store.value = floor_div(store.value, int_imm(DType::i32, kWinogradMultiple));
    last.body = std::move(store);
    std::vector<Iterator> loops;
    for (Axis& axis : last.axes)
      axis.binding = loops.emplace_back(Iterator{new_var(axis.var->name), axis.extent}).var;
    nests_.push_back(in_loops(loops, std::move(last)));
    return seq(std::move(nests_));
  }

 private:
  bool is_in_integers() const { return is_integer(conv_.input.dtype()); }
  /// A factor in the type that it is transformed in.
  Expr narrowed(const Expr& factor) const {
    return is_in_integers() ? cast(DType::i16, factor) : factor;
  }
  Expr widened(const Expr& factor) const {
    return is_in_integers() ? cast(DType::i32, factor) : factor;
  }
  const Var& var(size_t axis) const { return block_.axes[axis].var; }
  int64_t extent(size_t axis) const { return *as_int(block_.axes[axis].extent); }
  int64_t tiles(size_t axis) const { return ceil_div(extent(axis), tile_); }
  static Axis axis(const char* name, int64_t extent) { return {new_var(name), extent}; }

  /// An element of a stage that has the batch's axes first.
  Expr at(const Buffer& buffer, const Exprs& indices) const {
    Exprs all = indices_of(batch_);
    append(all, indices);
    return load(buffer, all);
  }

  Buffer stage(const char* suffix, bool batched, std::vector<Axis> axes, const Expr& value) {
    if (batched) axes.insert(axes.begin(), batch_.begin(), batch_.end());
    Exprs shape;
    for (const Axis& a : axes) {
      if (a.kind == AxisKind::spatial) shape.push_back(a.extent);
    }
    const Buffer buffer =
        editor_.add_temp(block_.name + suffix, value.dtype(), shape, Scope::global);
    nests_.push_back(plain_nest(buffer->name, axes, buffer, value,
                                shape.size() < axes.size() ? Reducer::sum : Reducer::none));
    return buffer;
  }

  Buffer transformed_weights() {
    const Axis a = axis("a", span_);
    const Axis b = axis("b", span_);
    const Axis s = {var(conv_.column_tap), 3};
    const Axis c = {var(conv_.channel), extent(conv_.channel)};
    const Axis f = block_.axes[conv_.filter];
    const Expr weight = narrowed(conv_.weights);
    const Exprs column =
        series(3, [&](int64_t r) { return substitute(weight, {{var(conv_.row_tap), r}}); });
    const Buffer half =
        stage("_g", false, {a, s, c, f}, one_of(a.var, transform_filter(column, tile_)));
    const Exprs row =
        series(3, [&](int64_t tap) { return load(half, {a.var, tap, c.var, f.var}); });
    return stage("_u", false, {a, b, c, f}, one_of(b.var, transform_filter(row, tile_)));
  }

  Buffer transformed_input() {
    const Axis y = axis("y", tiles(conv_.row) * tile_ + 2);
    const Axis x = axis("x", tiles(conv_.column) * tile_ + 2);
    const Axis c = {var(conv_.channel), extent(conv_.channel)};
    const Expr element = substitute(narrowed(conv_.input), {{var(conv_.row), y.var},
                                                            {var(conv_.column), x.var},
                                                            {var(conv_.row_tap), 0},
                                                            {var(conv_.column_tap), 0}});
    const Exprs inside = {lt(y.var, extent(conv_.row) + 2), lt(x.var, extent(conv_.column) + 2)};
    const Buffer image = stage("_x", true, {y, x, c},
                               select(conjunction(inside), element, number(element.dtype(), 0)));

    // Neighbouring tiles share columns, which the first half of the transform does once.
    const Axis ti = axis("ti", tiles(conv_.row));
    const Axis tj = axis("tj", tiles(conv_.column));
    const Axis a = axis("a", span_);
    const Axis b = axis("b", span_);
    const Exprs column =
        series(span_, [&](int64_t r) { return at(image, {ti.var * tile_ + r, x.var, c.var}); });
    const Buffer half = stage("_d", true, {ti, a, x, c}, one_of(a.var, transform_input(column)));
    const Exprs row = series(
        span_, [&](int64_t s) { return at(half, {ti.var, a.var, tj.var * tile_ + s, c.var}); });
    return stage("_v", true, {ti, a, tj, b, c}, one_of(b.var, transform_input(row)));
  }

  Buffer products(const Buffer& input, const Buffer& weights) {
    const Axis ti = axis("ti", tiles(conv_.row));
    const Axis tj = axis("tj", tiles(conv_.column));
    const Axis a = axis("a", span_);
    const Axis b = axis("b", span_);
    const Axis& c = block_.axes[conv_.channel];
    const Axis& f = block_.axes[conv_.filter];
    return stage("_m", true, {ti, a, tj, b, f, c},
                 widened(at(input, {ti.var, a.var, tj.var, b.var, c.var})) *
                     widened(load(weights, {a.var, b.var, c.var, f.var})));
  }

  Buffer results(const Buffer& sums) {
    const Axis ti = axis("ti", tiles(conv_.row));
    const Axis tj = axis("tj", tiles(conv_.column));
    const Axis a = axis("a", span_);
    const Axis p = axis("p", tile_);
    const Axis q = axis("q", tile_);
    const Axis& f = block_.axes[conv_.filter];
    const Exprs row =
        series(span_, [&](int64_t b) { return at(sums, {ti.var, a.var, tj.var, b, f.var}); });
    const Buffer half = stage("_e", true, {ti, a, tj, q, f}, one_of(q.var, transform_output(row)));
    const Exprs column =
        series(span_, [&](int64_t r) { return at(half, {ti.var, r, tj.var, q.var, f.var}); });
    return stage("_y", true, {ti, p, tj, q, f}, one_of(p.var, transform_output(column)));
  }

  Editor& editor_;
  const Block& block_;
  const Convolution& conv_;
  int64_t tile_;
  int64_t span_;  // Of a tile of the input.
  std::vector<Axis> batch_;
  std::vector<Stmt> nests_;
};

}  // namespace

/// With tiles of 2, every coefficient is a power of two, and each result is a sum of only those
/// products that hold no element from outside its window.
Arithmetic prim::Winograd::arithmetic(std::span<const TraceValue> operands) {
  const auto* size = operands[1].as<int64_t>();
  return size != nullptr && *size == 2 ? Arithmetic::standard : Arithmetic::approximate;
}

void prim::Winograd::apply(Editor& editor) const {
  const Site* stage = editor.stage(block);
  if (tile != 2 && tile != 4) refuse(stage, "the tile must be 2 or 4, not {}", tile);
  require_sole_writer(editor.outline(), stage);
  const auto conv = match_convolution(*stage->block);
  if (!conv) {
    refuse(stage,
           "'{}' is not a sum of x[c, i + r, j + s] * w[f, c, r, s] with 3 x 3 taps and fixed "
           "extents, in f32 or of bytes whose sum cannot pass 2^29; keep padding in a stage of "
           "its own",
           stage->name());
  }
  if (tile != 2 && is_integer(conv->input.dtype()))
    refuse(stage, "in integers the tile must be 2, not {}", tile);
  require_plain_nest(editor.outline(), stage);
  editor.replace(child_holding(nullptr, stage),
                 Rewriter(editor, *stage->block, *conv, tile).stages());
}

}  // namespace tw
