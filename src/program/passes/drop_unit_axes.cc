#include "program/dataflow.h"
#include "program/index_facts.h"
#include "program/passes/passes.h"

namespace tw::program {
namespace {

/// Those of the items, one for each axis of `shape`, whose axis is longer or shorter than 1.
Dims without_unit_axes(const Dims& items, const Dims& shape) {
  Dims kept;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (!is_const(shape[axis], 1)) kept.push_back(items[axis]);
  }
  return kept;
}

/// Whether a subscript that could be wrong would go, and its check with it.
bool checks_unit_axis(const Load& read, IndexFacts& indices) {
  for (size_t axis = 0; axis < read.indices.size(); ++axis) {
    if (!is_const(read.buffer->shape[axis], 1)) continue;
    const std::optional<Expr> value = indices.value_of(read.indices[axis]);
    if (!value || as_int(*value).value_or(0) != 0) return true;
  }
  return false;
}

/// The definition of `squeezed`. Each tensor that it reads is a view of one that is squeezed,
/// or is joint and keeps its axes.
Op squeezed_definition(const Program& made, Op op, const Buffer& squeezed) {
  Define& define = *op.as<Define>();
  tidy(made, define);
  IndexFacts indices(made, define);
  define.value =
      rewrite_reads(std::move(define.value), [&](const Load& read) -> std::optional<Expr> {
        const bool is_own = read.buffer == op.tensor;
        if (!is_own && (is_joint(made[read.buffer]) || checks_unit_axis(read, indices)))
          return std::nullopt;
        return element(is_own ? squeezed : source_of(made[read.buffer]),
                       without_unit_axes(read.indices, read.buffer->shape));
      });
  std::erase_if(define.axes, [](const IndexRange& axis) { return is_const(axis.end, 1); });
  Op result = defining(squeezed, op.label, [&](const Dims& own) { return value_at(define, own); });
  result.as<Define>()->may_quantize = define.may_quantize;
  return result;
}

}  // namespace

Program drop_unit_axes(const Program& program) {
  // An op gives way to a squeezed one and a view of that, through which others may read it.
  return rebuild(program, [](Program& made, Op op) {
    const Buffer& old = op.tensor;
    const Buffer squeezed(old->name, old->dtype, without_unit_axes(old->shape, old->shape));
    if (op.as<Define>() != nullptr) {
      made.add(squeezed_definition(made, op, squeezed));
    } else if (op.as<Update>() != nullptr) {
      made.add({squeezed, op.label, View{made.add(op)}});
    } else {
      made.add({squeezed, op.label, op.how});
    }
    return made.add({{old->name, old->dtype, old->shape}, op.label, View{squeezed}});
  });
}

}  // namespace tw::program
