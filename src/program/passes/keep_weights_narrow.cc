#include "analysis/value_range.h"
#include "ir/build.h"
#include "ir/rewrite.h"
#include "program/dataflow.h"
#include "program/index_facts.h"
#include "program/passes/decoder.h"
#include "program/passes/passes.h"
#include "program/rewrites/drafts.h"
#include "support/lists.h"

namespace tw::program {
namespace {

/// With more rows than this in every call, a product of floats is bound by arithmetic, and takes
/// bytes faster as floats. Weights of fewer bits would take too much memory so.
constexpr int64_t kMostRowsForBytes = 16;
/// The terms that share a scale of the activations, where the weights have no blocks.
constexpr int64_t kUsualBlock = 32;
/// No sum of more products of bytes is sure to fit an `i32`.
constexpr int64_t kLongestBlock = 1 << 15;

/// A weight as an integer times a scale.
struct Scaled {
  Expr integer;
  Expr scale;
};

std::optional<Scaled> as_scaled(const Expr& weight) {
  const Binary* product = as_binary(weight, BinaryOp::mul);
  if (product == nullptr) return std::nullopt;
  for (const auto& [a, b] : {std::pair(product->a, product->b), {product->b, product->a}}) {
    const auto* real = a.as<Cast>();
    if (real != nullptr && is_integer(real->value.dtype()) &&
        is_within(value_range(real->value), {-255, 255})) {
      return Scaled{cast(DType::i32, real->value), b};
    }
  }
  return std::nullopt;
}

/// `sum(activation * weight for k < K)`, in which the weight has been spelled out.
class NarrowProduct {
 public:
  NarrowProduct(Program& made, const Op& op, Expr activation, Expr weight)
      : made_(made),
        label_(op.label),
        axes_(op.as<Define>()->axes),
        terms_(reduction_of(op)->ranges),
        activation_(std::move(activation)),
        weight_(std::move(weight)) {}

  /// The most terms in a row that share a subscript, as those of a block share that of its scale.
  int64_t block() const {
    int64_t size = 1;
    visit<Binary>(weight_, [&](const Binary& node) {
      if (node.op == BinaryOp::floor_div && terms_[0].var.same_as(node.a))
        size = std::max(size, as_int(node.b).value_or(1));
    });
    return size;
  }

  /// Gives the blocks and their terms an index each.
  bool split(int64_t size) {
    const IndexRange whole = terms_[0];
    if (*as_int(whole.end) % size != 0) return false;
    terms_ = {{new_var("g"), {}, *as_int(whole.end) / size}, {new_var("k"), {}, size}};
    for (Expr* factor : {&activation_, &weight_}) {
      Define own = {axes_, at_indices(*factor, {whole}, {terms_[0].var * size + terms_[1].var})};
      append(own.axes, terms_);
      IndexFacts indices(made_, own);
      *factor = rewrite_exprs(own.value, [&](const Expr& part) {
        return part.dtype() == DType::index ? indices.value_of(part).value_or(part) : part;
      });
    }
    return true;
  }

  Expr in_floats() const { return reduced_over(Reducer::sum, terms_, activation_ * weight_); }

  /// After `split`. Nothing unless each block of weights is of integers with one scale.
  std::optional<Expr> in_bytes() const {
    const std::optional<Scaled> weight = as_scaled(weight_);
    const IndexRange& term = terms_[1];
    if (!weight || uses(weight->scale, term.var) || *as_int(term.end) > kLongestBlock)
      return std::nullopt;
    IndexRanges all = axes_;
    append(all, terms_);
    const Expr peak = reduced_over(Reducer::max, {term}, unary(UnaryOp::abs, activation_));
    const Expr step = materialized(made_, label_, {all.begin(), all.end() - 1},
                                   binary(BinaryOp::div, peak, number(DType::f32, 127)));
    const Expr rounded = unary(UnaryOp::round, binary(BinaryOp::div, activation_, step));
    const Expr bytes = materialized(made_, label_, all, cast(DType::i8, rounded));
    const Expr dot = reduced_over(Reducer::sum, {term}, cast(DType::i32, bytes) * weight->integer);
    return reduced_over(Reducer::sum, {terms_[0]}, cast(DType::f32, dot) * (step * weight->scale));
  }

