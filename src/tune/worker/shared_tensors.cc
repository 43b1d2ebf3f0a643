#include "tune/worker/shared_tensors.h"

#include <sys/mman.h>

#include <cerrno>
#include <cstring>

#include "runtime/core/os.h"
#include "support/integers.h"

namespace tw {
namespace {

int64_t page_bytes() { return sysconf(_SC_PAGESIZE); }

/// Each tensor takes whole pages, between two guard pages of its own.
int64_t span_of(const TensorSlot& slot) {
  return round_up(slot.bytes, page_bytes()) + 2 * page_bytes();
}

int64_t total_bytes(const std::vector<TensorSlot>& slots) {
  int64_t bytes = page_bytes();
  for (const TensorSlot& slot : slots) bytes += std::ssize(kDataSets) * span_of(slot);
  return bytes;
}

[[noreturn]] void fail_to_share(int64_t bytes) {
  fail("cannot share {} bytes of tensors with the tuning worker: {}", bytes, std::strerror(errno));
}

}  // namespace

SharedTensors::SharedTensors(std::vector<TensorSlot> slots)
    : slots_(std::move(slots)), file_(tw_os_memory_file("tilewright-tensors")) {
  const int64_t bytes = total_bytes(slots_);
  // Shared pages are not accounted for until they are touched, when a lack of them is a signal.
  if (bytes / page_bytes() > sysconf(_SC_PHYS_PAGES)) {
    fail("out of memory: tuning this kernel needs {} bytes for its tensors", bytes);
  }
  if (file() < 0 || ftruncate(file(), bytes) != 0) fail_to_share(bytes);
  map(true);
}

SharedTensors::SharedTensors(std::vector<TensorSlot> slots, Descriptor file)
    : slots_(std::move(slots)), file_(std::move(file)) {
  map(false);
}

std::vector<void*> SharedTensors::addresses(DataSet set, const std::vector<int64_t>& bytes) const {
  std::vector<void*> places = addresses(set);
  for (size_t i = 0; set == DataSet::exact && i < places.size(); ++i) {
    places[i] = static_cast<std::byte*>(places[i]) + (slots_[i].bytes - bytes.at(i));
  }
  return places;
}

void SharedTensors::map(bool inputs_writable) {
  const int64_t bytes = total_bytes(slots_);
  void* start = mmap(nullptr, bytes, PROT_NONE, MAP_SHARED, file(), 0);
  if (start == MAP_FAILED) fail_to_share(bytes);
  mapping_ = {start, [bytes](void* memory) { munmap(memory, bytes); }};

  auto* next = static_cast<std::byte*>(start);
  for (const DataSet set : kDataSets) {
    for (const TensorSlot& slot : slots_) {
      std::byte* first = next + page_bytes();
      const int64_t usable = round_up(slot.bytes, page_bytes());
      const bool writable = inputs_writable || is_written(slot.role);
      if (mprotect(first, usable, writable ? PROT_READ | PROT_WRITE : PROT_READ) != 0)
        fail_to_share(bytes);
      addresses_[static_cast<size_t>(set)].push_back(
          set == DataSet::ordinary ? first : first + usable - slot.bytes);
      next += span_of(slot);
    }
  }
}

}  // namespace tw
