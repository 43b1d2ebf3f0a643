#include "rules/price.h"

#include <algorithm>

#include "rules/cpu/executed_work.h"
#include "rules/cpu/tasks.h"

namespace tw {
namespace {

/// Threads share out each nest of the top level, and wait for one another at its end.
void add_nests(const Stmt& s, IndexValues& values, const Target& target, Price& price) {
  if (!s.defined()) return;
  if (const auto* list = s.as<Seq>()) {
    for (const Stmt& each : list->stmts) add_nests(each, values, target, price);
    return;
  }
  if (const auto* let = s.as<Let>()) {
    values.set(let->var, values.of(let->value));
    add_nests(let->body, values, target, price);
    return;
  }
  if (const auto* memory = s.as<Allocate>(); memory != nullptr && memory->arena.defined()) {
    add_nests(memory->body, values, target, price);
    return;
  }
  const Issued issued = count_instructions(s, values, target);
  const double near = count_traffic(s, values, target.l1_bytes) / target.rates.near_bandwidth;
  const double far_bytes = count_traffic(s, values, target.l2_bytes);
  const double far = far_bytes / target.rates.far_bandwidth;
  const double work = std::max({issued.cycles, near, far}) + 0.2 * std::min(far, issued.cycles);
  const auto* team = s.as<Team>();
  price.instructions += issued.instructions;
  price.bytes += far_bytes;
  const double tasks = team != nullptr ? real(values.trips(team->iterations)) : 1;
  price.cycles += shared_cycles(work, tasks, target);
  price.regions.push_back({tasks, work});
}

}  // namespace

Price price_of(const LoweredKernel& kernel, const Target& target) {
  IndexValues values(kernel.run);
  Price price;
  add_nests(kernel.run.body, values, target, price);
  return price;
}

}  // namespace tw
