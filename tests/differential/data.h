// The values that a random kernel is run on.
#pragma once

#include <vector>

#include "differential/program.h"
#include "runtime/tensor.h"
#include "support/random.h"

namespace tw::differential {

/// One tensor for each parameter, outputs too.
std::vector<Tensor> draw_data(const Program& program, const Func& plain,
                              const std::vector<int64_t>& sizes, Random& random);

}  // namespace tw::differential
