#include "front/operators/random.h"

#include "support/hash.h"

namespace tw::ops {
namespace {

/// Number `count` of the SplitMix64 generator whose state starts at `key`.
Buffer drawn(Builder& b, const Buffer& key, const Dims& shape, const Expr& count) {
  Buffer bits = b.define(DType::u64, shape, "{} + u64({}) * 0x9e3779b97f4a7c15", key, count + 1);
  bits = b.map(DType::u64, "({0} ^ {0} >> 30) * 0xbf58476d1ce4e5b9", bits);
  bits = b.map(DType::u64, "({0} ^ {0} >> 27) * 0x94d049bb133111eb", bits);
  return b.map(DType::u64, "{0} ^ {0} >> 31", bits);
}

Buffer random_bits(Builder& b, const Dims& shape, uint64_t stream) {
  // By its label, so that it is the same whichever other nodes a model is compiled with.
  const std::string& label = b.space().label();
  const uint64_t own = hash_combine(hash_combine(hash_text(label), b.occurrence(label)), stream);
  Buffer key = drawn(b, b.seed(), {}, 0);
  key = drawn(b, b.map(DType::u64, "{} ^ {}", key, std::to_string(own)), {}, 0);
  for (const Expr& trip : b.flow().trips()) key = drawn(b, key, {}, trip);
  Expr position = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis)
    position = position * shape[axis] + index(axis);
  return drawn(b, key, shape, position);
}

}  // namespace

Buffer uniform(Builder& b, DType type, const Dims& shape, uint64_t stream) {
  const Buffer bits = random_bits(b, shape, stream);
  return type == DType::f64 ? b.map(type, "f64(i64({} >> 11)) * {}", bits, 0x1p-53)
                            : b.map(type, "f32(i32({} >> 40)) * {}", bits, 0x1p-24);
}

Buffer normal(Builder& b, DType type, const Dims& shape, uint64_t stream) {
  const Buffer radius = uniform(b, type, shape, stream);
  const Buffer angle = uniform(b, type, shape, stream);
  return b.map(type, "sqrt(-2 * log(1 - {})) * cos(2 * pi * {})", radius, angle);
}

}  // namespace tw::ops
