// Attention and rotary embeddings.
#include "front/operators/attention.h"

#include <cmath>

#include "front/onnx/call.h"
#include "front/operators/movement.h"
#include "front/operators/reductions.h"

namespace tw::onnx {
namespace {

/// An input as [batch, heads, sequence, size].
Buffer by_heads(Builder& b, const Call& call, std::string_view name, std::string_view heads) {
  if (rank_of(call["q"]) != 3) return call.of_rank(name, 4);
  const Buffer merged = call.of_rank(name, 3);
  return transpose(b, split_axis(b, merged, 2, call.extent(heads)), {0, 2, 1, 3});
}

struct Bias {
  Buffer value;
  /// Whether a query may be left with no key.
  bool can_hide_all;
};

/// What is added to the scores, whose shape is [batch, heads, queries, keys].
std::optional<Bias> bias_of(Builder& b, const Call& call, DType type, const Dims& scores) {
  Dims shape = {scores[2], scores[3]};
  const std::optional<Buffer> lengths = call.optional("nonpad_kv_seqlen");
  if (lengths) shape = Dims{scores[0], 1} + shape;
  std::optional<Buffer> mask = call.optional("mask");
  if (mask) {
    b.require_rank(*mask, 1, 4, "the mask");
    mask = (*mask)->dtype == DType::boolean ? b.map(type, "0.0 if {} else -inf", *mask)
                                            : b.computed_in(type, *mask);
    const Expr covered = b.extent(*mask, rank_of(*mask) - 1);
    if (call.opset() >= 24 || !is_const(covered, 1)) {
      b.require(le(covered, scores[3]), "the mask {} is longer than the keys", b.shape(*mask));
      mask = pad(b, *mask, {{0, scores[3] - covered}}, "-inf");
    }
    b.require_stretches({*mask}, scores);
    shape = b.broadcast(shape, b.shape(*mask));
  }

  // A query's place among the keys.
  const Expr key = index(shape.size() - 1);
  const Expr past = call.has("past_key") ? b.extent(call["past_key"], 2) : 0;
  std::string query = text("{}", index(shape.size() - 2) + past);
  std::vector<std::string> visible;
  if (lengths) {
    if (call.has("past_key")) fail("it has both 'nonpad_kv_seqlen' and 'past_key'");
    b.require_shape(*lengths, {scores[0]}, "'nonpad_kv_seqlen'");
    visible.push_back(text("{} < i64({}[i0])", key, *lengths));
    query = text("{} + i64({}[i0]) - {}", query, *lengths, scores[2]);
  }
  for (const std::string_view side : {"left_window_size", "right_window_size"}) {
    const int64_t size = call.has(side) ? call.integer(side) : -1;
    if (size < -1) fail("'{}' is {}", side, size);
    if (size < 0) continue;
    visible.push_back(text(side[0] == 'l' ? "{} >= {} - {}" : "{} <= {} + {}", key, query, size));
  }
  const bool can_hide_all = mask || !visible.empty();
  if (call.flag("is_causal")) visible.push_back(text("{} <= {}", key, query));
  if (visible.empty()) return mask ? std::optional(Bias{*mask, true}) : std::nullopt;
  const std::string given = mask ? b.stretched({*mask}, shape, indices(shape.size())) : "0.0";
  return Bias{b.define(type, shape, guarded(given, visible, "-inf")), can_hide_all};
}

Buffers attention(Builder& b, const Call& call) {
  const DType type = call.dtype();
  const DType wide = arithmetic_type(type);
  const Buffer q = by_heads(b, call, "q", "q_num_heads");
  Buffer k = by_heads(b, call, "k", "kv_num_heads");
  Buffer v = by_heads(b, call, "v", "kv_num_heads");
  if (call.has("past_key") || call.has("past_value")) {
    const Buffer past_keys = call.of_rank("past_key", 4);
    const Buffer past_values = call.of_rank("past_value", 4);
    k = concatenate(b, {past_keys, k}, 2);
    v = concatenate(b, {past_values, v}, 2);
  }
  const Dims own = b.shape(q);
  const Expr keys = b.extent(k, 2);
  b.require_shape(k, {own[0], b.extent(k, 1), keys, own[3]}, "'k'");
  b.require_shape(v, {own[0], b.extent(k, 1), keys, b.extent(v, 3)}, "'v'");
  const Expr head = floor_div(index(1), b.divided(own[1], b.extent(k, 1), "the number of heads"));

  // What "qk_matmul_output_mode" chooses from.
  Buffers stages;
  const Dims shape = {own[0], own[1], own[2], keys};
  const double stated =
      call.has("scale") ? call.real("scale") : 1 / std::sqrt(as_int(own[3]).value_or(1));
  const Piece scale =
      call.has("scale") || as_int(own[3]) ? Piece(stated) : Piece(text("rsqrt({})", own[3]));
  const bool shrinks = ops::scales_first(stated, q, k);
  Buffer scores = b.define(wide, shape, "sum({}[i0, i1, i2, k0] * {}[i0, {}, i3, k0] for k0 < {})",
                           shrinks ? b.map(wide, "{} * {}", q, scale) : q, k, head, own[3]);
  if (!shrinks) scores = b.map(wide, "{} * {}", scores, scale);
  stages.push_back(scores);
  if (const double cap = call.real("softcap"); cap > 0) {
    scores = b.map(wide, "tanh({0} / {1}) * {1}", scores, cap);
  }
  stages.push_back(scores);
  const std::optional<Bias> bias = bias_of(b, call, wide, shape);
  if (bias) scores = b.map(wide, "{} + {}", scores, bias->value);
  stages.push_back(scores);
  if (call.type("softmax_precision", wide) == DType::f64) scores = b.cast(DType::f64, scores);
  const Buffer weights = b.cast(wide, softmax(b, scores->dtype, scores, {3}));
  stages.push_back(weights);
  Buffer y = b.define(wide, {own[0], own[1], own[2], b.extent(v, 3)},
                      "sum({}[i0, i1, i2, k0] * {}[i0, {}, k0, i3] for k0 < {})", weights,
                      b.computed_in(wide, v), head, keys);
  if (bias && bias->can_hide_all) {
    const Buffer peak = reduce(b, wide, bias->value, {"max", {rank_of(bias->value) - 1}});
    for (Buffer* result : {&y, &stages.back()}) {
      *result = b.map(wide, "0 if {} == -inf else {}", peak, *result);
    }
  }
  y = b.cast(type, y);
  if (rank_of(call["q"]) == 3) {
    y = b.reshape(transpose(b, y, {0, 2, 1, 3}), {own[0], own[2], own[1] * b.extent(v, 3)});
  }
  const int64_t stage = call.integer("qk_matmul_output_mode");
  if (stage < 0 || stage >= std::ssize(stages)) fail("'qk_matmul_output_mode' is {}", stage);
  return {y, k, v, b.cast(type, stages[stage])};
}

Buffers rotary_embedding(Builder& b, const Call& call) {
  const bool is_merged = rank_of(call.of_rank("x", 3, 4)) == 3;
  const Buffer x = is_merged ? split_axis(b, call["x"], 2, call.extent("num_heads")) : call["x"];
  const Dims shape = b.shape(x);
  const size_t time = is_merged ? 1 : 2;
  const Expr stated = call.extent("rotary_embedding_dim");
  const Expr turned = is_const(stated, 0) ? shape[3] : stated;
  b.require(le(turned, shape[3]), "'rotary_embedding_dim' is more than the size of a head");
  const Expr half = b.divided(turned, 2, "the rotated size");

  const Dims angles = {shape[0], shape[time], half};
  const auto table = [&](std::string_view name) {
    Buffer cache = call[name];
    if (const std::optional<Buffer> positions = call.optional("position_ids")) {
      b.require_rank(cache, 2, 2, text("'{}'", name));
      b.require_rank(*positions, 2, 2, "'position_ids'");
      cache = view(b, cache, b.shape(*positions) + Dims{b.extent(cache, 1)},
                   {read(*positions, indices(2)), index(2)});
    }
    b.require_rank(cache, 3, 3, text("'{}'", name));
    b.require(eq(b.extent(cache, 2), half), "'{}' must have {} columns", name, half);
    b.require_stretches({cache}, angles);
    return cache;
  };
  const Buffer cosines = table("cos_cache");
  const Buffer sines = table("sin_cache");

  const Expr i = index(3);
  const bool interleaves = call.flag("interleaved");
  const auto rotated = [&](const Expr& pair, std::string_view sign, const Expr& partner) {
    const Pieces angle = {index(0), index(time), pair};
    return text("{} * {} {} {} * {}", b.stretched({cosines}, angles, angle), read(x, indices(4)),
                sign, b.stretched({sines}, angles, angle), read_along(x, 3, partner));
  };
  const Expr pair = floor_div(i, 2);
  const std::string formula =
      interleaves ? text("({} if i3 % 2 == 0 else {})", rotated(pair, "-", pair * 2 + 1),
                         rotated(pair, "+", pair * 2))
                  : text("({} if i3 < {} else {})", rotated(i, "-", i + half), half,
                         rotated(i - half, "+", i - half));
  std::vector<std::string> turns;
  if (!b.same(turned, shape[3])) turns.push_back(text("i3 < {}", turned));
  const Buffer y = b.define(call.dtype(), shape, guarded(formula, turns, read(x, indices(4))));
  return {b.reshape(y, b.shape(call["x"]))};
}

constexpr Operator kAttentionOperators[] = {
    {"Attention", 23, "q:F k:F v:G mask:T? past_key:F? past_value:G? nonpad_kv_seqlen:I?@24..",
     "is_causal=0 kv_num_heads q_num_heads qk_matmul_output_mode=0 scale softcap=0 "
     "softmax_precision:type left_window_size=-1@25.. right_window_size=-1@25..",
     attention, "", "y present_key present_value qk_matmul_output"},
    {"RotaryEmbedding", 23, "x:F cos_cache:F sin_cache:F position_ids:I?",
     "interleaved=0 num_heads rotary_embedding_dim=0", rotary_embedding},
};

}  // namespace

Operators attention_operators() { return kAttentionOperators; }

}  // namespace tw::onnx
