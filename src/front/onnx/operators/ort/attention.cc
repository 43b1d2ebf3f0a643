// ONNX Runtime's attention and rotary embeddings.
#include "front/operators/attention.h"

#include <array>

#include "front/onnx/operators/scales.h"
#include "front/operators/movement.h"
#include "front/operators/products.h"

namespace tw::onnx {
namespace {

/// Queries, keys and values, each as [batch, time, heads, size].
using Projections = std::array<Buffer, 3>;

/// From [batch, time, heads, size] to [batch, heads, time, size], or back.
Buffer swap_time_and_heads(Builder& b, const Buffer& x) { return transpose(b, x, {0, 2, 1, 3}); }

double real_or_zero(const Call& call, std::string_view name) {
  return call.has(name) ? call.real(name) : 0;
}

/// The three parts of [batch, time, columns], which have so many columns and heads.
Projections side_by_side(Builder& b, const Buffer& all, const Dims& widths, const Dims& heads) {
  b.require(eq(widths[0] + widths[1] + widths[2], b.extent(all, 2)),
            "the widths {} do not add up to that of {}", widths, b.shape(all));
  Projections parts;
  Expr start = 0;
  for (size_t i = 0; i < parts.size(); start = start + widths[i++])
    parts.at(i) = split_axis(b, slice(b, all, 2, start, widths[i]), 2, heads[i]);
  return parts;
}

/// The cosines and the sines of `shape`, which is [batch, time, pairs]. `position` is a formula
/// over the first two indices.
Buffers angles_at(Builder& b, const Call& call, const Dims& shape, const Piece& position) {
  return mapped(std::array{"cos_cache", "sin_cache"}, [&](std::string_view name) {
    const Buffer table = call.of_rank(name, 2);
    b.require(le(shape[2], b.extent(table, 1)), "'{}' must have {} columns", name, shape[2]);
    return view(b, table, shape, {position, index(2)});
  });
}

Buffers rotary_embedding(Builder& b, const Call& call) {
  if (call.flag("is_packed_batching")) fail("packed batching is not supported");
  const Buffer given = call.of_rank("x", 3, 4);
  const Expr turned = call.extent("rotary_embedding_dim");
  const Expr pairs = is_const(turned, 0) ? b.extent(call.of_rank("cos_cache", 2), 1)
                                         : b.divided(turned, 2, "the rotated size");
  Expr heads = call.extent("num_heads");
  if (is_const(heads, 0) && rank_of(given) == 3)
    heads = b.divided(b.extent(given, 2), pairs * 2, "the hidden size");
  const Buffer x =
      rank_of(given) == 3 ? split_axis(b, given, 2, heads) : swap_time_and_heads(b, given);
  const Buffer positions = call.of_rank("position_ids", 0, 2);
  const std::string position =
      rank_of(positions) < 2
          ? text("i64({}) + i1", b.scalar(positions))
          : read(call.of_shape("position_ids", part(b.shape(x), 0, 2)), indices(2));
  const Buffers angles = angles_at(b, call, part(b.shape(x), 0, 2) + Dims{pairs}, position);
  const Buffer y = rotated(b, x, angles[0], angles[1], call.flag("interleaved"));
  return {rank_of(given) == 3 ? b.reshape(y, b.shape(given)) : swap_time_and_heads(b, y)};
}

void add_attention_bias(Builder& b, const Call& call, Attention& attention) {
  if (!call.has("attention_bias")) return;
  const Buffer bias = call.of_rank("attention_bias", 4);
  const Dims own = b.shape(attention.q);
  const Dims shape = {own[0], own[2], own[1], attention.keys};
  b.require_stretches({bias}, shape);
  const auto [batch, head, query, key] = score_index();
  attention.biases.push_back(b.stretched({bias}, shape, {batch, head, query, key}));
}

class GroupQueryAttention {
 public:
  GroupQueryAttention(Builder& b, const Call& call)
      : b_(b),
        call_(call),
        parts_(project()),
        batch_(b.extent(parts_[0], 0)),
        fresh_(b.extent(parts_[0], 1)),
        total_(call.extent("total_sequence_length")),
        last_(b.reshape(call["seqlens_k"], {batch_})),
        start_(b.map(DType::i64, "max(i64({}) + 1 - {}, 0)", last_, fresh_)) {}

