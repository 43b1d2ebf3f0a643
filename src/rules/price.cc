#include "rules/price.h"

#include <algorithm>

#include "ir/rewrite.h"
#include "rules/cpu/executed_work.h"
#include "rules/cpu/tasks.h"

namespace tw {
namespace {

/// Threads share out each parallel nest, and wait for one another at its end. `s` runs so many
/// times.
void add_nests(const Stmt& s, double times, IndexValues& values, const Target& target,
               Price& price) {
  if (!s.defined()) return;
  const auto add = [&](const Stmt& inner, double repeats = 1) {
    add_nests(inner, times * repeats, values, target, price);
  };
  if (const auto* list = s.as<Seq>()) {
    for (const Stmt& each : list->stmts) add(each);
    return;
  }
  if (const auto* let = s.as<Let>()) {
    values.set(let->var, values.of(let->value));
    add(let->body);
    return;
  }
  if (const auto* memory = s.as<Allocate>();
      memory != nullptr && (memory->arena.defined() || has_node<Team>(s))) {
    add(memory->body);
    return;
  }
  if (const auto* branch = s.as<If>(); branch != nullptr && has_node<Team>(s)) {
    const double chance = values.chance_of(branch->condition);
    add(branch->then_body, chance);
    add(branch->else_body, 1 - chance);
    return;
  }
  if (const auto* loop = s.as<For>(); loop != nullptr && has_node<Team>(s)) {
    const int64_t trips = values.trips(loop->extent);
    values.set(loop->var, trips / 2);
    add(loop->body, real(trips));
    return;
  }
  const Issued issued = count_instructions(s, values, target);
  const double near = count_traffic(s, values, target.l1_bytes) / target.rates.near_bandwidth;
  const double far_bytes = count_traffic(s, values, target.l2_bytes);
  const double far = far_bytes / target.rates.far_bandwidth;
  const double work = std::max({issued.cycles, near, far}) + 0.2 * std::min(far, issued.cycles);
  const auto* team = s.as<Team>();
  price.instructions += times * issued.instructions;
  price.bytes += times * far_bytes;
  const double tasks = team != nullptr ? real(values.trips(team->iterations)) : 1;
  price.cycles += times * shared_cycles(work, tasks, target);
  price.regions.push_back({tasks, work});
}

}  // namespace

Price price_of(const LoweredKernel& kernel, const Target& target) {
  IndexValues values(kernel.run);
  Price price;
  add_nests(kernel.run.body, 1, values, target, price);
  return price;
}

}  // namespace tw
