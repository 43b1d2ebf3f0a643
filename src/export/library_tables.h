// What an exported library says of itself.
#pragma once

#include "plan/plan.h"
#include "plan/tables.h"
#include "runtime/core/export/library.h"

namespace tw {

DLDataType dlpack_type(DType type);

/// Fills in all but the library's `plan` and `next`.
tw_library& tabulate_library(const Plan& plan, Tables& tables);

}  // namespace tw
