#include <cfloat>
#include <cmath>

#include "ir/build.h"
#include "ir/equal.h"
#include "ir/rewrite.h"
#include "program/dataflow.h"
#include "program/passes/magnitudes.h"
#include "program/passes/passes.h"
#include "program/sizes/evaluate.h"
#include "support/error.h"
#include "support/lists.h"

namespace tw::program {
namespace {

// An affine chain is followed through this many ops.
constexpr int kLongestChain = 8;

/// `sum * scale + shift`, where the last two are made of constants, and may be empty.
struct Affine {
  Buffer sum;
  Expr scale;
  Expr shift;
  /// Whether its scale has a square root for each channel, which tells a batch norm from other
  /// scales.
  bool normalizes = false;
};

class NormFolder {
 public:
  NormFolder(Program& made, Constancy& is_constant, std::set<Buffer>& is_private, const Op& op)
      : made_(made),
        is_constant_(is_constant),
        is_private_(is_private),
        op_(op),
        own_(*op.as<Define>()) {}

  /// A simpler formula for the op, if there is one.
  std::optional<Expr> fold() {
    std::optional<Affine> form = affine(own_.value, 0);
    if (!form || !form->scale.defined() || !form->normalizes) return std::nullopt;
    const Expr shift = form->shift.defined() ? stored(form->shift) : Expr();
    if (shift.defined() && !holds_for_all(shift, [](double each) { return std::isfinite(each); }))
      return std::nullopt;
    const std::optional<Buffer> sum = scaled(form->sum, form->scale);
    if (!sum) return std::nullopt;
    is_private_.insert(*sum);
    const Expr result = element(*sum, indices_of(own_.axes));
    return shift.defined() ? binary(BinaryOp::add, result, shift) : result;
  }

 private:
  bool is_fixed(const Expr& e) const {
    return all_of(reads_of(e), [&](const Load* read) { return is_constant_(read->buffer); }) &&
           all_of(variables_of(e), [&](const Var& var) {
             const std::optional<size_t> axis = axis_of(own_.axes, var);
             return axis && as_int(own_.axes[*axis].end);
           });
  }

  /// Whether it is made from the square root of something that differs between channels.
  bool has_deviation(const Expr& e, int depth = 0) const {
    const Expr formula = through_maps(made_, e);
    if (depth == kLongestChain || variables_of(formula).empty()) return false;
    const auto* node = formula.as<Unary>();
    return (node != nullptr && (node->op == UnaryOp::sqrt || node->op == UnaryOp::rsqrt)) ||
           any_child(formula, [&](const Expr& part) { return has_deviation(part, depth + 1); });
  }

  Expr stored(const Expr& e) { return materialized(made_, op_.label, own_.axes, e); }

  /// Tests each element of the constant that `read` reads, which is one for each channel.
  bool holds_for_all(const Expr& read, FunctionRef<bool(double)> test) const {
    const Buffer& tensor = as_element(read)->buffer;
    if (tensor->shape.size() > 1) return false;
    const SizeSpace no_sizes;
    const Extents extents(no_sizes);
    try {
      return all_of(Evaluator(made_, extents).elements(tensor),
                    [&](const Element& element) { return test(element.number.real); });
    } catch (const Error&) {
      return false;  // It takes too long to work out here.
    }
  }

  /// Whether the weights keep their precision when they are scaled, and had no exactness to lose.
  bool may_scale(const Buffer& weights, const Expr& scales) const {
    const std::optional<Magnitudes> own = magnitudes_of(made_[weights]);
    return own && !own->are_round && holds_for_all(scales, [&](double scale) {
             const double size = std::abs(scale);
             return std::min(own->least, 1.0) * size >= FLT_MIN && own->most * size <= FLT_MAX;
           });
  }

