#include "runtime/tensor.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "runtime/core/os.h"
#include "support/error.h"
#include "support/integers.h"
#include "support/lists.h"

namespace tw {
namespace {

using Memory = std::shared_ptr<std::byte>;

constexpr int64_t kCacheLine = 64;
constexpr int64_t kHugePage = int64_t{2} << 20;
/// More than any address space holds, and far enough from overflow to be rounded up.
constexpr int64_t kTooLarge = int64_t{1} << 60;

Memory allocate_aligned(int64_t bytes) {
  const int64_t alignment = bytes >= kHugePage / 2 ? kHugePage : kCacheLine;
  const int64_t size = round_up(std::max<int64_t>(bytes, 1), alignment);
  void* memory = nullptr;
  if (posix_memalign(&memory, alignment, size) != 0) return nullptr;
  if (alignment == kHugePage) tw_os_prefer_huge_pages(memory, size);
  return {static_cast<std::byte*>(memory), [](std::byte* data) { std::free(data); }};
}

/// `free` would keep the memory for later, and weights are freed to make room for other kinds.
Memory allocate_own_pages(int64_t bytes) {
  constexpr int64_t kWorthAMapping = 128 << 10;
  if (bytes < kWorthAMapping) return allocate_aligned(bytes);
  void* mapping = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return nullptr;
  if (bytes >= kHugePage) tw_os_prefer_huge_pages(mapping, bytes);
  return {static_cast<std::byte*>(mapping), [=](std::byte* data) { munmap(data, bytes); }};
}

/// Whole pages between two that cannot be touched, with the tensor against one of those.
Memory allocate_guarded(int64_t bytes, Placement placement) {
  const int64_t page = sysconf(_SC_PAGESIZE);
  const int64_t usable = round_up(bytes, page);
  const int64_t size = usable + 2 * page;
  void* mapping = mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return nullptr;
  std::byte* first = static_cast<std::byte*>(mapping) + page;
  const Memory memory(placement == Placement::after_guard ? first : first + usable - bytes,
                      [=](std::byte*) { munmap(mapping, size); });
  return mprotect(first, usable, PROT_READ | PROT_WRITE) == 0 ? memory : nullptr;
}

Memory allocate(int64_t bytes, Placement placement) {
  if (placement == Placement::aligned) return allocate_aligned(bytes);
  if (placement == Placement::own_pages) return allocate_own_pages(bytes);
  return allocate_guarded(bytes, placement);
}

/// Calls `use` on the element at `position`, as the type that holds its bits.
template <class Use>
auto with_element(const Tensor& tensor, int64_t position, const Use& use) {
  TW_CHECK(position >= 0 && position < tensor.size());
  switch (tensor.dtype()) {
    case DType::i8: return use(tensor.elements<int8_t>()[position]);
    case DType::i16: return use(tensor.elements<int16_t>()[position]);
    case DType::i32: return use(tensor.elements<int32_t>()[position]);
    case DType::index:
    case DType::i64: return use(tensor.elements<int64_t>()[position]);
    case DType::boolean:
    case DType::u8: return use(tensor.elements<uint8_t>()[position]);
    case DType::f16:
    case DType::bf16:
    case DType::u16: return use(tensor.elements<uint16_t>()[position]);
    case DType::u32: return use(tensor.elements<uint32_t>()[position]);
    case DType::u64: return use(tensor.elements<uint64_t>()[position]);
    case DType::f32: return use(tensor.elements<float>()[position]);
    case DType::f64: return use(tensor.elements<double>()[position]);
    case DType::pointer: break;
  }
  internal_error("a tensor of {} has no numeric elements", name_of(tensor.dtype()));
}

}  // namespace

int64_t byte_size(DType dtype, std::span<const int64_t> shape) {
  if (any_of(shape, [](int64_t extent) { return extent < 0; })) {
    fail("{} has a negative extent", describe(dtype, shape));
  }
  if (contains(shape, 0)) return 0;
  int64_t bytes = size_of(dtype);
  for (const int64_t extent : shape) {
    if (__builtin_mul_overflow(bytes, extent, &bytes) || bytes >= kTooLarge) {
      fail("{} is too large to address", describe(dtype, shape));
    }
  }
  return bytes;
}

std::string describe(DType dtype, std::span<const int64_t> shape) {
  const auto extents = mapped(shape, [](int64_t extent) { return std::to_string(extent); });
  return std::string(name_of(dtype)) + "[" + joined(extents) + "]";
}

Tensor::Tensor(DType dtype, Shape shape, Placement placement)
    : dtype_(dtype),
      shape_(std::move(shape)),
      bytes_(byte_size(dtype_, shape_)),
      memory_(allocate(bytes_, placement)) {
  if (!memory_) fail("out of memory: {} needs {} bytes", describe(dtype_, shape_), bytes_);
}

Tensor::Tensor(DType dtype, Shape shape, std::shared_ptr<std::byte> memory)
    : dtype_(dtype),
      shape_(std::move(shape)),
      bytes_(byte_size(dtype_, shape_)),
      memory_(std::move(memory)) {}

Tensor Tensor::copy_of(const TensorView& source, Placement placement) {
  Tensor copy(source.dtype, Shape(source.shape.begin(), source.shape.end()), placement);
  if (copy.bytes() > 0) std::memcpy(copy.data(), source.data, copy.bytes());
  return copy;
}

double Tensor::get(int64_t position) const {
  const double stored =
      with_element(*this, position, [](auto element) { return static_cast<double>(element); });
  if (is_narrow_float(dtype_)) return from_narrow_bits(dtype_, static_cast<uint16_t>(stored));
  if (dtype_ == DType::boolean) return stored != 0 ? 1 : 0;
  return stored;
}

void Tensor::set(int64_t position, double value) const {
  if (is_narrow_float(dtype_)) value = to_narrow_bits(dtype_, value);
  if (dtype_ == DType::boolean) value = value != 0 ? 1 : 0;
  with_element(*this, position, [&]<class T>(T& element) { element = static_cast<T>(value); });
}

}  // namespace tw
