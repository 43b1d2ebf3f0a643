// A call some of whose tensors are not dense.
#pragma once

#include <span>

#include "api/kernel_impl.h"

namespace tw {

/// Runs it in place if the kernel, which is not generic, is willing, and else on dense copies.
/// `strides` has those of each input, and then of each output.
void run_with_strides(const KernelImpl& kernel, const KernelCall& call,
                      std::span<const Strides> strides);

}  // namespace tw
