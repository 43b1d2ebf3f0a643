#include "program/passes/regions.h"

#include <optional>

#include "program/index_facts.h"
#include "support/lists.h"

namespace tw::program {

std::vector<Region> regions_of(const Program& program, FunctionRef<bool(const Op&)> belongs,
                               FunctionRef<bool(const Op&, const Load&)> follows) {
  const std::vector<Op>& ops = program.ops();
  // A forest, in which each op leads to the last of its region.
  std::vector<std::optional<size_t>> later(ops.size());
  const auto last_of = [&](size_t op) {
    while (*later[op] != op) op = *(later[op] = later[*later[op]]);
    return op;
  };
  for (size_t op = 0; op < ops.size(); ++op) {
    if (ops[op].as<Define>() == nullptr || !belongs(ops[op])) continue;
    later[op] = op;
    for (const Load* read : reads_of(ops[op].as<Define>()->value)) {
      const size_t operand = program.position_of(read->buffer);
      if (later[operand] && follows(ops[op], *read)) later[last_of(operand)] = op;
    }
  }
  std::map<size_t, Region> regions;
  for (size_t op = 0; op < ops.size(); ++op) {
    if (later[op]) regions[last_of(op)].push_back(ops[op].tensor);
  }
  return mapped(regions, [](const auto& entry) { return entry.second; });
}

std::string describe(const Program& program, const Region& region) {
  const Facts facts = program.facts();
  std::string text;
  const auto add = [&](const Expr& extent) {
    const Interval range = facts.bounds(extent);
    text += fmt::format(" {}..{}", range.lo, range.hi);
  };
  for (const Buffer& tensor : region) {
    text += name_of(tensor->dtype);
    std::ranges::for_each(tensor->shape, add);
    if (const Reduce* reduction = reduction_of(program[tensor])) {
      text += " over";
      for (const IndexRange& range : reduction->ranges)
        add(fixed_extent(program, range).value_or(0));
    }
    text += ';';
  }
  return text;
}

std::set<std::string> labels_around(const Program& program, const std::map<Buffer, Uses>& uses,
                                    const Region& region) {
  std::set<std::string> labels;
  for (const Buffer& tensor : region) {
    labels.insert(program[tensor].label);
    for (const Buffer& reader : uses.at(tensor).readers) labels.insert(program[reader].label);
  }
  return labels;
}

}  // namespace tw::program
