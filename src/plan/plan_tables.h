// A plan in the form that the runtime's core takes.
#pragma once

#include <span>
#include <vector>

#include "plan/plan.h"
#include "plan/tables.h"
#include "runtime/core/plan.h"

namespace tw {

/// All is filled in but for the addresses of what lies outside the tables: the backend, each
/// variant's entries, the constants and the packed block.
struct PlanTables {
  tw_plan* plan = nullptr;
  std::span<tw_variant> variants;
  std::vector<const ObjectCode*> code;  ///< Of each variant. The plan's routines own it.
  std::span<tw_constant> constants;
};

/// The result depends on no constant's value or address. A step with no routine has just its sizes.
PlanTables tabulate(const Plan& plan, Tables& tables);

}  // namespace tw
