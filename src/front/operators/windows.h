// Windows that slide over the last axes of a tensor, as in convolutions and pools.
#pragma once

#include "front/operators/movement.h"

namespace tw::ops {

/// Along one axis.
struct Window {
  Expr taps;
  int64_t stride = 1;
  int64_t dilation = 1;
  Padding padding;
  /// How many places it takes. The last may hang over the padding.
  Expr places;

  /// From its first tap to its last.
  Expr span() const { return (taps - 1) * dilation + 1; }
  /// Where a tap lies along the padded axis.
  Expr position(const Expr& place, const Expr& tap) const {
    return place * stride + tap * dilation;
  }
  /// The reverse: the place, of `count`, at which `tap` lies on `element` of the axis without its
  /// padding. Adds the conditions under which there is one.
  Expr place_reaching(const Expr& element, const Expr& tap, const Expr& count,
                      std::vector<std::string>& conditions) const;
};

using Windows = std::vector<Window>;

/// Whether the last place of a window may reach past the padding.
bool hangs_over(const Builder& b, const Buffer& x, const Windows& windows);
/// `x` with `filler` wherever a window reaches past it.
Buffer padded_for(Builder& b, const Buffer& x, const Windows& windows, const Piece& filler);
/// The shape with one element for each place.
Dims places_of(const Builder& b, const Buffer& x, const Windows& windows);
/// Reduces each window. `term` is a pattern over the element.
Buffer pool(Builder& b, DType type, const Buffer& x, const Windows& windows,
            std::string_view reducer, const Piece& filler, std::string_view term = "{0}");
Buffer mean_pool(Builder& b, const Buffer& x, Windows windows, bool counts_padding);
/// For each of the `peaks`, the first place that has it, counted over the axes of the windows.
Buffer peak_positions(Builder& b, const Buffer& x, const Windows& windows, const Buffer& peaks);

}  // namespace tw::ops
