#include "program/rewrites/rewrites.h"

#include <algorithm>
#include <map>
#include <string>
#include <vector>

#include "ir/rewrite.h"
#include "program/dataflow.h"
#include "program/verify.h"

namespace tw::program {
namespace {

/// The program as a rewrite sees it.
Program bound_program(const Instance& instance) {
  std::vector<Op> ops = instance.program.ops();
  for (Op& op : ops) {
    if (op.as<Input>() != nullptr && instance.constants.contains(op.tensor->name))
      op.how = Constant{};
  }
  Program program = with_ops(instance.program, std::move(ops));
  for (Size& size : program.sizes) {
    const std::string& name = size.var->name;
    if (instance.values.contains(name)) {
      size.lo = size.hi = instance.values.at(name);
    } else if (instance.ranges.contains(name)) {
      size.lo = instance.ranges.at(name).lo;
      size.hi = instance.ranges.at(name).hi;
    }
    if (instance.typical.contains(name)) size.typical = instance.typical.at(name);
  }
  return program;
}

/// Keeps each node that has its number already.
Expr with_ordinals(Expr e, int& count) {
  if (const auto* node = e.as<Reduce>(); node != nullptr && node->ordinal != count++) {
    Ref<Reduce> own(std::move(e));
    own.edit().ordinal = count - 1;
    e = own;
  }
  return map_children(std::move(e),
                      [&](Expr child) { return with_ordinals(std::move(child), count); });
}

/// Drops the unused definitions, and numbers the reductions of the others.
Program tidied(const Program& program) {
  const std::map<Buffer, Uses> uses = uses_of(program);
  Program made = program.without_ops();
  for (Op op : program.ops()) {
    int count = 0;
    auto* define = op.as<Define>();
    auto* update = op.as<Update>();
    if (define != nullptr) define->value = with_ordinals(std::move(define->value), count);
    if (update != nullptr) {
      update->target = with_ordinals(std::move(update->target), count);
      update->value = with_ordinals(std::move(update->value), count);
    }
    if (define == nullptr || uses.at(op.tensor).is_used()) made.add(std::move(op));
  }
  made.outputs = program.outputs;
  return made;
}

}  // namespace

std::span<const Rewrite> rewrites() {
  static const std::vector<Rewrite> all = {
      {"merge_rows", Arithmetic::strict, merge_rows},
  };
  return all;
}

const Rewrite* find_rewrite(std::string_view name) {
  const auto all = rewrites();
  const auto found = std::ranges::find(all, name, &Rewrite::name);
  return found == all.end() ? nullptr : &*found;
}

std::optional<Instance> rewritten(const Instance& instance, const Rewrite& rewrite, int64_t size) {
  const std::optional<Program> made = rewrite.apply(bound_program(instance), size);
  if (!made) return std::nullopt;
  Instance result = instance;
  result.program = after(rewrite.name, tidied(*made));
  result.program.sizes = instance.program.sizes;
  return result;
}

}  // namespace tw::program
