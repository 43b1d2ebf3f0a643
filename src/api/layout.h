// Where the elements of a strided tensor lie.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "tilewright/tensor.h"

namespace tw {

/// For each axis, in elements; or empty for a dense tensor.
using Strides = std::span<const int64_t>;

struct Layout {
  /// Nothing if its elements reach further than any memory does.
  static std::optional<Layout> of(const TensorView& tensor, Strides strides);

  /// Whether it is known that no two of its elements share memory.
  bool has_distinct_elements() const;
  /// The strides of the axes in `order` as code takes them, so that one piece serves many sizes.
  std::vector<int64_t> compiled_strides() const;
  bool is_reordered() const;
  /// Whether it is not dense even in that order.
  bool has_own_strides() const;

  /// Its data is the lowest address of any element.
  TensorView tensor;
  std::vector<int64_t> strides;
  /// The axes from the slowest to the fastest. Those that do not move keep their places.
  std::vector<size_t> order;
  int64_t first = 0;  ///< How many elements lie below the one whose subscripts are all 0.
  int64_t reach = 0;  ///< From the lowest element to just past the highest. 0 if it is empty.
};

/// Whether they have a byte in common. Nothing if that takes too long to find out.
std::optional<bool> overlap(const Layout& a, const Layout& b);

/// Between the elements of `layout` and a dense tensor of its shape.
void gather(const Layout& layout, std::byte* dense);
void scatter(std::byte* dense, const Layout& layout);

}  // namespace tw
