// The threads that run kernels, for work that has to run as a kernel's would.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <new>

#include "runtime/core/core.h"
#include "support/function_ref.h"

namespace tw {

class Team {
 public:
  using Work = FunctionRef<void(int64_t first, int64_t end)>;

  explicit Team(int threads) : context_(tw_context_create(threads), tw_context_destroy) {
    if (context_ == nullptr) throw std::bad_alloc();
  }

  /// Shares out the iterations in runs. `work` must not throw.
  void run(int64_t iterations, const Work& work) const {
    const tw_task task = [](tw_context*, tw_worker* worker, const void* captured) -> int32_t {
      for (std::array<int64_t, 2> range; tw_claim(worker, range.data()) != 0;)
        (*static_cast<const Work*>(captured))(range[0], range[1]);
      return TW_OK;
    };
    tw_parallel(context_.get(), task, &work, iterations);
  }

 private:
  std::unique_ptr<tw_context, void (*)(tw_context*)> context_;
};

}  // namespace tw
