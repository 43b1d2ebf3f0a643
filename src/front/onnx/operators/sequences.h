// Sequences of tensors, in the two forms that a `Value` has for them.
#pragma once

#include "front/onnx/call.h"

namespace tw::onnx {

/// The same sequence as rows. A list must not be empty.
Value as_rows(Builder& b, const Value& sequence);
/// The items, which must have one shape, along a new first axis.
Buffer stack_of(Builder& b, const Value& sequence);
/// The sequence of a tensor's slices along its first axis.
Value unstacked(Builder& b, const Buffer& stack);
/// The items of both, in order.
Value chained(Builder& b, const Value& first, const Value& second);

}  // namespace tw::onnx
