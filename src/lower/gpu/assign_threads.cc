#include "ir/build.h"
#include "ir/print.h"
#include "ir/rewrite.h"
#include "lower/buffers.h"
#include "lower/gpu/passes.h"
#include "support/integers.h"
#include "support/lists.h"

namespace tw::gpu {
namespace {

/// Whether a store to `buffer`, or a condition around one, uses `var`.
bool is_written_by(const Stmt& s, const Buffer& buffer, const Var& var,
                   bool conditions_use = false) {
  if (const auto* store = s.as<Store>()) {
    return store->buffer == buffer && (conditions_use || uses(s, var));
  }
  if (const auto* branch = s.as<If>()) conditions_use |= uses(branch->condition, var);
  bool found = false;
  each_child(s, [&](const Stmt& child) {
    found = found || is_written_by(child, buffer, var, conditions_use);
  });
  return found;
}

class Assigner {
 public:
  Assigner(ThreadCode& code, const Func& host) : code_(code), facts_(host) {}

  Stmt run(Stmt s) {
    if (const auto* store = s.as<Store>()) return guarded(who_runs(store->buffer), std::move(s));
    if (s.as<Allocate>() != nullptr) return allocate(Ref<Allocate>(std::move(s)).take());
    const auto* loop = s.as<For>();
    if (loop == nullptr || !is_bound(loop->kind)) {
      return map_children(std::move(s), [&](Stmt child) { return run(std::move(child)); });
    }
    For parts = Ref<For>(std::move(s)).take();
    const auto axis = static_cast<size_t>(axis_of(parts.kind));
    Iterator outer = std::exchange(loops_.at(axis), {parts.var, parts.extent});
    Stmt body = run(std::move(parts.body));
    loops_.at(axis) = std::move(outer);
    return substitute(std::move(body), {{parts.var, code_.indices.at(axis)}});
  }

 private:
  std::vector<Expr> who_runs(const Buffer& target) const {
    const auto allocated = common_to_.find(target);
    const bool in_registers = allocated == common_to_.end() && contains(registers_, target);
    std::vector<Expr> conditions;
    for (const ThreadAxis each : kBlockAxes) {
      const auto axis = static_cast<size_t>(each);
      const auto& [var, extent] = loops_.at(axis);
      const bool is_common = allocated != common_to_.end() && contains(allocated->second, var);
      if (var.defined() && !is_common) {
        conditions.push_back(lt(code_.indices.at(axis), extent));
      } else if (!in_registers) {
        conditions.push_back(lt(code_.indices.at(axis), var.defined() ? min(extent, 1) : Expr(1)));
      }
    }
    return conditions;
  }

  /// Gives the buffer a constant size, and in shared memory a part for each thread that needs one.
  Stmt allocate(Allocate memory) {
    const Buffer old = memory.buffer;
    int64_t size = std::max<int64_t>(facts_.bounds(old->shape[0]).hi, 1);
    if (size > kAbsurdElements) {
      fail(
          "'{}' lives inside a launch, but its {} elements have no small bound; split a loop and "
          "compute it at the outer part",
          old->name, to_string(old->shape[0]));
    }
    Expr part = 0;
    if (memory.shared) {
      std::vector<Var>& common = common_to_[old];
      common.clear();
      for (const ThreadAxis each : kBlockAxes) {
        const auto& [var, extent] = loops_.at(static_cast<size_t>(each));
        if (!var.defined()) continue;
        if (is_written_by(memory.body, old, var)) {
          size = round_up(size, kGpuVectorBytes / size_of(old->dtype));
          part = part + var * size;
          size *= std::max<int64_t>(*as_int(extent), 1);
        } else {
          common.push_back(var);
        }
      }
    } else {
      registers_.push_back(old);
    }
    memory.arena = {};
    memory.buffer = Buffer(old->name, old->dtype, {size});
    memory.body = move_accesses(run(std::move(memory.body)), old, memory.buffer,
                                [&](const Expr& index) { return part + index; });
    return memory;
  }

  ThreadCode& code_;
  Facts facts_;
  std::array<Iterator, 6> loops_;  // The innermost of each axis around this place, if there is one.
  std::vector<Buffer> registers_;
  /// For each shared buffer, the thread loops around it whose iterations have it in common.
  std::map<Buffer, std::vector<Var>> common_to_;
};

}  // namespace

ThreadCode assign_threads(const Func& host, Stmt nest) {
  ThreadCode code = {{host.name, host.sizes, host.params}};
  for (const Temp& temp : host.temps) code.func.params.push_back({temp.buffer, ParamRole::output});
  const std::array<int64_t, 3> block = block_shape(nest);
  code.extents = {1, 1, 1, block[0], block[1], block[2]};
  visit<For>(nest, [&](const For& loop) {
    if (is_bound_to_blocks(loop.kind))
      code.extents.at(dimension_of(axis_of(loop.kind))) = loop.extent;
  });
  const Facts facts(host);
  static constexpr std::array kNames = {"bx", "by", "bz", "tx", "ty", "tz"};
  for (size_t axis = 0; axis < kNames.size(); ++axis) {
    code.indices.at(axis) = new_var(kNames.at(axis));
    const int64_t most = std::max<int64_t>(facts.bounds(code.extents.at(axis)).hi, 1);
    code.func.sizes.push_back({code.indices.at(axis), 0, most - 1});
  }
  code.func.body = Assigner(code, host).run(std::move(nest));
  return code;
}

}  // namespace tw::gpu
