#include "front/operators/windows.h"

#include "support/lists.h"

namespace tw::ops {

Expr Window::place_reaching(const Expr& element, const Expr& tap, const Expr& count,
                            std::vector<std::string>& conditions) const {
  const Expr start = element + padding.before - tap * dilation;
  if (stride > 1) conditions.push_back(text("{} % {} == 0", start, stride));
  Expr place = floor_div(start, stride);
  conditions.push_back(text("0 <= {} < {}", place, count));
  return place;
}

namespace {

bool axis_hangs_over(const Builder& b, const Buffer& x, const Windows& windows, size_t i) {
  const Window& window = windows[i];
  const Expr extent = b.extent(x, rank_of(x) - windows.size() + i);
  const Expr reach = (window.places - 1) * window.stride + window.span();
  return !b.proves(le(reach, window.padding.before + extent + window.padding.after));
}

}  // namespace

bool hangs_over(const Builder& b, const Buffer& x, const Windows& windows) {
  return any_of(axes_between(0, windows.size()), [&](size_t i) {
    return windows[i].stride > 1 && axis_hangs_over(b, x, windows, i);
  });
}

Buffer padded_for(Builder& b, const Buffer& x, const Windows& windows, const Piece& filler) {
  std::vector<Padding> paddings;
  paddings.reserve(windows.size());
  for (const Window& window : windows) {
    Padding padding = window.padding;
    // Rounding the number of places up adds less than one stride.
    if (axis_hangs_over(b, x, windows, paddings.size()))
      padding.after = padding.after + (window.stride - 1);
    paddings.push_back(padding);
  }
  return pad(b, x, paddings, filler);
}

Dims places_of(const Builder& b, const Buffer& x, const Windows& windows) {
  return part(b.shape(x), 0, rank_of(x) - windows.size()) +
         mapped(windows, [](const Window& window) { return window.places; });
}

Buffer pool(Builder& b, DType type, const Buffer& x, const Windows& windows,
            std::string_view reducer, const Piece& filler, std::string_view term) {
  Pieces subscripts = indices(rank_of(x) - windows.size());
  Ranges taps;
  for (const Window& window : windows) {
    subscripts.emplace_back(
        window.position(index(subscripts.size()), taps.add_unless_single(window.taps)));
  }
  const std::string element = read(padded_for(b, x, windows, filler), subscripts);
  return b.define(type, places_of(b, x, windows), taps.reduce(reducer, text(term, element)));
}

Buffer mean_pool(Builder& b, const Buffer& x, Windows windows, bool counts_padding) {
  const DType wide = arithmetic_type(x->dtype);
  const Buffer total = pool(b, wide, x, windows, "sum", 0);
  // What counts is a box of ones. The part of a window that hangs over the padding never does.
  Dims box = part(b.shape(x), rank_of(x) - windows.size(), rank_of(x));
  for (size_t i = 0; i < windows.size() && counts_padding; ++i) {
    box[i] = box[i] + windows[i].padding.before + windows[i].padding.after;
    windows[i].padding = {};
  }
  const Buffer ones = b.define(wide, box, "1.0");
  if (padded_for(b, ones, windows, 0) != ones)
    return b.map(x->dtype, "{} / {}", total, pool(b, wide, ones, windows, "sum", 0));
  const Expr taps = product(mapped(windows, [](const Window& window) { return window.taps; }));
  return b.map(x->dtype, "{} / {}", total, taps);
}

Buffer peak_positions(Builder& b, const Buffer& x, const Windows& windows, const Buffer& peaks) {
  const Dims shape = b.shape(x);
  const size_t rank = shape.size();
  Ranges taps;
  Pieces source = indices(rank - windows.size());
  std::vector<std::string> conditions;
  Expr offset = 0;
  for (const Window& window : windows) {
    const size_t axis = source.size();
    const Expr position =
        window.position(index(axis), taps.add(window.taps)) - window.padding.before;
    conditions.push_back(text("0 <= {} < {}", position, shape[axis]));
    source.emplace_back(position);
    offset = offset * shape[axis] + position;
  }
  conditions.push_back(
      text("({0} == {1} or {0} != {0})", read(x, source), read(peaks, indices(rank))));
  const Expr plane = b.count(x, rank - windows.size(), rank);
  return b.define(DType::i64, b.shape(peaks),
                  taps.reduce("min", guarded(text("i64({})", offset), conditions, plane)));
}

}  // namespace tw::ops
