#include "front/onnx/operators/windows.h"

#include "program/limits.h"
#include "support/lists.h"

namespace tw::onnx {
namespace {

/// Small enough that no position overflows.
constexpr int64_t kLargestStep = 1 << 20;

std::vector<int64_t> per_axis(const Call& call, std::string_view name, size_t count,
                              int64_t least) {
  std::vector<int64_t> values = call.integers(name);
  if (values.empty()) values.assign(count, least);
  require_length(values, count, name);
  for (const int64_t value : values) {
    if (value < least || value > kLargestStep) {
      fail("'{}' holds {}, but must be within {}..{}", name, value, least, kLargestStep);
    }
  }
  return values;
}

}  // namespace

Windows stated_windows(const Builder& b, const Call& call, const Dims& taps) {
  const size_t count = taps.size();
  const std::vector<int64_t> strides = per_axis(call, "strides", count, 1);
  const std::vector<int64_t> dilations = per_axis(call, "dilations", count, 1);
  const std::vector<int64_t> pads = per_axis(call, "pads", 2 * count, 0);
  const std::string_view automatic = call.word("auto_pad");
  const bool is_stated = automatic.empty() || automatic == "NOTSET";
  if (!is_stated && any_of(pads, [](int64_t amount) { return amount != 0; })) {
    fail("it has both 'auto_pad' and 'pads'");
  }
  return mapped(axes_between(0, count), [&](size_t i) {
    b.require(lt(0, taps[i]), "the kernel {} is empty", taps);
    return Window{taps[i], strides[i], dilations[i], {pads[i], pads[count + i]}};
  });
}

Windows sliding_windows(const Builder& b, const Call& call, const Buffer& x, const Dims& taps,
                        int64_t least_places) {
  if (taps.empty()) fail("'kernel_shape' is missing");
  b.require_rank(x, taps.size() + 2, taps.size() + 2, "the input");
  Windows windows = stated_windows(b, call, taps);
  const std::string_view automatic = call.word("auto_pad");
  for (size_t i = 0; i < windows.size(); ++i) {
    Window& window = windows[i];
    const Expr extent = b.extent(x, i + 2);
    if (automatic.starts_with("SAME")) {
      window.places = ceil_div(extent, window.stride);
      const Expr total =
          b.simplified(max((window.places - 1) * window.stride + window.span() - extent, 0));
      const Expr before = floor_div(automatic == "SAME_UPPER" ? total : total + 1, 2);
      window.padding = {b.simplified(before), b.simplified(total - before)};
    } else {
      const Expr end = window.padding.before + extent;
      const Expr room = end + window.padding.after - window.span();
      window.places = floor_div(room, window.stride) + 1;
      if (call.flag("ceil_mode") && automatic != "VALID") {
        // A window may hang over the end, but may not start in the padding.
        window.places = min(ceil_div(room, window.stride) + 1, ceil_div(end, window.stride));
      }
      b.require(le(least_places, window.places), "the kernel {} is larger than the input {}", taps,
                b.shape(x));
    }
    window.places = b.simplified(window.places);
  }
  return windows;
}

Dims taps_of(const Builder& b, const Call& call, const Buffer& x, const Buffer& weights) {
  b.require_rank(x, 3, kMaxRank / 2 + 2, "the input");
  b.require_rank(weights, rank_of(x), rank_of(x), "the weights' tensor");
  Dims taps = part(b.shape(weights), 2, rank_of(x));
  const Dims stated = call.extents("kernel_shape");
  if (!stated.empty() && !b.same(stated, taps)) {
    fail("'kernel_shape' is {}, but the weights have the shape {}", b.describe(stated),
         b.describe(b.shape(weights)));
  }
  return taps;
}

Buffer with_bias(Builder& b, const Call& call, DType type, const Buffer& x) {
  if (!call.has("bias")) return x;
  const Buffer bias = call.of_shape("bias", {b.extent(x, 1)});
  return b.map(type, "{} + {}", x, Aligned{is_float(type) ? bias : b.cast(type, bias), 1});
}

}  // namespace tw::onnx
