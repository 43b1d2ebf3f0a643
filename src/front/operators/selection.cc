#include "front/operators/selection.h"

#include "front/operators/control.h"
#include "front/operators/movement.h"
#include "front/operators/reductions.h"

namespace tw::ops {
namespace {

/// The list whose element at `order[i]` is `value`, a formula over `k0`, which is that `i`.
Buffer scattered(Builder& b, const Buffer& order, const std::string& value) {
  Ranges ranges;
  const Expr position = ranges.add(b.extent(order, 0));
  return b.update(b.define(DType::i64, b.shape(order), "0"), {read(order, {position})}, "=", value,
                  ranges);
}

/// One stable sort for each column, from the last to the first.
Buffer sorted_rows(Builder& b, const Buffer& x) {
  const Dims shape = b.shape(x);
  if (is_const(shape[1], 1))
    return b.define(DType::i64, {shape[0]}, "argsort({}[k0, 0] for k0 < {})[i0]", x, shape[0]);
  const auto sort_by = [&](const Expr& trip, const Buffers& order) -> Trip {
    const Buffer column =
        b.define(x->dtype, {shape[0]}, "{}[{}[i0], {}]", x, order[0], shape[1] - 1 - trip);
    const Buffer moves =
        b.define(DType::i64, {shape[0]}, "argsort({}[k0] for k0 < {})[i0]", column, shape[0]);
    return {.carried = {b.define(DType::i64, {shape[0]}, "{}[{}[i0]]", order[0], moves)}};
  };
  return repeat(b, {shape[1], 1, {b.define(DType::i64, {shape[0]}, "i0")}}, sort_by).carried[0];
}

/// The ends of each candidate along one axis: [batch, class, place].
struct Sides {
  Buffer low;
  Buffer high;
};

Sides sides_of(Builder& b, const Buffer& boxes, const Buffer& order, size_t axis,
               bool has_centers) {
  const auto number = [&](size_t which) {
    return b.define(DType::f32, b.shape(order), "f32({}[i0, {}[i0, i1, i2], {}])", boxes, order,
                    which);
  };
  const Buffer first = number(axis);
  const Buffer second = number(axis + 2);
  return {b.map(DType::f32, has_centers ? "{} - {} / 2" : "min({}, {})", first, second),
          b.map(DType::f32, has_centers ? "{} + {} / 2" : "max({}, {})", first, second)};
}

}  // namespace

Buffer true_positions(Builder& b, const Buffer& x) {
  const std::string_view is_set = x->dtype == DType::boolean ? "i64({})" : "i64({} != 0)";
  Ranges all;
  const std::string element = read(x, all.add_all(b.shape(x)));
  const Expr length = b.count(x);
  const Expr count = b.size_from(all.reduce("sum", text(is_set, element)), "the count", length);
  const Buffer flags = b.map(DType::i64, is_set, b.reshape(x, {length}));
  const Buffer so_far = scan(b, flags, 0, "{} + {}");
  // A position that is not set is overwritten by the next, or goes to a spare element.
  Ranges ranges;
  const Expr position = ranges.add(length);
  const std::string place =
      text("clamp({0}[{2}] - {1}[{2}], 0, {3})", so_far, flags, position, count);
  const Buffer padded =
      b.update(b.define(DType::i64, {count + 1}, "0"), {place}, "=", position, ranges);
  return slice(b, padded, 0, 0, count);
}

std::string unravelled(const std::string& position, const Dims& shape, size_t axis) {
  const Expr stride = product(part(shape, axis + 1, shape.size()));
  const std::string outer = is_const(stride, 1) ? position : text("{} // {}", position, stride);
  return is_const(shape[axis], 1) ? "0" : axis == 0 ? outer : text("{} % {}", outer, shape[axis]);
}

Distinct distinct_rows(Builder& b, const Buffer& x, bool is_sorted) {
  const Dims shape = b.shape(x);
  const Buffer order = sorted_rows(b, x);
  const Buffer rows = view(b, x, shape, {read(order, {index(0)}), index(1)});
  const std::string differs =
      text(is_float(x->dtype) ? "{0} != {1} and ({0} == {0} or {1} == {1})" : "{0} != {1}",
           read(rows, {"i0", "k0"}), read(rows, {"max(i0 - 1, 0)", "k0"}));
  const Buffer is_new =
      b.define(DType::boolean, {shape[0]}, "(i0 == 0) | max({} for k0 < {})", differs, shape[1]);
  const Buffer starts = true_positions(b, is_new);
  const Expr count = b.extent(starts, 0);
  const Buffer ranks = scan(b, b.cast(DType::i64, is_new), 0, "{} + {}");
  Distinct distinct = {
      b.define(DType::i64, {count}, "{}[{}[i0]]", order, starts),
      scattered(b, order, text("{}[k0] - 1", ranks)),
      b.define(DType::i64, {count}, "({0}[i0 + 1] if i0 + 1 < {1} else {2}) - {0}[i0]", starts,
               count, shape[0])};
  if (is_sorted) return distinct;
  const Buffer turn =
      b.define(DType::i64, {count}, "argsort({}[k0] for k0 < {})[i0]", distinct.firsts, count);
  const auto picked = [&](const Buffer& from, const Buffer& by) {
    return b.define(DType::i64, b.shape(by), "{}[{}[i0]]", from, by);
  };
  return {picked(distinct.firsts, turn), picked(scattered(b, turn, "k0"), distinct.inverse),
          picked(distinct.counts, turn)};
}

Buffer unsuppressed(Builder& b, const Buffer& boxes, const Buffer& scores, const Suppression& how) {
  Dims shape = b.shape(scores);
  const Expr all = shape[2];
  Buffer keys = scores;
  std::string is_candidate = "bool(1)";
  // Most boxes score too little, and are neither sorted nor compared.
  if (how.least_score) {
    const Buffer passes = b.map(DType::boolean, "f32({}) > {}", scores, *how.least_score);
    const Buffer counts = reduce(b, DType::i64, passes, {"sum", {2}, false, "i64({0})"});
    const std::string most =
        text("max(max({}[k0, k1] for k0 < {}, k1 < {}), 0)", counts, shape[0], shape[1]);
    shape[2] = b.simplified(min(b.size_from(most, "the candidates", all), all));
    keys = b.map(scores->dtype, "{} if {} else -inf", scores, passes);
    is_candidate = text("(i2 < {}[i0, i1])", counts);
  }
  const Buffer order =
      b.define(DType::i64, shape, "argsort_descending({}[i0, i1, k0] for k0 < {})[i2]", keys, all);
  const Sides across = sides_of(b, boxes, order, 0, how.has_centers);
  const Sides down = sides_of(b, boxes, order, 1, how.has_centers);
  const Buffer area =
      b.map(DType::f32, "({} - {}) * ({} - {})", across.high, across.low, down.high, down.low);
  const auto shared = [](const Sides& sides) {
    return text(
        "relu(min({1}[i0, i1, k0], {1}[i0, i1, i2]) - max({0}[i0, i1, k0], {0}[i0, i1, i2]))",
        sides.low, sides.high);
  };
  const std::string overlaps =
      text("({0} * {1} / ({2}[i0, i1, k0] + {2}[i0, i1, i2] - {0} * {1}) > {3})", shared(across),
           shared(down), area, how.most_overlap);
  // Each element counts the boxes that are kept up to it, and is negated unless it is kept too.
  const std::string before = "(abs(self[i0, i1, i2 - 1]) if i2 > 0 else 0)";
  const std::string is_open = text("({} & (i64({}) < {}))", is_candidate, before, how.most_boxes);
  const std::string is_suppressed =
      text("max(i32((self[i0, i1, k0] > 0) & {}) if {} else 0 for k0 < i2) > 0", overlaps, is_open);
  const Buffer kept = b.define(DType::i32, shape, "{0} + 1 if {1} & (not {2}) else -{0}", before,
                               is_open, is_suppressed);
  const Buffer places = true_positions(b, b.map(DType::boolean, "{} > 0", kept));
  const Pieces at = mapped(axes_between(0, 3), [&](size_t axis) {
    return Piece(unravelled(read(places, {index(0)}), shape, axis));
  });
  return b.define(DType::i64, {b.extent(places, 0), 3},
                  "i64({}) if i1 == 0 else i64({}) if i1 == 1 else {}", at[0], at[1],
                  read(order, at));
}

}  // namespace tw::ops