  Buffers convert() && {
    if (call_.flag("do_rotary")) rotate();
    Attention attention = {.q = parts_[0],
                           .k = present("past_key", parts_[1]),
                           .v = present("past_value", parts_[2]),
                           .keys = total_,
                           .scale = real_or_zero(call_, "scale"),
                           .softcap = real_or_zero(call_, "softcap"),
                           .ends = b_.map(DType::i64, "{} + {}", start_, fresh_)};
    const ScoreIndex at = score_index();
    const std::string place = text("{} + {}", read(start_, {at.batch}), at.query);
    // The first follows from the second, but is known before the call.
    attention.visible = {text("{} <= {}", at.key, b_.simplified(total_ - fresh_) + at.query),
                         text("{} <= {}", at.key, place)};
    if (!call_.flag("causal"))
      attention.visible = {text("{} <= i64({})", at.key, read(last_, {at.batch}))};
    if (const int64_t window = call_.integer("local_window_size"); window > 0)
      attention.visible.push_back(text("{} > {} - {}", at.key, place, window));
    add_attention_bias(b_, call_, attention);
    const Dims heads = {b_.extent(parts_[0], 2)};
    if (call_.has("head_sink")) {
      attention.sinks = call_.of_shape("head_sink", heads);
    } else if (call_.integer("smooth_softmax") == 1) {
      attention.sinks = b_.define(DType::f32, heads, "0");
    }
    return {b_.cast(call_.dtype(), attend(b_, attention)), attention.k, attention.v};
  }

 private:
  Projections project() const {
    for (const std::string_view name :
         {"qk_output", "sliding_window_cache", "kv_cache_bit_width"}) {
      if (call_.flag(name)) fail("'{}' is not supported", name);
    }
    if (call_.word("k_quant_type") != "NONE" || call_.word("v_quant_type") != "NONE")
      fail("a quantized cache is not supported");
    const Dims heads = {call_.extent("num_heads"), call_.extent("kv_num_heads"),
                        call_.extent("kv_num_heads")};
    const Buffer q = call_.of_rank("q", 3);
    if (call_.has("k") || call_.has("v")) {
      return {split_axis(b_, q, 2, heads[0]), split_axis(b_, call_.of_rank("k", 3), 2, heads[1]),
              split_axis(b_, call_.of_rank("v", 3), 2, heads[2])};
    }
    const Expr size = b_.divided(b_.extent(q, 2), heads[0] + heads[1] * 2, "the packed size");
    return side_by_side(b_, q, mapped(heads, [&](const Expr& own) { return own * size; }), heads);
  }

  void rotate() {
    std::string position = text("{} + i1", read(start_, {index(0)}));
    if (call_.has("position_ids")) {
      const Buffer given = call_.of_rank("position_ids", 2);
      b_.require(eq(b_.extent(given, 0), batch_), "'position_ids' must have {} rows", batch_);
      // The first prompt takes just the first of them.
      position =
          text("(i64({0}[0, 0]) + i1 if {1} == {2} else i64({0}[i0, i1]))", given, total_, fresh_);
    }
    const Expr pairs = b_.extent(call_.of_rank("cos_cache", 2), 1);
    const Buffers angles = angles_at(b_, call_, {batch_, fresh_, pairs}, position);
    for (const size_t i : {0, 1})
      parts_.at(i) =
          rotated(b_, parts_.at(i), angles[0], angles[1], call_.flag("rotary_interleaved"));
  }

  /// A past that is as long as the total already has room for what is new.
  Buffer present(std::string_view name, const Buffer& fresh) const {
    const Dims own = b_.shape(fresh);
    b_.require_shape(fresh, with(with(own, 0, batch_), 1, fresh_), "what is new of a cache");
    Dims shape = {own[0], own[2], total_, own[3]};
    Buffer cache;
    if (call_.has(name)) {
      shape[2] = b_.extent(call_.of_rank(name, 4), 2);
      cache = call_.of_shape(name, shape);
    } else {
      cache = b_.define(fresh->dtype, shape, "0");
    }
    if (!b_.proves(le(total_, shape[2]))) {
      if (!as_int(total_))
        b_.require(eq(total_, shape[2] + fresh_), "the total length must be {} + {}", shape[2],
                   fresh_);
      cache = pad(b_, cache, {{0, b_.simplified(total_ - shape[2])}, {}}, 0);
    }
    b_.require(le(fresh_, total_), "the total length {} is less than {}", total_, fresh_);
    Ranges ranges;
    const Pieces at = ranges.add_all(own);
    return b_.update(cache, {at[0], at[2], text("{} + {}", read(start_, {at[0]}), at[1]), at[3]},
                     "=", read(fresh, at), ranges);
  }

