// Attention in which groups of query heads share a head of keys and values.
#pragma once

#include "front/operators/builder.h"

namespace tw::ops {

/// The subscripts of a score, as its conditions and its biases see them.
struct ScoreIndex {
  Expr batch;
  Expr head;
  Expr query;
  Expr key;
};

struct Attention {
  Buffer q;  ///< [batch, queries, heads, size]
  Buffer k;  ///< [batch, groups, keys or more, size]
  Buffer v;
  Expr keys;
  double scale = 0;    ///< 0 for the inverse root of the size.
  double softcap = 0;  ///< 0 for none.
  /// Formulas that are added to the score, in order.
  std::vector<std::string> biases;
  /// The conditions under which the query sees the key.
  std::vector<std::string> visible;
  /// [batch]: no query of a sequence sees a key from there on, and no value there is read.
  std::optional<Buffer> ends;
  std::optional<Buffer> sinks;  ///< [heads]: a further score, which has no value.
};

ScoreIndex score_index();

/// Gives [batch, queries, heads * size], in the arithmetic type of the queries.
Buffer attend(Builder& b, const Attention& attention);

/// Turns pairs of the first elements of each head of `x`, which is [batch, time, heads, size]. The
/// tables are [batch, time, pairs]. A pair is two neighbours, or else one of each half.
Buffer rotated(Builder& b, const Buffer& x, const Buffer& cosines, const Buffer& sines,
               bool are_neighbours);

/// A scale that shrinks goes before the product, so that a score which fits does not overflow on
/// the way. Products of `f16` cannot, and tensor cores take them as they are.
bool scales_first(double scale, const Buffer& q, const Buffer& k);

}  // namespace tw::ops
