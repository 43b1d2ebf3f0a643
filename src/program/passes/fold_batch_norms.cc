#include <cfloat>
#include <cmath>

#include "program/passes/magnitudes.h"
#include "program/passes/passes.h"
#include "program/passes/patterns.h"
#include "program/rebuild.h"
#include "program/sizes/evaluate.h"
#include "program/subscripts.h"
#include "support/error.h"
#include "support/lists.h"

namespace tw::program {
namespace {

// An affine chain is followed through this many nodes.
constexpr int kLongestChain = 8;

/// `sum * scale + shift`, where the last two are made of constants.
struct Affine {
  Value sum;
  std::optional<Term> scale;
  std::optional<Term> shift;
  /// Whether it divides by a square root for each channel, which tells a batch norm from other
  /// scales.
  bool normalizes = false;
};

class Folder {
 public:
  Folder(Program& graph, Constancy& is_constant, PerValue<bool>& is_private, const Node& node)
      : graph_(graph), is_constant_(is_constant), is_private_(is_private), node_(node) {}

  /// A simpler formula for the node, if there is one.
  std::optional<Term> fold() {
    std::optional<Affine> form = affine(node_.definition.value, 0);
    if (!form || !form->scale || !form->normalizes) return std::nullopt;
    const std::optional<Term> shift =
        form->shift ? std::optional(stored(*form->shift)) : std::nullopt;
    if (shift && !holds_for_all(*shift, [](double each) { return std::isfinite(each); }))
      return std::nullopt;
    const std::optional<Value> sum = scaled(form->sum, *form->scale);
    if (!sum) return std::nullopt;
    is_private_[*sum] = true;
    const Term result = read_term(*sum, own_indices(node_.shape.size()));
    return shift ? infix_term("+", result, *shift) : result;
  }

 private:
  bool is_fixed(const Term& term) const {
    return all_of(reads_of(term),
                  [&](const Term* read) { return is_constant_(*value_read(*read)); }) &&
           all_of(names_in(term), [&](const std::string& name) {
             const std::optional<size_t> axis = axis_of(name_term(name));
             return axis && as_int(node_.shape[*axis]);
           });
  }

  bool is_deviation(const Term& term) const {
    const std::optional<Value> value = value_read(term);
    return !names_in(term).empty() &&
           (value ? graph_[*value].definition.value : term).word == "sqrt";
  }

  /// Tests each element of the constant that `read` reads, which is one for each channel.
  bool holds_for_all(const Term& read, FunctionRef<bool(double)> test) const {
    if (read.operands.size() > 1) return false;
    const SizeSpace no_sizes;
    const Extents extents(no_sizes);
    try {
      return all_of(Evaluator(graph_, extents).elements(*value_read(read)),
                    [&](const Element& element) { return test(element.number.real); });
    } catch (const Error&) {
      return false;  // It takes too long to work out here.
    }
  }

  /// Whether the weights keep their precision when they are scaled, and had no exactness to lose.
  bool may_scale(const Node& weights, const Term& scales) const {
    const std::optional<Magnitudes> own = magnitudes_of(weights);
    return own && !own->are_round && holds_for_all(scales, [&](double scale) {
             const double size = std::abs(scale);
             return std::min(own->least, 1.0) * size >= FLT_MIN && own->most * size <= FLT_MAX;
           });
  }

  std::optional<Affine> affine(const Term& term, int depth) const {
    if (const std::optional<Value> value = value_read(term)) {
      const Node& source = graph_[*value];
      if (!is_private_[*value] || source.dtype != node_.dtype || depth == kLongestChain ||
          !same_shape(source.shape, node_.shape) || !reads_in_place(term, node_.shape.size())) {
        return std::nullopt;
      }
      if (factors_of(source) != nullptr) return Affine{*value};
      return is_map(source) ? affine(source.definition.value, depth + 1) : std::nullopt;
    }
    const bool commutes = is_infix(term, "+") || is_infix(term, "*");
    if (!commutes && !is_infix(term, "-") && !is_infix(term, "/")) return std::nullopt;
    const size_t fixed = commutes && is_fixed(term.operands[0]) ? 0 : 1;
    if (!is_fixed(term.operands[fixed])) return std::nullopt;
    std::optional<Affine> form = affine(term.operands[1 - fixed], depth);
    if (!form) return std::nullopt;
    const auto apply = [&](std::optional<Term>& part, int64_t otherwise) {
      part = infix_term(term.word, part.value_or(cast_term(node_.dtype, integer_term(otherwise))),
                        term.operands[fixed]);
    };
    if (term.word == "+" || term.word == "-") {
      apply(form->shift, 0);
    } else {
      apply(form->scale, 1);
      if (form->shift) apply(form->shift, 0);
      form->normalizes |= term.word == "/" && is_deviation(term.operands[fixed]);
    }
    return form;
  }

  /// A read of a constant that holds the term, over just the axes that it uses.
  Term stored(const Term& term) {
    Dims shape;
    Terms subscripts;
    Replacements renamed;
    for (const std::string& name : names_in(term)) {
      renamed.emplace(name, name_term(index_name(shape.size())));
      subscripts.push_back(name_term(name));
      shape.push_back(node_.shape[*axis_of(subscripts.back())]);
    }
    return read_term(
        graph_.add(formula_node(node_, node_.dtype, shape, substituted(term, renamed))),
        subscripts);
  }

  /// The sum with one operand multiplied by `scale`, if that is a constant with all its axes.
  std::optional<Value> scaled(Value sum, const Term& scale) {
    Node result = graph_[sum];
    for (Term& factor : result.definition.value.operands[0].operands) {
      const std::optional<Value> weights = value_read(factor);
      if (!weights || !is_constant_(*weights)) continue;
      Node node = copy_of(graph_, *weights);
      Replacements own;
      for (size_t d = 0; d < node.shape.size(); ++d) {
        const std::optional<size_t> axis = axis_of(factor.operands[d]);
        if (axis && same_shape({node.shape[d]}, {node_.shape[*axis]}))
          own.emplace(index_name(*axis), name_term(index_name(d)));
      }
      if (!all_of(names_in(scale), [&](const std::string& name) { return own.contains(name); }))
        continue;
      const Term scales = stored(scale);
      if (!may_scale(graph_[*weights], scales)) continue;
      node.definition.value = infix_term("*", node.definition.value, substituted(scales, own));
      factor.word = name_of(graph_.add(std::move(node)));
      return graph_.add(std::move(result));
    }
    return std::nullopt;
  }

  Program& graph_;
  Constancy& is_constant_;
  PerValue<bool>& is_private_;
  const Node& node_;
};

}  // namespace

Program fold_batch_norms(const Program& graph) {
  PerValue<Uses> uses = uses_of(graph);
  PerValue<bool> is_private;
  std::optional<Constancy> is_constant;
  return rebuild(graph, [&](Program& made, Value old, Node node) {
    if (!is_constant) is_constant.emplace(made);
    if (is_map(node) && node.dtype == DType::f32) {
      if (auto formula = Folder(made, *is_constant, is_private, node).fold())
        node.definition.value = std::move(*formula);
    }
    const Value value = made.add(std::move(node));
    is_private[value] = uses[old].is_private();
    return value;
  });
}

}  // namespace tw::program
