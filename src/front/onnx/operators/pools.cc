// Pools, and the operators that undo a window's reading.
#include "front/onnx/operators/windows.h"
#include "front/operators/reductions.h"
#include "program/limits.h"
#include "support/lists.h"

namespace tw::onnx {
namespace {

Windows pool_windows(const Builder& b, const Call& call) {
  const Buffer x = call.of_rank("x", 3, kMaxRank / 2 + 2);
  return sliding_windows(b, call, x, call.extents("kernel_shape"), 0);
}

/// For each of the `peaks`, the first place in the flattened input that has it.
Buffer flat_peak_positions(Builder& b, const Call& call, const Windows& windows,
                           const Buffer& peaks) {
  const Buffer x = call["x"];
  const Dims shape = b.shape(x);
  const size_t rank = shape.size();
  const Buffer first = peak_positions(b, x, windows, peaks);
  const Expr plane = b.count(x, 2, rank);
  std::string within = "{0}";
  if (call.flag("storage_order")) {
    within = joined(mapped(axes_between(2, rank),
                           [&](size_t axis) {
                             return text("{} // {} % {} * {}", "{0}", b.count(x, axis + 1, rank),
                                         shape[axis], b.count(x, 2, axis));
                           }),
                    " + ");
  }
  return b.map(DType::i64, "{1} + " + within, first, (index(0) * shape[1] + index(1)) * plane);
}

Buffers max_pool(Builder& b, const Call& call) {
  const Windows windows = pool_windows(b, call);
  const Buffer peaks = pool(b, call.dtype(), call["x"], windows, "max", lowest(call.dtype()));
  if (!call.wants(1)) return {peaks};
  return {peaks, flat_peak_positions(b, call, windows, peaks)};
}

Buffers average_pool(Builder& b, const Call& call) {
  const Windows windows = pool_windows(b, call);
  const bool counts_padding = call.flag("count_include_pad");
  const auto is_dilated = [](const Window& window) { return window.dilation > 1; };
  if (counts_padding && call.flag("ceil_mode") && any_of(windows, is_dilated) &&
      hangs_over(b, call["x"], windows)) {
    fail(
        "releases of ONNX disagree on the divisor of a dilated window that hangs over the padding");
  }
  return {mean_pool(b, call["x"], windows, counts_padding)};
}

/// The root of a sum of powers. `sum` is given the pattern of a term.
Buffer lp_norm(Builder& b, const Call& call, FunctionRef<Buffer(std::string_view)> sum) {
  const int64_t p = call.integer("p");
  if (p < 1) fail("'p' is {}", p);
  const Buffer total = sum(text("abs({}) ** {}", "{0}", p));
  return b.map(call.dtype(), "{} ** {}", total, 1 / static_cast<double>(p));
}

Buffers lp_pool(Builder& b, const Call& call) {
  return {lp_norm(b, call, [&](std::string_view term) {
    return pool(b, arithmetic_type(call.dtype()), call["x"], pool_windows(b, call), "sum", 0, term);
  })};
}

Axes spatial_axes(const Call& call) {
  return axes_between(2, rank_of(call.of_rank("x", 2, kMaxRank)));
}

Buffers global_max(Builder& b, const Call& call) {
  return {reduce(b, call.dtype(), call["x"], {"max", spatial_axes(call)})};
}

Buffers global_average(Builder& b, const Call& call) {
  return {mean(b, call.dtype(), call["x"], {"sum", spatial_axes(call)})};
}

Buffers global_lp(Builder& b, const Call& call) {
  return {lp_norm(b, call, [&](std::string_view term) {
    return reduce(b, arithmetic_type(call.dtype()), call["x"],
                  {"sum", spatial_axes(call), true, term});
  })};
}

Buffers max_unpool(Builder& b, const Call& call) {
  const Windows windows = stated_windows(b, call, call.extents("kernel_shape"));
  const Buffer x = call.of_rank("x", windows.size() + 2);
  const Buffer positions = call.of_shape("indices", b.shape(x));
  Dims shape = b.shape(x);
  for (size_t i = 0; i < windows.size(); ++i) {
    const Window& window = windows[i];
    shape[i + 2] = (shape[i + 2] - 1) * window.stride + window.span() - window.padding.before -
                   window.padding.after;
  }
  if (call.has("output_shape") && !b.same(call.extents("output_shape"), shape)) {
    fail("releases of ONNX disagree on what the indices mean if 'output_shape' is not {}",
         b.describe(shape));
  }
  b.require_valid(call.dtype(), shape);
  Ranges ranges;
  const Pieces here = ranges.add_all(b.shape(x));
  const Buffer flat = b.update(b.define(call.dtype(), {product(shape)}, "0.0"),
                               {read(positions, here)}, "=", read(x, here), ranges);
  return {b.reshape(flat, shape)};
}

Buffers columns_to_image(Builder& b, const Call& call) {
  const Dims image = call.extents("image_shape");
  const Dims block = call.extents("block_shape");
  const Buffer x = call.of_rank("x", 3);
  if (image.size() != block.size() || image.size() > kMaxRank / 2) {
    fail("'image_shape' and 'block_shape' must have one length, of at most {}", kMaxRank / 2);
  }
  b.require_valid(call.dtype(), image);
  b.require_valid(call.dtype(), block);
  Ranges taps;
  Expr row = index(1);
  Expr column = 0;
  Expr columns = 1;
  std::vector<std::string> reached;
  const Windows windows = stated_windows(b, call, block);
  for (size_t i = 0; i < windows.size(); ++i) {
    const Window& window = windows[i];
    const Expr room = image[i] + window.padding.before + window.padding.after - window.span();
    const Expr places = b.simplified(max(floor_div(room, window.stride) + 1, 0));
    const Expr tap = taps.add(window.taps);
    row = row * window.taps + tap;
    column = column * places + window.place_reaching(index(i + 2), tap, places, reached);
    columns = columns * places;
  }
  b.require(eq(b.extent(x, 2), columns), "the input {} must have {} columns", b.shape(x), columns);
  const Dims shape = {b.extent(x, 0),
                      b.divided(b.extent(x, 1), product(block), "the number of rows")};
  return {b.define(call.dtype(), shape + image,
                   taps.reduce("sum", guarded(read(x, {index(0), row, column}), reached, 0)))};
}

constexpr Operator kPoolOperators[] = {
    {"AveragePool", 1, "x:F",
     "auto_pad=NOTSET|SAME_UPPER|SAME_LOWER|VALID ceil_mode=0@10.. count_include_pad=0@7.. "
     "dilations@19.. kernel_shape pads strides",
     average_pool, "", "y",
     "With `count_include_pad`, a dilated window may not hang over the padding."},
    {"Col2Im", 18, "x:F #image_shape:I #block_shape:I", "dilations pads strides", columns_to_image},
    {"GlobalAveragePool", 1, "x:F", "", global_average},
    {"GlobalLpPool", 2, "x:F", "p=2", global_lp},
    {"GlobalMaxPool", 1, "x:F", "", global_max},
    {"LpPool", 2, "x:F",
     "auto_pad=NOTSET|SAME_UPPER|SAME_LOWER|VALID ceil_mode=0@18.. dilations@18.. kernel_shape p=2 "
     "pads strides",
     lp_pool},
    {"MaxPool", 1, "x:N",
     "auto_pad=NOTSET|SAME_UPPER|SAME_LOWER|VALID ceil_mode=0@10.. dilations@10.. kernel_shape "
     "pads storage_order=0@8.. strides",
     max_pool, "", "y indices@8.."},
    {"MaxUnpool", 9, "x:F indices:I #output_shape:J?", "kernel_shape pads strides", max_unpool, "",
     "y", "`output_shape` must be the one that the attributes give."},
};

}  // namespace

Operators pool_operators() { return kPoolOperators; }

}  // namespace tw::onnx