  bool may_have_few_rows() const {
    const Facts facts = made_.facts();
    int64_t rows = 1;
    for (const IndexRange& axis : axes_) {
      if (!uses(weight_, axis.var))
        rows = std::min(rows * facts.bounds(axis.end).lo, kMostRowsForBytes + 1);
    }
    return rows <= kMostRowsForBytes;
  }

 private:
  Program& made_;
  std::string label_;
  IndexRanges axes_;
  IndexRanges terms_;
  Expr activation_;
  Expr weight_;
};

class WeightKeeper {
 public:
  WeightKeeper(const Program& program, Arithmetic arithmetic)
      : is_constant_(program), arithmetic_(arithmetic) {}

  Buffer make(Program& made, Op op) {
    auto* define = op.as<Define>();
    if (define == nullptr || is_constant_(op.tensor)) return made.add(std::move(op));
    if (const std::optional<Expr> value = is_map(op) ? gather(made, op) : product(made, op)) {
      define->value = at_indices(decoder_.with_narrow_scales(made, *value), {}, {});
      tidy(made, *define);
    }
    return made.add(std::move(op));
  }

 private:
  std::optional<Decoding> decoding_of(Program& made, const Load* read) {
    if (read == nullptr || !is_constant_(read->buffer)) return std::nullopt;
    return decoder_.decoding_of(made, read->buffer);
  }

  std::optional<Expr> gather(Program& made, const Op& op) {
    bool has_changed = false;
    const Expr value =
        rewrite_reads(op.as<Define>()->value, [&](const Load& read) -> std::optional<Expr> {
          if (all_of(read.indices, is_pure)) return std::nullopt;
          const std::optional<Decoding> table = decoding_of(made, &read);
          // An index that is data must still be checked against the same extent.
          for (size_t axis = 0; table && axis < read.indices.size(); ++axis) {
            const IndexRange& own = table->formula.axes[axis];
            if (!is_pure(read.indices[axis]) && (!uses(table->formula.value, own.var) ||
                                                 !only_subscripts(table->formula.value, own)))
              return std::nullopt;
          }
          if (!table) return std::nullopt;
          has_changed = true;
          return value_at(table->formula, read.indices);
        });
    return has_changed ? std::optional(value) : std::nullopt;
  }

  std::optional<Expr> product(Program& made, const Op& op) {
    const Binary* factors = op.tensor->dtype == DType::f32 ? summed_product(op) : nullptr;
    if (factors == nullptr || reduction_of(op)->ranges.size() != 1) return std::nullopt;
    const IndexRange& term = reduction_of(op)->ranges[0];
    if (term.start.defined() || !as_int(term.end)) return std::nullopt;
    for (const auto& [a, b] : {std::pair(factors->a, factors->b), {factors->b, factors->a}}) {
      const Load* rows = as_element(a);
      const Load* weights = as_element(b);
      if (rows == nullptr || !uses(a, term.var) || is_constant_(rows->buffer)) continue;
      const std::optional<Decoding> decoding = decoding_of(made, weights);
      if (!decoding || !all_of(weights->indices, is_pure)) continue;
      // A 1 x 1 convolution is left to the choice of layouts.
      const bool is_granted = op.as<Define>()->may_quantize;
      if (decoding->has_bytes && !is_granted && !uses(rows->indices.back(), term.var)) continue;
      return in_blocks({made, op, a, value_at(decoding->formula, weights->indices)}, is_granted,
                       decoding->has_bytes);
    }
    return std::nullopt;
  }

  std::optional<Expr> in_blocks(NarrowProduct product, bool is_granted, bool has_bytes) const {
    const bool quantizes =
        arithmetic_ == Arithmetic::approximate || (is_granted && arithmetic_ != Arithmetic::strict);
    const int64_t block = product.block();
    // Fewer are the weights that share a byte.
    const bool has_blocks = block > 4;
    if (has_blocks && !product.split(block)) return std::nullopt;
    if (quantizes && (has_blocks || product.split(kUsualBlock))) {
      if (std::optional<Expr> value = product.in_bytes()) return value;
    }
    if (has_bytes && !product.may_have_few_rows()) return std::nullopt;
    return product.in_floats();
  }

  Constancy is_constant_;
  Arithmetic arithmetic_;
  Decoder decoder_;
};

}  // namespace

Program keep_weights_narrow(const Program& program, Arithmetic arithmetic) {
  WeightKeeper keeper(program, arithmetic);
  return rebuild(program, [&](Program& made, Op op) { return keeper.make(made, std::move(op)); });
}

}  // namespace tw::program
