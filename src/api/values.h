// Operands and results of primitives, between their public form and the scheduler's.
#pragma once

#include "schedule/value.h"
#include "tilewright/schedule.h"

namespace tw {

TraceValue to_internal(const experimental::Value& value);
experimental::Value to_public(const TraceValue& value);

}  // namespace tw
