// Scratch space for paths that must not allocate in the usual case.
#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <vector>

namespace tw {

/// A fixed number of default-initialised items. They are on the stack unless there are many.
template <class T, size_t kInline = 16>
class SmallBuffer {
 public:
  explicit SmallBuffer(size_t size)
      : heap_(size > kInline ? size : 0),
        items_(size > kInline ? heap_.data() : inline_.data(), size) {}
  SmallBuffer(const SmallBuffer&) = delete;
  SmallBuffer& operator=(const SmallBuffer&) = delete;
  ~SmallBuffer() = default;

  T& operator[](size_t position) { return items_[position]; }
  std::span<T> span() { return items_; }

 private:
  std::array<T, kInline> inline_;
  std::vector<T> heap_;
  std::span<T> items_;
};

}  // namespace tw
