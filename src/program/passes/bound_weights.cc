#include <cstdlib>
#include <optional>
#include <span>
#include <utility>

#include "ir/build.h"
#include "program/dataflow.h"
#include "program/passes/passes.h"
#include "support/lists.h"
#include "target/intrinsics.h"

namespace tw::program {
namespace {

bool has_small_bytes(const Op& op, int64_t limit) {
  const auto* constant = op.as<Constant>();
  if (constant == nullptr || op.tensor->dtype != DType::i8) return false;
  const std::span bytes(reinterpret_cast<const int8_t*>(constant->elements.data()),
                        as_int(product(op.tensor->shape)).value_or(0));
  return all_of(bytes, [&](int8_t byte) { return std::abs(byte) <= limit; });
}

/// An instruction takes its terms along an index that is a whole subscript of both factors.
bool has_common_subscript(const Reduce& sum, const Binary& product) {
  return any_of(sum.ranges, [&](const IndexRange& range) {
    const auto has_it = [&](const Load* read) { return contains_equal(read->indices, range.var); };
    return any_of(reads_of(product.a), has_it) && any_of(reads_of(product.b), has_it);
  });
}

}  // namespace

Program bound_weights(const Program& program, const Target& target) {
  const int64_t limit = useful_limit_on_bytes(target);
  if (limit == 0) return program;
  return rebuild(program, [&](Program& made, Op op) {
    const Binary* product = op.tensor->dtype == DType::i32 ? summed_product(op) : nullptr;
    if (product == nullptr || !has_common_subscript(*reduction_of(op), *product))
      return made.add(std::move(op));
    Reduce sum = *reduction_of(op);
    sum.term = rewrite_reads(sum.term, [&](const Load& read) -> std::optional<Expr> {
      const Expr weight = element(read.buffer, read.indices);
      if (!is_reduced(weight, sum) || !has_small_bytes(made[storage_of(made, read.buffer)], limit))
        return std::nullopt;
      return binary(BinaryOp::min, binary(BinaryOp::max, weight, int_imm(DType::i8, -limit)),
                    int_imm(DType::i8, limit));
    });
    op.as<Define>()->value = reduce(std::move(sum));
    return made.add(std::move(op));
  });
}

}  // namespace tw::program
