// The attributes that convolutions and pools share.
#pragma once

#include "front/onnx/call.h"
#include "front/operators/windows.h"

namespace tw::onnx {

constexpr std::string_view kConvolutionAttributes =
    "auto_pad=NOTSET|SAME_UPPER|SAME_LOWER|VALID dilations group=1 kernel_shape pads strides";

/// A window for each of `taps`, with the stated strides, dilations and pads, but no places yet.
Windows stated_windows(const Builder& b, const Call& call, const Dims& taps);
/// The same as they slide over `x`, which is [batch, channels, ...]. A pool's may have no places,
/// as in other runtimes, but a convolution's must have one.
Windows sliding_windows(const Builder& b, const Call& call, const Buffer& x, const Dims& taps,
                        int64_t least_places);
/// The taps of a convolution's weights, which must fit the input and "kernel_shape".
Dims taps_of(const Builder& b, const Call& call, const Buffer& x, const Buffer& weights);
/// Adds the input "bias" to each channel of `x`, if it is given.
Buffer with_bias(Builder& b, const Call& call, DType type, const Buffer& x);

}  // namespace tw::onnx
