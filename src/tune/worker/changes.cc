#include "tune/worker/changes.h"

#include <algorithm>
#include <cstring>

#include "support/integers.h"

namespace tw {
namespace {

constexpr int64_t kPieceBytes = 512;

}  // namespace

void Changes::watch(std::byte* data, const std::byte* original, int64_t bytes) {
  tensors_.push_back({data, original, bytes, std::vector<bool>(ceil_div(bytes, kPieceBytes))});
}

void Changes::find_and_undo() {
  for (Watched& tensor : tensors_) {
    for (int64_t at = 0; at < tensor.bytes; at += kPieceBytes) {
      if (tensor.is_changed[at / kPieceBytes] ||
          std::memcmp(tensor.data + at, tensor.original + at,
                      std::min(kPieceBytes, tensor.bytes - at)) == 0) {
        continue;
      }
      tensor.is_changed[at / kPieceBytes] = true;
      tensor.changed.push_back(at);
    }
  }
  undo();
}

void Changes::undo() const {
  for (const Watched& tensor : tensors_) {
    for (const int64_t at : tensor.changed) {
      std::memcpy(tensor.data + at, tensor.original + at, std::min(kPieceBytes, tensor.bytes - at));
    }
  }
}

}  // namespace tw
