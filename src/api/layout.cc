#include "api/layout.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <map>
#include <numeric>
#include <ranges>

#include "ir/func.h"
#include "support/dtype.h"
#include "support/lists.h"

namespace tw {
namespace {

/// No address space is larger, and sums of a few such numbers do not overflow.
constexpr int64_t kFarthestElement = int64_t{1} << 56;

/// Decides whether a sum of terms `factor * x`, with each `x` from 0 to a limit, can lie in a
/// range.
class BoundedSum {
 public:
  /// Adds a term for each axis.
  void add(const Layout& layout) {
    const int64_t width = size_of(layout.tensor.dtype);
    if (!layout.has_own_strides()) {
      limits_[width] += layout.reach - 1;
      return;
    }
    for (size_t axis = 0; axis < layout.strides.size(); ++axis) {
      const int64_t last = layout.tensor.shape[axis] - 1;
      if (last > 0 && layout.strides[axis] != 0)
        limits_[std::abs(layout.strides[axis]) * width] += last;
    }
  }

  std::optional<bool> reaches(int64_t lo, int64_t hi) {
    terms_ = {{}};
    for (const auto& [factor, limit] : limits_) {
      const Term& lower = terms_.back();
      terms_.push_back(
          {factor, limit, lower.most + factor * limit, std::gcd(lower.divisor, factor)});
    }
    const bool found = search(terms_.size() - 1, lo, hi);
    return tries_left_ < 0 ? std::nullopt : std::optional(found);
  }

 private:
  struct Term {
    int64_t factor = 0;
    int64_t limit = 0;
    int64_t most = 0;     ///< Of the sum of this and the smaller terms,
    int64_t divisor = 0;  ///< which is a multiple of this.
  };

  bool search(size_t largest, int64_t lo, int64_t hi) {
    const auto& [factor, limit, most, divisor] = terms_[largest];
    if (hi < 0 || lo > most) return false;
    if (largest == 0 || --tries_left_ < 0) return true;
    if (hi / divisor * divisor < lo) return false;
    const int64_t least = std::max<int64_t>(lo - terms_[largest - 1].most + factor - 1, 0) / factor;
    for (int64_t x = least; x <= std::min(limit, hi / factor); ++x) {
      if (search(largest - 1, lo - factor * x, hi - factor * x)) return true;
    }
    return false;
  }

