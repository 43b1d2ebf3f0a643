// Weights of a few bits, with a scale for each block.
#include "front/onnx/call.h"
#include "front/operators/movement.h"
#include "front/operators/quantization.h"
#include "program/limits.h"
#include "support/integers.h"

namespace tw::onnx {
namespace {

int64_t bits_of(const Call& call) {
  const int64_t bits = call.integer("bits");
  if (bits != 2 && bits != 4 && bits != 8) fail("'bits' is {}, but must be 2, 4 or 8", bits);
  return bits;
}

int64_t block_of(const Call& call) {
  const int64_t block = call.integer("block_size");
  if (block < 8 || block > kMaxExtent || block % 8 != 0)
    fail("'block_size' is {}, but must be a multiple of 8", block);
  return block;
}

/// Of `shape`, from bytes in which each row of it is padded to a whole one.
Buffer padded_codes(Builder& b, const Buffer& bytes, const Dims& shape, int64_t bits,
                    std::string_view what) {
  const size_t last = shape.size() - 1;
  const Dims whole = with(shape, last, b.simplified(ceil_div(shape[last], 8 / bits) * (8 / bits)));
  b.require(eq(b.count(bytes) * (8 / bits), product(whole)),
            "{} has the shape {}, which is not that of {} integers of {} bits", what,
            b.shape(bytes), shape, bits);
  return slice(b, unpacked(b, bytes, whole, bits), last, 0, shape[last]);
}

Buffers matmul_of_bits(Builder& b, const Call& call) {
  const DType wide = arithmetic_type(call.dtype());
  const int64_t bits = bits_of(call);
  const int64_t block = block_of(call);
  if (call.flag("weight_prepacked")) fail("its weights are packed for a GPU's kernel");
  if (call.has("g_idx")) fail("the input 'g_idx' is not supported");
  if (call["b"]->dtype != DType::u8) fail("'b' must be u8");
  const Buffer x = call.of_rank("a", 1, kMaxRank);
  const size_t last = rank_of(x) - 1;
  const Expr terms = call.extent("K");
  b.require(eq(b.extent(x, last), terms), "'a' is {}, but K is {}", b.shape(x), terms);
  const Dims blocks = {call.extent("N"), ceil_div(terms, block)};
  b.require_valid(wide, blocks);
  const Dims shape = {blocks[0], blocks[1] * block};
  b.require_valid(wide, shape);
  const auto for_weights = [&](const Buffer& parameter) {
    return Aligned{repeated_in_blocks(b, b.reshape(parameter, blocks), shape, 1, block)};
  };
  Piece zero = 1 << (bits - 1);
  if (const std::optional<Buffer> given = call.optional("zero_points")) {
    if (given.value()->dtype != DType::u8 && given.value()->dtype != call.dtype())
      fail("'zero_points' must be u8, or of the type of 'a'");
    zero = for_weights(is_float(given.value()->dtype)
                           ? *given
                           : padded_codes(b, *given, blocks, bits, "'zero_points'"));
  }
  const Buffer weights = dequantized(b, wide, padded_codes(b, call["b"], shape, bits, "'b'"),
                                     for_weights(call["scales"]), zero);
  const std::string sum = text("sum({} * {} for k0 < {})",
                               read_along(pad(b, x, {{0, shape[1] - terms}}, 0), last, "k0"),
                               read(weights, {index(last), "k0"}), shape[1]);
  const Dims result = with(b.shape(x), last, shape[0]);
  constexpr int64_t kLevelOfBytes = 4;
  const Buffer y =
      b.define_product(wide, result, sum, call.integer("accuracy_level") == kLevelOfBytes);
  if (!call.has("bias")) return {b.cast(call.dtype(), y)};
  return {b.map(call.dtype(), "{} + {}", y, call.of_shape("bias", {shape[0]}))};
}

Buffers gather_blocks(Builder& b, const Call& call) {
  Buffer codes = call.of_rank("data", 1, kMaxRank);
  const size_t rank = rank_of(codes);
  const size_t axis = call.axis("gather_axis", rank);
  const size_t blocked = call.axis("quantize_axis", rank);
  const int64_t block = block_of(call);
  const Buffer scales = call.of_rank("scales", rank);
  std::optional<Buffer> zeros = call.optional("zero_points");
  std::optional<Piece> zero;
  Dims shape = b.shape(codes);
  if (call.small("data") == nullptr) {
    if (codes->dtype != DType::u8) fail("'data' must be int4, uint4 or u8");
    const int64_t bits = bits_of(call);
    shape.back() = shape.back() * (8 / bits);
    codes = unpacked(b, codes, shape, bits);
    if (zeros) zeros = padded_codes(b, *zeros, b.shape(scales), bits, "'zero_points'");
    zero = 1 << (bits - 1);
  }
  if (zeros) zero = Aligned{repeated_in_blocks(b, *zeros, shape, blocked, block)};
  const Buffer table = dequantized(b, arithmetic_type(scales->dtype), codes,
                                   {repeated_in_blocks(b, scales, shape, blocked, block)}, zero);

  const Buffer positions = wrapped(b, call["indices"], shape[axis]);
  const size_t after = axis + rank_of(positions);
  const Dims result = part(shape, 0, axis) + b.shape(positions) + part(shape, axis + 1, rank);
  const Pieces at =
      indices(axis) + Pieces{read(positions, indices(axis, after))} + indices(after, result.size());
  return {b.define(scales->dtype, result, read(table, at))};
}

constexpr Operator kBlockOperators[] = {
    {"com.microsoft.GatherBlockQuantized", 1, "data:Q indices:I scales:F zero_points:Q?",
     "bits=4 block_size=128 gather_axis=0 quantize_axis=1", gather_blocks},
    {"com.microsoft.MatMulNBits", 1, "a:F b:Q scales:F zero_points:T? g_idx:I? bias:F?",
     "K N accuracy_level=0 bits=4 block_size weight_prepacked=0", matmul_of_bits, "", "y",
     "At level 4, `a` is [rounded to bytes](language-models.md#quantized-weights). No `g_idx`."},
};

}  // namespace

Operators ort_block_operators() { return kBlockOperators; }

}  // namespace tw::onnx
