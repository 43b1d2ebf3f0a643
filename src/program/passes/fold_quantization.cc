#include "program/passes/magnitudes.h"
#include "program/passes/passes.h"
#include "program/passes/patterns.h"
#include "program/rebuild.h"
#include "program/subscripts.h"
#include "support/lists.h"

namespace tw::program {
namespace {

// So many products of two differences of bytes always fit an `i32`.
constexpr int64_t kMostTerms = (int64_t{1} << 31) / (255 * 255);

/// An element as `(bytes - zero) * scale`.
struct Quantized {
  Term bytes;
  Term zero;
  Term scale;
};

/// The read of bytes, if the term only widens one.
const Term* widened_bytes(const Program& graph, const Term& term) {
  const Term& read = term.kind == Term::Kind::call && term.word == "i32" ? term.operands[0] : term;
  const std::optional<Value> value = value_read(read);
  const bool is_byte =
      value && is_integer(graph[*value].dtype) && size_of(graph[*value].dtype) == 1;
  return is_byte ? &read : nullptr;
}

std::optional<Quantized> match_dequantizing(const Program& graph, const Term& formula) {
  if (!is_infix(formula, "*") || formula.operands[0].word != "f32") return std::nullopt;
  const Term& integer = formula.operands[0].operands[0];
  const bool has_zero = is_infix(integer, "-") && !is_zero(integer.operands[1]);
  const Term* bytes = widened_bytes(graph, is_infix(integer, "-") ? integer.operands[0] : integer);
  const Term* zero = has_zero ? widened_bytes(graph, integer.operands[1]) : nullptr;
  if (bytes == nullptr || (has_zero && zero == nullptr)) return std::nullopt;
  if (has_zero && graph[*value_read(*zero)].dtype != graph[*value_read(*bytes)].dtype)
    return std::nullopt;
  return Quantized{*bytes, has_zero ? *zero : integer_term(0), formula.operands[1]};
}

bool shares_name(const Term& a, const Term& b) {
  const std::set<std::string> names = names_in(a);
  return any_of(names_in(b), [&](const std::string& name) { return names.contains(name); });
}

std::optional<Quantized> quantized(Program& graph, const Term& read) {
  const std::optional<Value> value = value_read(read);
  if (!value || !is_map(graph[*value]) || graph[*value].dtype != DType::f32) return std::nullopt;
  const Node node = graph[*value];
  Term formula = node.definition.value;
  if (formula.kind != Term::Kind::choice)
    return match_dequantizing(graph, formula_at(node, read.operands));

  // Padding the bytes with the zero point pads what they stand for with zeros.
  const auto inside =
      is_zero(formula.operands[2]) ? quantized(graph, formula.operands[0]) : std::nullopt;
  if (!inside || has_read(formula.operands[1]) || shares_name(inside->zero, formula.operands[1]) ||
      shares_name(inside->scale, formula.operands[1])) {
    return std::nullopt;
  }
  formula.operands[0] = inside->bytes;
  formula.operands[2] = inside->zero;
  const DType dtype = graph[*value_read(inside->bytes)].dtype;
  const Value padded = graph.add(formula_node(node, dtype, node.shape, std::move(formula)));
  const auto at_read = [&](const Term& term) {
    return formula_at(formula_node(node, dtype, {}, term), read.operands);
  };
  return Quantized{read_term(padded, read.operands), at_read(inside->zero), at_read(inside->scale)};
}

bool has_few_terms(const Program& graph, const Node& node) {
  Indices indices(graph, node);
  int64_t terms = 1;
  for (const lang::Range& range : node.definition.value.ranges) {
    const auto end = range.start || !range.end ? std::nullopt : indices.value_of(*range.end);
    const int64_t most = end ? graph.facts().bounds(*end).hi : kMaxExtent;
    if (most > kMostTerms / std::max<int64_t>(terms, 1)) return false;
    terms *= most;
  }
  return true;
}

Term difference(const Quantized& factor) {
  Term wide = cast_term(DType::i32, factor.bytes);
  if (is_zero(factor.zero)) return wide;
  return infix_term("-", std::move(wide), cast_term(DType::i32, factor.zero));
}

/// Whether the product of two such scales, and that of it and an `i32`, are normal numbers.
bool is_moderate(const Program& graph, const Term& scale) {
  constexpr double kLimit = 0x1p40;
  if (!has_read(scale)) return uncast(scale).kind == Term::Kind::real;  // Only round ones are.
  const std::optional<Value> value = value_read(scale);
  const std::optional<Magnitudes> own = value ? magnitudes_of(graph[*value]) : std::nullopt;
  return own && own->least >= 1 / kLimit && own->most <= kLimit;
}

Term rescaled(const Program& graph, const Term& sum, const Term& a, const Term& b) {
  if (is_moderate(graph, a) && is_moderate(graph, b))
    return infix_term("*", cast_term(DType::f32, sum), infix_term("*", a, b));
  // No product of three `f32` leaves the range of an `f64`.
  const Term scale = infix_term("*", cast_term(DType::f64, a), cast_term(DType::f64, b));
  return cast_term(DType::f32, infix_term("*", cast_term(DType::f64, sum), scale));
}

}  // namespace

Program fold_quantization(const Program& graph) {
  return rebuild(graph, [](Program& made, Value, Node node) {
    const Terms* factors = node.dtype == DType::f32 ? factors_of(node) : nullptr;
    if (factors == nullptr) return made.add(std::move(node));
    Term sum = node.definition.value;
    const std::optional<Quantized> a = quantized(made, (*factors)[0]);
    const std::optional<Quantized> b = quantized(made, (*factors)[1]);
    if (!a || !b || is_reduced(a->scale, sum) || is_reduced(b->scale, sum) ||
        !has_few_terms(made, node)) {
      return made.add(std::move(node));
    }
    sum.operands[0] = infix_term("*", difference(*a), difference(*b));
    const Value exact = made.add(formula_node(node, DType::i32, node.shape, std::move(sum)));
    node.definition.value =
        rescaled(made, read_term(exact, own_indices(node.shape.size())), a->scale, b->scale);
    return made.add(std::move(node));
  });
}

}  // namespace tw::program
