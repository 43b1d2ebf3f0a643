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

Buffer padded_for(Builder& b, const Buffer& x, const Windows& windows, const Piece& filler) {
  std::vector<Padding> paddings;
  paddings.reserve(windows.size());
  for (const Window& window : windows) {
    const Expr extent = b.extent(x, rank_of(x) - windows.size() + paddings.size());
    const Expr reach = (window.places - 1) * window.stride + window.span();
    Padding padding = window.padding;
    // Rounding the number of places up adds less than one stride.
    if (!b.proves(le(reach, padding.before + extent + padding.after))) {
      padding.after = padding.after + (window.stride - 1);
    }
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

}  // namespace tw::ops
