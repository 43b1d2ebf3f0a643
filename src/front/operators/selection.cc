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

Buffer sort_order(Builder& b, const Buffer& list) {
  return b.define(DType::i64, b.shape(list), "argsort({}[k0] for k0 < {})[i0]", list,
                  b.extent(list, 0));
}

Buffer picked(Builder& b, const Buffer& integers, const Buffer& positions) {
  return b.define(DType::i64, b.shape(positions), "{}[{}[i0]]", integers, positions);
}

/// One stable sort for each column, from the last to the first.
Buffer sorted_rows(Builder& b, const Buffer& x) {
  const Dims shape = b.shape(x);
  if (is_const(shape[1], 1))
    return b.define(DType::i64, {shape[0]}, "argsort({}[k0, 0] for k0 < {})[i0]", x, shape[0]);
  const auto sort_by = [&](const Expr& trip, const Buffers& order) -> Trip {
    const Buffer column =
        b.define(x->dtype, {shape[0]}, "{}[{}[i0], {}]", x, order[0], shape[1] - 1 - trip);
    return {.carried = {picked(b, order[0], sort_order(b, column))}};
  };
  return repeat(b, {shape[1], 1, {b.define(DType::i64, {shape[0]}, "i0")}}, sort_by).carried[0];
}

/// Boxes are compared in blocks of so many candidates.
constexpr int64_t kBlock = 128;
/// A table of boxes is [batch, class, field, box]. Its fields are the low and the high end along
/// each of two axes, and then the area.
constexpr int kFields = 5;

/// The table of the candidates that `order` names.
Buffer box_table(Builder& b, const Buffer& boxes, const Buffer& order, bool has_centers) {
  const auto number = [&](size_t which) {
    return b.define(DType::f32, b.shape(order), "f32({}[i0, {}[i0, i1, i2], {}])", boxes, order,
                    which);
  };
  Buffers fields;
  for (size_t axis = 0; axis < 2; ++axis) {
    const Buffer first = number(axis);
    const Buffer second = number(axis + 2);
    fields.push_back(b.map(DType::f32, has_centers ? "{} - {} / 2" : "min({}, {})", first, second));
    fields.push_back(b.map(DType::f32, has_centers ? "{} + {} / 2" : "max({}, {})", first, second));
  }
  fields.push_back(
      b.map(DType::f32, "({1} - {0}) * ({3} - {2})", fields[0], fields[1], fields[2], fields[3]));
  const Dims own = b.shape(order);
  return concatenate(
      b,
      mapped(fields,
             [&](const Buffer& field) { return b.reshape(field, {own[0], own[1], 1, own[2]}); }),
      2);
}

/// Whether box `first_at` of one table overlaps box `second_at` of another by more than `most`.
std::string overlaps(const Buffer& first, std::string_view first_at, const Buffer& second,
                     std::string_view second_at, const std::string& most) {
  const auto pair = [&](std::string_view pattern, int field) {
    return text(pattern, read(first, {"i0", "i1", field, first_at}),
                read(second, {"i0", "i1", field, second_at}));
  };
  const std::string shared =
      text("relu({} - {}) * relu({} - {})", pair("min({}, {})", 1), pair("max({}, {})", 0),
           pair("min({}, {})", 3), pair("max({}, {})", 2));
  return text("({0} / ({1} - {0}) > {2})", shared, pair("{} + {}", kFields - 1), most);
}

/// Greedy suppression of sorted candidates. Each block of them is compared with the boxes that are
/// kept so far, all at once, and only then in turn with itself.
class Suppressor {
 public:
  /// `counts` says how many of each class's candidates are real.
  Suppressor(Builder& b, Buffer candidates, Buffer counts, const Suppression& how)
      : b_(b),
        candidates_(std::move(candidates)),
        counts_(std::move(counts)),
        how_(how),
        classes_(part(b.shape(candidates_), 0, 2)) {}

  /// [batch, class, place], which may end before or after the candidates do.
  Buffer kept_places() {
    const Buffers none = {b_.define(DType::f32, classes_ + Dims{kFields, 0}, "0"),
                          b_.define(DType::i32, classes_, "0")};
    const LoopEnd end = repeat(b_, {ceil_div(b_.extent(candidates_, 3), kBlock), 1, none},
                               [&](const Expr& trip, const Buffers& so_far) {
                                 return take_block(trip * kBlock, so_far[0], so_far[1]);
                               });
    return transpose(b_, end.rows[0], {1, 2, 0, 3});
  }

