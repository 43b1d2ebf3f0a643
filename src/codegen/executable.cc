#include "codegen/executable.h"

#include <algorithm>

#include "support/error.h"

namespace tw {
namespace {

/// Lets a whole vector be read at the end of a packed parameter.
constexpr int64_t kSpareBytes = 64;

}  // namespace

Executable::Executable(const ObjectCode& code, int threads, std::span<void* const> tensors)
    : object_(code.bytes),
      run_(object_.entry("tw_run")),
      checks_(code.checks),
      arguments_(tensors.size()),
      context_(tw_context_create(threads), tw_context_destroy) {
  for (const int64_t bytes : code.packed_bytes) {
    arguments_.push_back(packed_.emplace_back(DType::u8, Shape{bytes + kSpareBytes}).data());
  }
  enter(object_.entry("tw_prepare"), tensors, {});
  // Packing may want far more scratch memory than a call does.
  context_.reset(tw_context_create(threads));
}

void Executable::run(std::span<void* const> tensors, std::span<const int64_t> sizes) const {
  enter(run_, tensors, sizes);
}

void Executable::enter(tw_entry entry, std::span<void* const> tensors,
                       std::span<const int64_t> sizes) const {
  TW_CHECK(tensors.size() + packed_.size() == arguments_.size());
  std::ranges::copy(tensors, arguments_.begin());
  const int32_t status = context_ == nullptr
                             ? TW_OUT_OF_MEMORY
                             : entry(context_.get(), arguments_.data(), sizes.data());
  if (status == TW_OUT_OF_MEMORY) fail("out of memory for the kernel's scratch space");
  if (status != TW_OK) fail("{}", checks_.at(status - 1));
}

}  // namespace tw
