#include "front/operators/attention.h"

#include <cmath>

#include "front/operators/movement.h"
#include "front/operators/reductions.h"

namespace tw::ops {

ScoreIndex score_index() { return {index(0), index(1), index(2), index(3)}; }

bool scales_first(double scale, const Buffer& q, const Buffer& k) {
  return std::abs(scale) <= 1 && (q->dtype != DType::f16 || k->dtype != DType::f16);
}

Buffer attend(Builder& b, const Attention& attention) {
  const auto& [q, k, v, keys, stated, softcap, biases, visible, ends, sinks] = attention;
  const DType wide = arithmetic_type(q->dtype);
  const Dims own = b.shape(q);
  const Dims rows = {own[0], own[2], own[1]};
  b.require_shape(k, {own[0], b.extent(k, 1), b.extent(k, 2), own[3]}, "the tensor of keys");
  b.require_shape(v, with(b.shape(k), 3, b.extent(v, 3)), "the tensor of values");
  const ScoreIndex at = score_index();
  const Expr group = floor_div(at.head, b.divided(own[2], b.extent(k, 1), "the number of heads"));

  const double scale = stated != 0 ? stated : 1 / std::sqrt(b.fixed(own[3], "the size of a head"));
  const bool shrinks = scales_first(scale, q, k);
  const Buffer queries =
      b.define(shrinks ? wide : q->dtype, rows + Dims{own[3]}, shrinks ? "{} * {}" : "{}",
               read(q, {at.batch, at.query, at.head, index(3)}), scale);
  const Dims shape = rows + Dims{keys};
  const Buffer products =
      b.define(wide, shape, "sum({}[i0, i1, i2, k0] * {}[i0, {}, i3, k0] for k0 < {})", queries, k,
               group, own[3]);
  std::string score = read(products, indices(4));
  if (!shrinks) score = text("{} * {}", score, scale);
  if (softcap > 0) score = text("tanh({0} / {1}) * {1}", score, softcap);
  for (const std::string& bias : biases) score += " + " + bias;
  const Buffer scores = b.define(wide, shape, guarded("(" + score + ")", visible, "-inf"));

  Buffer peak = reduce(b, wide, scores, {"max", {3}, false});
  const std::string sink = sinks ? text("{}({})", wide, read(*sinks, {at.head})) : "";
  if (sinks) peak = b.define(wide, rows, "max({}, {})", read(peak, indices(3)), sink);
  const Buffer weights = b.map(wide, "exp({} - {})", scores, Aligned{peak, 0});
  Buffer total = reduce(b, wide, weights, {"sum", {3}, false});
  if (sinks)
    total = b.define(wide, rows, "{} + exp({} - {})", read(total, indices(3)), sink,
                     read(peak, indices(3)));
  const Expr size = b.extent(v, 3);
  std::vector<std::string> exists;
  if (ends) exists = {text("k0 < {}", read(*ends, {at.batch}))};
  const std::string term = text("{}[i0, i1, i2, k0] * {}[i0, {}, k0, i3]", weights, v, group);
  const Buffer sums =
      b.define(wide, rows + Dims{size}, "sum({} for k0 < {})", guarded(term, exists, "0.0"), keys);
  const Buffer y = b.map(wide, "{} / {}", sums, Aligned{total, 0});
  return b.reshape(transpose(b, y, {0, 2, 1, 3}), {own[0], own[1], own[2] * size});
}

Buffer rotated(Builder& b, const Buffer& x, const Buffer& cosines, const Buffer& sines,
               bool are_neighbours) {
  const Dims shape = b.shape(x);
  const Expr pairs = b.extent(cosines, 2);
  b.require(le(pairs * 2, shape[3]), "{} pairs do not fit a head of {}", pairs, shape[3]);
  const Expr pair = index(are_neighbours ? 3 : 4);
  const Expr member = index(are_neighbours ? 4 : 3);
  const auto element = [&](const Expr& which) {
    return read(x, indices(3) + Pieces{are_neighbours ? pair * 2 + which : which * pairs + pair});
  };
  const Pieces angle = {index(0), index(1), pair};
  const Buffer turned =
      b.define(x->dtype, part(shape, 0, 3) + (are_neighbours ? Dims{pairs, 2} : Dims{2, pairs}),
               "{} * {} + {} * (-{} if {} == 0 else {})", read(cosines, angle), element(member),
               read(sines, angle), element(1), member, element(0));
  return concatenate(b,
                     {b.reshape(turned, with(shape, 3, pairs * 2)),
                      slice(b, x, 3, pairs * 2, shape[3] - pairs * 2)},
                     3);
}

}  // namespace tw::ops