  std::map<int64_t, int64_t> limits_;
  std::vector<Term> terms_;  // The first is none.
  int tries_left_ = 4096;
};

/// Returns the end of the dense part that it has copied.
template <size_t kWidth, bool kGathers>
std::byte* copy_axes(const Layout& layout, size_t axis, std::byte* strided, std::byte* dense) {
  const auto copy = [](std::byte* own, std::byte* other, size_t bytes) {
    std::memcpy(kGathers ? other : own, kGathers ? own : other, bytes);
    return other + bytes;
  };
  const size_t rank = layout.strides.size();
  if (rank == 0) return copy(strided, dense, kWidth);
  const int64_t extent = layout.tensor.shape[axis];
  const int64_t step = layout.strides[axis] * static_cast<int64_t>(kWidth);
  if (axis + 1 < rank) {
    for (int64_t i = 0; i < extent; ++i)
      dense = copy_axes<kWidth, kGathers>(layout, axis + 1, strided + i * step, dense);
    return dense;
  }
  if (step == kWidth) return copy(strided, dense, extent * kWidth);
  for (int64_t i = 0; i < extent; ++i) dense = copy(strided + i * step, dense, kWidth);
  return dense;
}

template <bool kGathers>
void copy_elements(const Layout& layout, std::byte* dense) {
  if (layout.reach == 0) return;
  const int width = size_of(layout.tensor.dtype);
  const auto copy =
      std::array{copy_axes<1, kGathers>, copy_axes<2, kGathers>, copy_axes<4, kGathers>,
                 copy_axes<8, kGathers>}[std::countr_zero(static_cast<unsigned>(width))];
  copy(layout, 0, static_cast<std::byte*>(layout.tensor.data) + layout.first * width, dense);
}

}  // namespace

std::optional<Layout> Layout::of(const TensorView& tensor, Strides strides) {
  const size_t rank = tensor.shape.size();
  Layout layout = {tensor, std::vector<int64_t>(rank), std::vector<size_t>(rank)};
  std::iota(layout.order.begin(), layout.order.end(), 0);
  if (any_of(tensor.shape, [](int64_t extent) { return extent <= 0; })) return layout;
  layout.reach = 1;
  std::vector<size_t> moving;
  for (size_t axis = rank; axis-- > 0;) {
    if (tensor.shape[axis] == 1) continue;
    const int64_t stride = layout.strides[axis] = strides.empty() ? layout.reach : strides[axis];
    int64_t length = 0;
    if (__builtin_mul_overflow(stride, tensor.shape[axis] - 1, &length) ||
        length < -kFarthestElement || length > kFarthestElement)
      return std::nullopt;
    layout.reach += std::abs(length);
    if (layout.reach > kFarthestElement) return std::nullopt;
    layout.first -= std::min<int64_t>(length, 0);
    if (stride != 0) moving.insert(moving.begin(), axis);
  }
  std::vector<size_t> sorted = moving;
  std::ranges::stable_sort(sorted, std::greater(),
                           [&](size_t axis) { return std::abs(layout.strides[axis]); });
  for (size_t i = 0; i < moving.size(); ++i) layout.order[moving[i]] = sorted[i];
  if (tensor.data != nullptr)
    layout.tensor.data =
        static_cast<std::byte*>(tensor.data) - layout.first * size_of(tensor.dtype);
  return layout;
}

bool Layout::has_distinct_elements() const {
  int64_t inner = 1;
  for (const size_t axis : std::views::reverse(order)) {
    if (reach == 0 || tensor.shape[axis] == 1) continue;
    if (std::abs(strides[axis]) < inner) return false;
    inner += std::abs(strides[axis]) * (tensor.shape[axis] - 1);
  }
  return true;
}

std::vector<int64_t> Layout::compiled_strides() const {
  std::vector<int64_t> compiled(order.size(), StridedParam::kAdjacent);
  int64_t adjacent = 1;
  for (size_t place = order.size(); reach > 0 && place-- > 0;) {
    const int64_t stride = strides[order[place]];
    const int64_t extent = tensor.shape[order[place]];
    if (extent > 1 && stride != adjacent) compiled[place] = stride;
    if (stride != 0) adjacent = std::abs(stride) * extent;
  }
  return compiled;
}

bool Layout::is_reordered() const { return !std::ranges::is_sorted(order); }

bool Layout::has_own_strides() const {
  return any_of(compiled_strides(),
                [](int64_t stride) { return stride != StridedParam::kAdjacent; });
}

std::optional<bool> overlap(const Layout& a, const Layout& b) {
  if (a.reach == 0 || b.reach == 0) return false;
  const int64_t a_width = size_of(a.tensor.dtype);
  const int64_t b_width = size_of(b.tensor.dtype);
  // An element of `a` is counted up from its lowest, and one of `b` down from its highest.
  const int64_t distance = std::bit_cast<int64_t>(b.tensor.data) + (b.reach - 1) * b_width -
                           std::bit_cast<int64_t>(a.tensor.data);
  if (distance + b_width <= 0 || distance >= a.reach * a_width + (b.reach - 1) * b_width)
    return false;
  BoundedSum sum;
  sum.add(a);
  sum.add(b);
  return sum.reaches(distance - a_width + 1, distance + b_width - 1);
}

void gather(const Layout& layout, std::byte* dense) { copy_elements<true>(layout, dense); }
void scatter(std::byte* dense, const Layout& layout) { copy_elements<false>(layout, dense); }

}  // namespace tw
