// Undoing what a call does to the `inout` tensors, so that each timed call finds the same values.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace tw {

/// Restores only the parts that a call was seen to change. To copy a whole cache after each append
/// would take far longer than the call, and leave it cold caches.
class Changes {
 public:
  /// Both must outlive this object.
  void watch(std::byte* data, const std::byte* original, int64_t bytes);
  bool has_tensors() const { return !tensors_.empty(); }

  /// Looks for what has changed, and restores it.
  void find_and_undo();
  /// Restores what has been found so far.
  void undo() const;

 private:
  struct Watched {
    std::byte* data;
    const std::byte* original;
    int64_t bytes;
    std::vector<bool> is_changed;  // For each piece.
    std::vector<int64_t> changed;  // Where those pieces start.
  };
  std::vector<Watched> tensors_;
};

}  // namespace tw
