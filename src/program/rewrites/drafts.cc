#include "program/rewrites/drafts.h"

#include <algorithm>
#include <map>

#include "arith/simplify.h"
#include "ir/build.h"
#include "ir/equal.h"
#include "ir/rewrite.h"
#include "support/lists.h"

namespace tw::program {

std::string unused_name(const Program& program, const std::string& wanted) {
  std::string name = wanted;
  const auto has_it = [&](const Op& op) { return op.tensor->name == name; };
  for (int n = 1; any_of(program.ops(), has_it); ++n) name = fmt::format("{}_{}", wanted, n);
  return name;
}

std::optional<Program> change_ops(const Program& program,
                                  FunctionRef<std::optional<Op>(Program&, const Op&)> change) {
  Program made = program.without_ops();
  bool changed = false;
  for (const Op& op : program.ops()) {
    const bool computes = op.as<Define>() != nullptr || op.as<Update>() != nullptr;
    const std::optional<Op> other = computes && !is_joint(op) ? change(made, op) : std::nullopt;
    changed = changed || other.has_value();
    made.add(other.value_or(op));
  }
  made.outputs = program.outputs;
  return changed ? std::optional(std::move(made)) : std::nullopt;
}

Buffer add_scan(Program& program, const std::string& name, DType dtype, const IndexRanges& axes,
                FunctionRef<Expr(const Buffer&)> value) {
  const Buffer tensor(unused_name(program, name), dtype, ends_of(axes));
  const IndexRanges own = mapped(axes, [](const IndexRange& axis) {
    return IndexRange{new_var(axis.var->name), {}, axis.end};
  });
  return program.add({tensor, {}, Define{own, at_indices(value(tensor), axes, indices_of(own))}});
}

Buffer add_definition(Program& program, const std::string& name, const IndexRanges& axes,
                      const Expr& value) {
  Expr stored = widened(value);
  return add_scan(program, name, stored.dtype(), axes, [&](const Buffer&) { return stored; });
}

Expr stored_over(Program& program, const std::string& name, const IndexRanges& axes,
                 const Expr& value) {
  return element(add_definition(program, name, axes, value), indices_of(axes));
}

int64_t typical_extent(const Program& program, const Expr& extent) {
  const Substitution values = mapped(program.sizes, [](const Size& size) {
    return std::pair(size.var, Expr(typical_value(size)));
  });
  return std::max<int64_t>(as_int(simplify(substitute(extent, values))).value_or(kUsualExtent), 1);
}

Substitution known_sizes(const Program& program) {
  Substitution values;
  for (const Size& size : program.sizes) {
    if (size.lo == size.hi) values.emplace_back(size.var, size.lo);
  }
  return values;
}

double typical_points(const Program& program, const IndexRanges& ranges) {
  double points = 1;
  for (const IndexRange& range : ranges)
    points *= static_cast<double>(typical_extent(program, range.end));
  return points;
}

Program without_unused(const Program& program) {
  const std::map<Buffer, Uses> uses = uses_of(program);
  Program made = program.without_ops();
  for (const Op& op : program.ops()) {
    if ((op.as<Define>() == nullptr && op.as<Update>() == nullptr) || uses.at(op.tensor).is_used())
      made.add(op);
  }
  made.outputs = program.outputs;
  return made;
}

Expr trusted(const Expr& subscript) { return cast(DType::index, converted(DType::i64, subscript)); }

std::vector<Expr> factors_of_product(const Expr& e) {
  const Binary* node = as_binary(e, BinaryOp::mul);
  if (node == nullptr) return {e};
  std::vector<Expr> factors = factors_of_product(node->a);
  append(factors, factors_of_product(node->b));
  return factors;
}

Expr product_of_factors(const std::vector<Expr>& factors) {
  Expr result = factors[0];
  for (size_t i = 1; i < factors.size(); ++i) result = binary(BinaryOp::mul, result, factors[i]);
  return result;
}

bool is_size(const Program& program, const Var& var) {
  return any_of(program.sizes, [&](const Size& size) { return size.var == var; });
}

bool is_fixed(const Program& program, const IndexRange& range) {
  return (!range.start.defined() || is_const(range.start, 0)) && is_pure(range.end) &&
         range.end.dtype() == DType::index &&
         all_of(variables_of(range.end), [&](const Var& var) { return is_size(program, var); });
}

bool are_fixed(const Program& program, const IndexRanges& ranges) {
  return all_of(ranges, [&](const IndexRange& range) { return is_fixed(program, range); });
}

bool looks_up(const Expr& e) {
  return any_node<Load>(e, [](const Load& read) { return !all_of(read.indices, is_pure); }) ||
         any_node<Reduce>(e,
                          [](const Reduce& node) { return any_of(node.ranges, has_data_bounds); });
}

bool only_subscripts(const Expr& e, const IndexRange& range) {
  const Expr without = with_subscripts(e, [&](const Expr& subscript, const Expr& extent) {
    return subscript.same_as(range.var) && equal(extent, range.end) ? 0 : subscript;
  });
  return !uses(without, range.var);
}

}  // namespace tw::program