  Builder& b_;
  const Call& call_;
  Projections parts_;
  Expr batch_;
  Expr fresh_;  ///< The number of new tokens.
  Expr total_;
  Buffer last_;   ///< For each sequence, the position of its last token
  Buffer start_;  ///< and that of its first new one.
};

Buffers group_query_attention(Builder& b, const Call& call) {
  return GroupQueryAttention(b, call).convert();
}

/// The condition under which the input "mask" lets a query see a key.
std::string unmasked(Builder& b, const Call& call, const Attention& attention) {
  const Buffer mask = call.of_rank("mask", 1, 3);
  const auto [batch, head, query, key] = score_index();
  const Dims scores = {b.extent(attention.q, 0), b.extent(attention.q, 1), attention.keys};
  if (rank_of(mask) == 3)
    return text("{} > 0", read(call.of_shape("mask", scores), {batch, query, key}));
  if (rank_of(mask) == 2) {
    b.require_stretches({mask}, {scores[0], scores[2]});
    return text("{} > 0", b.stretched({mask}, {scores[0], scores[2]}, {batch, key}));
  }
  // It has where each sequence ends, and perhaps then where each starts.
  std::string before_end = text("{} < i64({})", key, read(mask, {batch}));
  if (b.same(b.extent(mask, 0), scores[0] * 2))
    return text("i64({}) <= {}", read(mask, {batch + scores[0]}), before_end);
  if (!b.same(b.extent(mask, 0), scores[0] * 3 + 2)) call.of_shape("mask", {scores[0]});
  return before_end;
}

/// `k` and `v` have the heads before the time, and the past already.
Buffer attend_under_mask(Builder& b, const Call& call, const Buffer& q, const Buffer& k,
                         const Buffer& v, const Expr& past) {
  Attention attention = {q, k, v, b.extent(k, 2), real_or_zero(call, "scale")};
  if (call.has("mask")) {
    attention.biases.push_back(
        text("(0.0 if {} else {})", unmasked(b, call, attention), call.real("mask_filter_value")));
  }
  add_attention_bias(b, call, attention);
  if (call.flag("unidirectional")) {
    const ScoreIndex at = score_index();
    // A lone query sees every key.
    const Expr others = b.choose(b.indicator(le(b.extent(q, 1), 1)), attention.keys, past);
    attention.visible = {text("{} <= {}", at.key, others + at.query)};
  }
  return attend(b, attention);
}

Projections separate_projections(Builder& b, const Call& call) {
  const Expr heads = call.extent("num_heads");
  const auto member = [&](const Buffer& packed, int64_t count, int64_t which) {
    const Dims own = b.shape(packed);
    b.require_shape(packed, {own[0], own[1], heads, count, own[4]}, "the packed input");
    return view(b, packed, {own[0], own[1], heads, own[4]}, indices(3) + Pieces{which, index(3)});
  };
  const Buffer q = call.of_rank("q", 3, 5);
  if (rank_of(q) == 5) return {member(q, 3, 0), member(q, 3, 1), member(q, 3, 2)};
  const Buffer queries = split_axis(b, call.of_rank("q", 3), 2, heads);
  const Buffer k = call.of_rank("k", 3, 5);
  if (rank_of(k) == 5) return {queries, member(k, 2, 0), member(k, 2, 1)};
  const Buffer v = call.of_rank("v", rank_of(k));
  if (rank_of(k) == 4) return {queries, swap_time_and_heads(b, k), swap_time_and_heads(b, v)};
  return {queries, split_axis(b, k, 2, heads), split_axis(b, v, 2, heads)};
}

Buffers multi_head_attention(Builder& b, const Call& call) {
  Projections parts = separate_projections(b, call);
  // Keys that come by heads have had their bias.
  const size_t biased = !call.has("bias") ? 0 : call.has("k") && rank_of(call["k"]) == 4 ? 1 : 3;
  Expr start = 0;
  for (size_t i = 0; i < biased; ++i) {
    const Dims own = b.shape(parts.at(i));
    const Buffer bias = call.of_rank("bias", 1);
    b.require(le(start + own[2] * own[3], b.extent(bias, 0)), "'bias' is too short");
    parts.at(i) = b.define(call.dtype(), own, "{} + {}", read(parts.at(i), indices(4)),
                           read(bias, {start + index(2) * own[3] + index(3)}));
    start = start + own[2] * own[3];
  }
  Buffer k = swap_time_and_heads(b, parts[1]);
  Buffer v = swap_time_and_heads(b, parts[2]);
  Expr past = 0;
  if (call.has("past_key") || call.has("past_value")) {
    past = b.extent(call.of_rank("past_key", 4), 2);
    k = concatenate(b, {call["past_key"], k}, 2);
    v = concatenate(b, {call.of_rank("past_value", 4), v}, 2);
  }
  return {b.cast(call.dtype(), attend_under_mask(b, call, parts[0], k, v, past)), k, v};
}

/// `all` has the queries, the keys and the values side by side, still without their bias.
Buffers attend_to_projections(Builder& b, const Call& call, DType type, Buffer all) {
  for (const std::string_view name : {"do_rotary", "past_present_share_buffer"}) {
    if (call.flag(name)) fail("'{}' is not supported", name);
  }
  const Expr width = b.extent(all, 2);
  if (call.has("bias")) all = b.map(type, "{} + {}", all, call.of_shape("bias", {width}));
  Dims widths = call.extents("qkv_hidden_sizes");
  if (widths.empty()) widths.assign(3, b.divided(width, 3, "the width of the weights"));
  if (widths.size() != 3) fail("'qkv_hidden_sizes' must hold 3 values");
  const Projections parts =
      side_by_side(b, b.cast(type, all), widths, Dims(3, call.extent("num_heads")));
  Buffers caches = {swap_time_and_heads(b, parts[1]), swap_time_and_heads(b, parts[2])};
  Expr past = 0;
  if (call.has("past")) {
    const Dims own = b.shape(call.of_rank("past", 5));
    past = own[3];
    for (size_t i = 0; i < 2; ++i) {
      const Buffer old =
          view(b, call.of_shape("past", with(own, 0, 2)), part(own, 1, 5), Pieces{i} + indices(4));
      caches[i] = concatenate(b, {old, caches[i]}, 2);
    }
  }
  const Buffer y = b.cast(type, attend_under_mask(b, call, parts[0], caches[0], caches[1], past));
  if (!call.wants(1)) return {y};
  const auto stackable = [&](const Buffer& x) { return b.reshape(x, Dims{1} + b.shape(x)); };
  return {y, concatenate(b, mapped(caches, stackable), 0)};
}

Buffers projected_attention(Builder& b, const Call& call) {
  return attend_to_projections(
      b, call, call.dtype(),
      matrix_product(b, arithmetic_type(call.dtype()), {call.of_rank("x", 3)},
                     {call.of_rank("weights", 2)}));
}

Buffers quantized_attention(Builder& b, const Call& call) {
  call.of_rank("a", 3);
  call.of_rank("b", 2);
  return attend_to_projections(
      b, call, call["bias"]->dtype,
      scaled_sums(b, call, integer_matrix_product(b, call), call["a_scale"]));
}

constexpr Operator kAttentionOperators[] = {
    {"com.microsoft.Attention", 1, "x:F weights:F bias:F? mask:I? past:F? attention_bias:F?",
     "do_rotary=0 mask_filter_value=-10000 num_heads past_present_share_buffer=0 qkv_hidden_sizes "
     "rotary_embedding_dim scale unidirectional=0",
     projected_attention, "", "y present", "No rotation or shared buffer."},
    {"com.microsoft.GroupQueryAttention", 1,
     "q:F k:F? v:F? past_key:F? past_value:F? seqlens_k:I #total_sequence_length:J cos_cache:F? "
     "sin_cache:F? position_ids:K? attention_bias:F? head_sink:F?",
     "causal=1 do_rotary=0 k_quant_type=NONE kv_cache_bit_width=0 kv_num_heads "
     "local_window_size=-1 num_heads qk_norm_epsilon qk_output=0 rotary_interleaved=0 scale "
     "sliding_window_cache=0 smooth_softmax=-1 softcap v_quant_type=NONE",
     group_query_attention, "", "y present_key present_value",
     "No quantized or windowed cache, and no output of the scores. Results at padded positions "
     "are not ONNX Runtime's."},
    {"com.microsoft.MultiHeadAttention", 1,
     "q:F k:F? v:F? bias:F? mask:I? attention_bias:F? past_key:F? past_value:F?",
     "mask_filter_value=-10000 num_heads scale unidirectional=0", multi_head_attention, "",
     "y present_key present_value"},
    {"com.microsoft.QAttention", 1,
     "a:Q b:R bias:F a_scale:F b_scale:F mask:I? a_zero_point:Q? b_zero_point:R? past:F?",
     "do_rotary=0 mask_filter_value=-10000 num_heads past_present_share_buffer=0 scale "
     "unidirectional=0",
     quantized_attention, "", "y present", "No rotation or shared buffer."},
    {"com.microsoft.RotaryEmbedding", 1, "x:F position_ids:I cos_cache:F sin_cache:F",
     "interleaved=0 is_packed_batching=0 num_heads=0 rotary_embedding_dim=0 scale",
     rotary_embedding},
};

}  // namespace

Operators ort_attention_operators() { return kAttentionOperators; }

}  // namespace tw::onnx
