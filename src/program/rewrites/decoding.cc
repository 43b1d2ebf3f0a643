// Quantized weights that many rows use, as a tensor of their own. The rules can then decode a piece
// of them once for all those rows.
#include <functional>
#include <optional>

#include "ir/build.h"
#include "program/rewrites/drafts.h"
#include "program/rewrites/normal_forms.h"
#include "program/rewrites/scope.h"
#include "support/lists.h"

namespace tw::program {
namespace {

/// Fewer rows fit a register tile or two, which decodes for itself.
constexpr double kLeastDecodedUses = 24;

std::optional<Expr> with_decoded_factor(Program& made, const Op& op, const Scope& outer,
                                        const Expr& part) {
  const auto* sum = part.as<Reduce>();
  const Binary* product = sum != nullptr ? as_binary(sum->term, BinaryOp::mul) : nullptr;
  if (product == nullptr || sum->reducer != Reducer::sum || part.dtype() != DType::f32)
    return std::nullopt;
  const auto is_constant = [&](const Load* read) {
    return read->buffer != op.tensor && made[read->buffer].as<Constant>() != nullptr;
  };
  const auto is_code = [](const Load* read) { return is_integer(read->buffer->dtype); };
  const Scope scope = outer.with(sum->ranges);
  for (const auto& [rows, weights] :
       {std::pair(product->a, product->b), {product->b, product->a}}) {
    const std::vector<const Load*> sources = reads_of(weights);
    if (as_element(rows) == nullptr || is_constant(as_element(rows)) || sources.size() < 2 ||
        !all_of(sources, is_constant) || !any_of(sources, is_code) || has_node<Reduce>(weights) ||
        outer.used_by(weights).size() != 1 || !scope.is_safe(weights)) {
      continue;
    }
    const std::optional<Extraction> table = extraction_of(scope, weights);
    if (!table || typical_points(made, table->axes) * kLeastDecodedUses >
                      typical_points(made, scope.ranges())) {
      continue;
    }
    Reduce own = *sum;
    own.term = binary(BinaryOp::mul, rows, extracted(made, op.tensor->name + ".weights", *table));
    return reduce(std::move(own));
  }
  return std::nullopt;
}

}  // namespace

std::optional<Program> separate_decoding(const Program& program, int64_t /*size*/) {
  return change_parts(program, std::ref(with_decoded_factor));
}

}  // namespace tw::program
