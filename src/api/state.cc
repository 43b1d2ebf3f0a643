#include "tilewright/state.h"

#include <utility>

#include "api/kernel_impl.h"
#include "support/error.h"

namespace tw {
namespace {

void check(const KernelImpl& kernel, int32_t status) {
  if (status != 0) fail("{}", kernel.state_functions().error());
}

}  // namespace

State::State(std::shared_ptr<const KernelImpl> kernel, tilewright_state* handle)
    : kernel_(std::move(kernel)), handle_(handle, kernel_->state_functions().destroy) {}

State& State::operator=(State&& other) noexcept {
  handle_ = std::move(other.handle_);  // First, since destroying it runs its kernel's code.
  kernel_ = std::move(other.kernel_);
  return *this;
}

tilewright_state* State::handle() const {
  if (handle_ == nullptr) fail("the state has been moved from");
  return handle_.get();
}

int64_t State::length() const {
  const tilewright_state* own = handle();
  return kernel_->state_functions().length(own);
}

void State::rewind(int64_t length) {
  tilewright_state* own = handle();
  check(*kernel_, kernel_->state_functions().rewind(own, length));
}

void State::reset() {
  tilewright_state* own = handle();
  kernel_->state_functions().reset(own);
}

State State::copy() const {
  tilewright_state* own = handle();
  tilewright_state* made = nullptr;
  check(*kernel_, kernel_->state_functions().copy(own, &made));
  return {kernel_, made};
}

}  // namespace tw