 private:
  /// `kept` is a table, padded with empty boxes, of which each class has as many as `taken` says.
  Trip take_block(const Expr& start, const Buffer& kept, const Buffer& taken) {
    const Dims shape = classes_ + Dims{kBlock};
    const Expr all = b_.extent(candidates_, 3);
    const Buffer block =
        b_.define(DType::f32, classes_ + Dims{kFields, kBlock},
                  "{0}[i0, i1, i2, {1} + i3] if {1} + i3 < {2} else 0", candidates_, start, all);
    const Expr width = b_.extent(kept, 3);
    const Buffer hits = b_.define(DType::i32, shape, "max(i32({}) for k0 < {})",
                                  overlaps(kept, "k0", block, "i2", how_.most_overlap), width);
    const Buffer rivals = b_.define(DType::i32, shape + Dims{kBlock}, "i32({})",
                                    overlaps(block, "i3", block, "i2", how_.most_overlap));
    // Each element counts the boxes that are kept up to it, and is negated unless it is kept too.
    const std::string before = text("(abs(self[i0, i1, i2 - 1]) if i2 > 0 else {}[i0, i1])", taken);
    const Buffer counted = b_.define(
        DType::i32, shape,
        "{0} + 1 if ({1} + i2 < {2}[i0, i1]) & (i64({0}) < {3}) & ({4}[i0, i1, i2] <= 0) & "
        "(max({5}[i0, i1, i2, k0] * self[i0, i1, k0] for k0 < i2) <= 0) else -{0}",
        before, start, counts_, how_.most_boxes, hits, rivals);
    const Buffer now = b_.define(DType::i32, classes_, "abs({}[i0, i1, {}])", counted, kBlock - 1);
    const std::string over = text("for k0 < {}, k1 < {}", classes_[0], classes_[1]);
    const Expr wider =
        b_.size_from(text("max(max(i64({}[k0, k1]) {}), 0)", now, over), "the boxes kept", all);
    // A box that is not kept goes to a spare place.
    const Buffer padded = b_.define(DType::f32, classes_ + Dims{kFields, wider + 1},
                                    "{}[i0, i1, i2, i3] if i3 < {} else 0", kept, width);
    Ranges ranges;
    const Pieces here = ranges.add_all(b_.shape(block));
    const std::string place = text("min(i64({0}) - 1, {1}) if {0} > 0 else {1}",
                                   read(counted, {here[0], here[1], here[3]}), wider);
    const Buffer grown = b_.update(padded, with(here, 3, place), "=", read(block, here), ranges);
    const std::string has_more = text("i64(max((i64({}[k0, k1]) < {}) & ({} < {}[k0, k1]) {}))",
                                      now, how_.most_boxes, start + kBlock, counts_, over);
    return {b_.size_from(has_more, "the condition", 1),
            {slice(b_, grown, 3, 0, wider), now},
            {b_.reshape(b_.map(DType::boolean, "{} > 0", counted), Dims{1} + shape)}};
  }

  Builder& b_;
  Buffer candidates_;
  Buffer counts_;
  const Suppression& how_;
  Dims classes_;  // The extents of the batch and of the classes.
};

Buffer find_true_positions(Builder& b, const Buffer& x) {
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

}  // namespace

Buffer true_positions(Builder& b, const Buffer& x) {
  // Exporters ask again for each tensor that a mask picks from.
  return b.flow().remembered(text("positions in {}", x), [&] { return find_true_positions(b, x); });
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
      picked(b, order, starts), scattered(b, order, text("{}[k0] - 1", ranks)),
      b.define(DType::i64, {count}, "({0}[i0 + 1] if i0 + 1 < {1} else {2}) - {0}[i0]", starts,
               count, shape[0])};
  if (is_sorted) return distinct;
  const Buffer turn = sort_order(b, distinct.firsts);
  return {picked(b, distinct.firsts, turn), picked(b, scattered(b, turn, "k0"), distinct.inverse),
          picked(b, distinct.counts, turn)};
}

Buffer unsuppressed(Builder& b, const Buffer& boxes, const Buffer& scores, const Suppression& how) {
  Dims shape = b.shape(scores);
  const Expr all = shape[2];
  Buffer keys = scores;
  Buffer counts = b.define(DType::i64, part(shape, 0, 2), "{}", all);
  // Most boxes score too little, and are neither sorted nor compared.
  if (how.least_score) {
    const Buffer passes = b.map(DType::boolean, "f32({}) > {}", scores, *how.least_score);
    counts = reduce(b, DType::i64, passes, {"sum", {2}, false, "i64({0})"});
    const std::string most =
        text("max(max({}[k0, k1] for k0 < {}, k1 < {}), 0)", counts, shape[0], shape[1]);
    shape[2] = b.simplified(min(b.size_from(most, "the candidates", all), all));
    keys = b.map(scores->dtype, "{} if {} else -inf", scores, passes);
  }
  const Buffer order =
      b.define(DType::i64, shape, "argsort_descending({}[i0, i1, k0] for k0 < {})[i2]", keys, all);
  const Buffer kept =
      Suppressor(b, box_table(b, boxes, order, how.has_centers), counts, how).kept_places();
  shape[2] = b.count(kept, 2, 4);
  const Buffer places = true_positions(b, kept);
  const Pieces at = mapped(axes_between(0, 3), [&](size_t axis) {
    return Piece(unravelled(read(places, {index(0)}), shape, axis));
  });
  return b.define(DType::i64, {b.extent(places, 0), 3},
                  "i64({}) if i1 == 0 else i64({}) if i1 == 1 else {}", at[0], at[1],
                  read(order, at));
}

}  // namespace tw::ops
