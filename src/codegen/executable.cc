#include "codegen/executable.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <vector>

#include "codegen/linker.h"
#include "runtime/tensor.h"
#include "support/error.h"

namespace tw {
namespace {

/// Lets a whole vector be read at the end of a packed parameter.
constexpr int64_t kSpareBytes = 64;

/// What one call needs to itself.
struct CallState {
  std::unique_ptr<tw_context, void (*)(tw_context*)> context{nullptr, tw_context_destroy};
  std::vector<void*> arguments;  ///< The kernel's own parameters, then the packed ones.
};

/// Keeps idle states for later calls. It has no lock, which a fork could leave held.
class CallStatePool {
 public:
  CallStatePool() = default;
  CallStatePool(const CallStatePool&) = delete;
  CallStatePool& operator=(const CallStatePool&) = delete;
  ~CallStatePool() {
    for (auto& slot : slots_) delete slot.load();
  }

  /// Null if none is idle.
  std::unique_ptr<CallState> take() {
    for (auto& slot : slots_) {
      if (slot.load(std::memory_order_relaxed) == nullptr) continue;
      std::unique_ptr<CallState> state(slot.exchange(nullptr, std::memory_order_acquire));
      if (state != nullptr) return state;
    }
    return nullptr;
  }

  void give(std::unique_ptr<CallState> state) {
    CallState* idle = state.release();
    for (auto& slot : slots_) {
      CallState* empty = nullptr;
      if (slot.compare_exchange_strong(empty, idle, std::memory_order_release)) return;
    }
    delete idle;
  }

 private:
  std::array<std::atomic<CallState*>, 256> slots_{};
};

}  // namespace

struct Executable::State {
  State(const ObjectCode& code, int threads, size_t parameters)
      : object(code.bytes),
        run(object.entry("tw_run")),
        checks(code.checks),
        threads(threads),
        parameters(parameters) {
    for (const int64_t bytes : code.packed_bytes) {
      packed.emplace_back(DType::u8, Shape{bytes + kSpareBytes});
    }
  }

  std::unique_ptr<CallState> new_call_state() const {
    auto call = std::make_unique<CallState>();
    call->context.reset(tw_context_create(threads));
    if (call->context == nullptr) check(TW_OUT_OF_MEMORY);
    call->arguments.resize(parameters);
    for (const Tensor& tensor : packed) call->arguments.push_back(tensor.data());
    return call;
  }

  int32_t enter(tw_entry entry, CallState& call, std::span<void* const> tensors,
                std::span<const int64_t> sizes) const {
    TW_CHECK(tensors.size() == parameters);
    std::copy(tensors.begin(), tensors.end(), call.arguments.begin());
    return entry(call.context.get(), call.arguments.data(), sizes.data());
  }

  void check(int32_t status) const {
    if (status == TW_OK) return;
    if (status == TW_OUT_OF_MEMORY) fail("out of memory for the kernel's scratch space");
    fail("{}", checks.at(status - 1));
  }

  LinkedObject object;
  tw_entry run;
  std::vector<std::string> checks;
  int threads;
  size_t parameters;
  std::vector<Tensor> packed;
  CallStatePool idle;
};

Executable::Executable(const ObjectCode& code, int threads, std::span<void* const> tensors)
    : state_(std::make_unique<State>(code, threads, tensors.size())) {
  // This state is not kept, as packing may want far more scratch memory than a call does.
  const auto call = state_->new_call_state();
  state_->check(state_->enter(state_->object.entry("tw_prepare"), *call, tensors, {}));
}

Executable::~Executable() = default;

void Executable::run(std::span<void* const> tensors, std::span<const int64_t> sizes) const {
  std::unique_ptr<CallState> call = state_->idle.take();
  if (call == nullptr) call = state_->new_call_state();
  const int32_t status = state_->enter(state_->run, *call, tensors, sizes);
  state_->idle.give(std::move(call));
  state_->check(status);
}

}  // namespace tw
