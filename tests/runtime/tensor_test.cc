#include "runtime/tensor.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <array>

#include "support/error.h"

namespace tw {
namespace {

/// Asks the kernel to read the byte, which reports a bad address instead of crashing.
bool readable(const std::byte* address) {
  std::array<int, 2> ends;
  TW_CHECK(pipe(ends.data()) == 0);
  const bool copied = write(ends[1], address, 1) == 1;
  for (const int end : ends) close(end);
  return copied;
}

TEST(Tensor, SizesAreChecked) {
  EXPECT_EQ(byte_size(DType::f64, Shape{}), 8);
  EXPECT_EQ(byte_size(DType::u8, Shape{70000, 32768}), 2293760000);
  EXPECT_EQ(byte_size(DType::f32, Shape{INT64_MAX, INT64_MAX, 0}), 0);
  EXPECT_THROW(byte_size(DType::f32, Shape{0, -1}), Error);
  EXPECT_THROW(byte_size(DType::f32, Shape{INT64_MAX / 2, 2}), Error);
  EXPECT_THROW(Tensor(DType::u8, {int64_t{1} << 58}, Placement::after_guard), Error);
  EXPECT_EQ(describe(DType::f32, Shape{2, 3}), "f32[2, 3]");
}

TEST(Tensor, IsAlignedAndNeverNull) {
  for (const int64_t count : {0, 1, 1000, 1 << 20}) {
    const Tensor tensor(DType::f32, {count});
    EXPECT_NE(tensor.data(), nullptr);
    EXPECT_EQ(reinterpret_cast<uintptr_t>(tensor.data()) % 64, 0);
  }
}

TEST(Tensor, GuardsTouchTheElements) {
  for (const int64_t count : {0, 7, 1024}) {
    const Tensor before(DType::f32, {count}, Placement::before_guard);
    const Tensor after(DType::f32, {count}, Placement::after_guard);
    EXPECT_FALSE(readable(before.data() + before.bytes()));
    EXPECT_FALSE(readable(after.data() - 1));
    EXPECT_EQ(readable(before.data() + before.bytes() - 1), count > 0);
    EXPECT_EQ(readable(after.data()), count > 0);
  }
}

TEST(Tensor, ElementsOfEveryTypeRoundTrip) {
  for (int code = 0; code <= static_cast<int>(DType::f64); ++code) {
    const auto type = static_cast<DType>(code);
    const double value = type == DType::boolean ? 1 : is_unsigned(type) ? 200 : -100;
    const Tensor tensor(type, {2}, Placement::before_guard);
    tensor.set(1, value);
    tensor.set(0, 0);
    const Tensor copy = Tensor::copy_of(tensor.view());
    tensor.set(1, 0);
    EXPECT_EQ(copy.get(0), 0) << name_of(type);
    EXPECT_EQ(copy.get(1), value) << name_of(type);
  }
}

}  // namespace
}  // namespace tw