  std::optional<Affine> affine(const Expr& e, int depth) const {
    if (const Load* read = as_element(e)) {
      const Buffer& tensor = read->buffer;
      if (!is_private_.contains(tensor) || tensor->dtype != DType::f32 || depth == kLongestChain ||
          !equal(tensor->shape, op_.tensor->shape) || !reads_in_place(own_, *read)) {
        return std::nullopt;
      }
      const Op& source = made_[tensor];
      if (summed_product(source) != nullptr) return Affine{tensor};
      return is_map(source) ? affine(value_at(*source.as<Define>(), read->indices), depth + 1)
                            : std::nullopt;
    }
    const auto* node = e.as<Binary>();
    if (node == nullptr || node->op > BinaryOp::div) return std::nullopt;
    const bool is_swapped =
        (node->op == BinaryOp::add || node->op == BinaryOp::mul) && is_fixed(node->a);
    const Expr& fixed = is_swapped ? node->a : node->b;
    std::optional<Affine> form =
        is_fixed(fixed) ? affine(is_swapped ? node->b : node->a, depth) : std::nullopt;
    if (!form) return std::nullopt;

    const auto apply = [&](Expr& part, int64_t otherwise) {
      part = binary(node->op, part.defined() ? part : number(DType::f32, otherwise), fixed);
    };
    if (node->op == BinaryOp::add || node->op == BinaryOp::sub) {
      apply(form->shift, 0);
    } else {
      apply(form->scale, 1);
      if (form->shift.defined()) apply(form->shift, 0);
      form->normalizes |= has_deviation(fixed);
    }
    return form;
  }

  /// The sum with one operand multiplied by `scale`, if that is a constant with all its axes.
  std::optional<Buffer> scaled(const Buffer& sum, const Expr& scale) {
    const Op whole = made_[sum];
    const Define& define = *whole.as<Define>();
    Binary product = *summed_product(whole);
    for (Expr* factor : {&product.a, &product.b}) {
      const Load* read = as_element(*factor);
      if (read == nullptr || !is_constant_(read->buffer)) continue;
      Op weights = copy_of(made_[read->buffer], read->buffer->dtype);
      Define& copy = *weights.as<Define>();
      Dims along(define.axes.size());  // For each axis of the sum, the weights' own index.
      for (size_t d = 0; d < copy.axes.size(); ++d) {
        const std::optional<size_t> axis = axis_of(define.axes, read->indices[d]);
        if (axis && equal(copy.axes[d].end, define.axes[*axis].end) && !along[*axis].defined())
          along[*axis] = copy.axes[d].var;
      }
      if (!all_of(axes_in(own_.axes, scale), [&](size_t axis) { return along[axis].defined(); }))
        continue;
      const Expr scales = stored(scale);
      if (!may_scale(read->buffer, scales)) continue;
      for (Expr& index : along) index = index.defined() ? index : 0;
      copy.value = binary(BinaryOp::mul, copy.value, at_indices(scales, own_.axes, along));
      *factor = element(made_.add(std::move(weights)), read->indices);
      Reduce result = *reduction_of(whole);
      result.term = binary(BinaryOp::mul, product.a, product.b);
      return made_.add({made_.new_tensor(sum->dtype, sum->shape), whole.label,
                        Define{define.axes, reduce(std::move(result))}});
    }
    return std::nullopt;
  }

  Program& made_;
  Constancy& is_constant_;
  std::set<Buffer>& is_private_;
  const Op& op_;
  const Define& own_;
};

}  // namespace

Program fold_batch_norms(const Program& program) {
  const std::map<Buffer, Uses> uses = uses_of(program);
  std::set<Buffer> is_private;
  std::optional<Constancy> is_constant;
  return rebuild(program, [&](Program& made, Op op) {
    if (!is_constant) is_constant.emplace(made);
    if (is_map(op) && op.tensor->dtype == DType::f32) {
      if (auto formula = NormFolder(made, *is_constant, is_private, op).fold())
        op.as<Define>()->value = std::move(*formula);
    }
    if (uses.at(op.tensor).is_private()) is_private.insert(op.tensor);
    return made.add(std::move(op));
  });
}

}  // namespace tw::program
