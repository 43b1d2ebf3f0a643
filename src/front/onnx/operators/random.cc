// Operators that draw random numbers.
#include "front/operators/random.h"

#include <bit>

#include "front/onnx/call.h"
#include "front/operators/reductions.h"

namespace tw::onnx {
namespace {

uint64_t stream_of(const Call& call) {
  return call.has("seed") ? std::bit_cast<uint64_t>(call.real("seed")) : 0;
}

/// The operator's detail is the name of its distribution.
Buffers draw(Builder& b, const Call& call) {
  const DType type = call.type("dtype", call.has("x") ? call.dtype() : DType::f32);
  if (!is_float(type)) fail("'dtype' must be a float type");
  if (!call.has("x") && !call.has("shape")) fail("'shape' is missing");
  const Dims shape = call.has("x") ? b.shape(call["x"]) : call.extents("shape");
  const DType wide = arithmetic_type(type);
  if (call.op().detail == "normal") {
    return {b.map(type, "{} * {} + {}", normal(b, wide, shape, stream_of(call)), call.real("scale"),
                  call.real("mean"))};
  }
  return {b.map(type, "{} * {} + {}", uniform(b, wide, shape, stream_of(call)),
                call.real("high") - call.real("low"), call.real("low"))};
}

Buffers bernoulli(Builder& b, const Call& call) {
  const DType type = call.type("dtype", call.dtype());
  const Buffer chances =
      uniform(b, arithmetic_type(call.dtype()), b.shape(call["x"]), stream_of(call));
  return {b.map(type, "{}({} < {})", type, chances, call["x"])};
}

/// The class at which the running sum of the weights passes a uniform share of their total.
Buffers multinomial(Builder& b, const Call& call) {
  const Buffer logits = call.of_rank("x", 2);
  const DType type = call.type("dtype", DType::i32);
  if (!is_integer(type)) fail("'dtype' must be an integer type");
  const DType wide = arithmetic_type(call.dtype());
  const Expr classes = b.extent(logits, 1);
  b.require(lt(0, classes), "there are no classes");
  const Buffer sums = scan(
      b, b.map(wide, "exp({} - {})", logits, reduce(b, wide, logits, {"max", {1}})), 1, "{} + {}");
  const Buffer shares =
      uniform(b, wide, {b.extent(logits, 0), call.extent("sample_size")}, stream_of(call));
  return {b.define(type, b.shape(shares),
                   "{0}(sum(i64({1}[i0, k0] <= {2}[i0, i1] * {1}[i0, {3}]) for k0 < {3}))", type,
                   sums, shares, classes - 1)};
}

constexpr Operator kRandomOperators[] = {
    {"Bernoulli", 15, "x:F", "dtype:type seed", bernoulli},
    {"Multinomial", 7, "x:F", "dtype:type sample_size=1 seed", multinomial},
    {"RandomNormal", 1, "", "dtype:type mean=0 scale=1 seed shape", draw, "normal"},
    {"RandomNormalLike", 1, "~x:T", "dtype:type mean=0 scale=1 seed", draw, "normal"},
    {"RandomUniform", 1, "", "dtype:type high=1 low=0 seed shape", draw, "uniform"},
    {"RandomUniformLike", 1, "~x:T", "dtype:type high=1 low=0 seed", draw, "uniform"},
};

}  // namespace

Operators random_operators() { return kRandomOperators; }

}  // namespace tw::onnx
