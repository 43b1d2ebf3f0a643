#include "program/terms.h"

#include <charconv>
#include <utility>

#include "front/lang/parser.h"
#include "ir/build.h"
#include "ir/print.h"
#include "support/lists.h"

namespace tw::program {
namespace {

using Kind = Term::Kind;

/// The number in a name such as "t12".
std::optional<size_t> number_after(char letter, const std::string& name) {
  if (name.size() < 2 || name[0] != letter) return std::nullopt;
  size_t number = 0;
  const char* end = name.data() + name.size();
  if (std::from_chars(name.data() + 1, end, number).ptr != end) return std::nullopt;
  return number;
}

template <class Ranges, class Visit>
void each_bound(Ranges& ranges, const Visit& visit) {
  for (auto& range : ranges) {
    if (range.start) visit(*range.start);
    if (range.end) visit(*range.end);
  }
}

template <class Part, class Visit>
void walk(Part& term, const Visit& visit) {
  each_bound(term.ranges, [&](Part& bound) { walk(bound, visit); });
  for (Part& operand : term.operands) walk(operand, visit);
  visit(term);
}

template <class Definition, class Visit>
void walk_definition(Definition& definition, const Visit& visit) {
  each_bound(definition.indices, [&](auto& bound) { walk(bound, visit); });
  if (definition.scatter) {
    for (auto& subscript : definition.scatter->subscripts) walk(subscript, visit);
  }
  walk(definition.value, visit);
}

bool has_part(const Term& term, FunctionRef<bool(const Term&)> test) {
  bool found = false;
  each_part(term, [&](const Term& part) { found = found || test(part); });
  return found;
}

Term made_of(Kind kind, std::string word, Terms operands) {
  return {.kind = kind, .at = 0, .word = std::move(word), .operands = std::move(operands)};
}

Term term_of_binary(const Binary& node) {
  Terms operands = {term_of(node.a), term_of(node.b)};
  const std::string word(tw::name_of(node.op));
  if (is_comparison(node.op)) {
    Term chain = made_of(Kind::comparison, word, std::move(operands));
    chain.relations = {{word}};
    return chain;
  }
  if (node.a.dtype() == DType::boolean)
    return made_of(Kind::logical, node.op == BinaryOp::bit_and ? "and" : "or", std::move(operands));
  const bool is_call = node.op == BinaryOp::min || node.op == BinaryOp::max;
  return made_of(is_call ? Kind::call : Kind::infix, word, std::move(operands));
}

Expr compared(const std::string& relation, const Expr& a, const Expr& b) {
  if (relation == "==") return eq(a, b);
  if (relation == "!=") return binary(BinaryOp::ne, a, b);
  if (relation[0] == '<') return relation == "<" ? lt(a, b) : le(a, b);
  return relation == ">" ? lt(b, a) : le(b, a);
}

std::optional<Expr> index_arithmetic(const Term& term, const std::vector<Expr>& x) {
  const std::string& word = term.word;
  if (term.kind == Kind::comparison) {
    std::vector<Expr> links;
    for (size_t i = 0; i + 1 < x.size(); ++i)
      links.push_back(compared(term.relations[i].text, x[i], x[i + 1]));
    return conjunction(links);
  }
  if (x.size() == 1 && word == "-") return 0 - x[0];
  if (x.size() == 1 && word == "i64") return x[0];
  if (x.size() != 2) return std::nullopt;
  if (word == "+") return x[0] + x[1];
  if (word == "-") return x[0] - x[1];
  if (word == "*") return x[0] * x[1];
  if (word == "min") return min(x[0], x[1]);
  if (word == "max") return max(x[0], x[1]);
  if (as_int(x[1]).value_or(0) <= 0) return std::nullopt;
  if (word == "//") return floor_div(x[0], x[1]);
  if (word == "%") return floor_mod(x[0], x[1]);
  return std::nullopt;
}

}  // namespace

lang::Definition parse_definition(std::string_view text) {
  const lang::Text kernel(fmt::format("kernel node() -> (y: f32) {{\n{};\n}}", text), "<node>");
  lang::Definition definition = std::move(lang::parse_kernels(kernel)[0].definitions[0]);
  edit_parts(definition, [](Term& part) {
    if (part.kind == Kind::name && (part.word == kSelf || number_after('t', part.word)))
      part.kind = Kind::read;
  });
  return definition;
}

Term parse_term(std::string_view text) {
  return parse_definition(fmt::format("{} = {}", kSelf, text)).value;
}

std::string index_name(size_t axis) { return fmt::format("i{}", axis); }

Term name_term(std::string name) { return made_of(Kind::name, std::move(name), {}); }

Term integer_term(int64_t value) {
  const auto bits = static_cast<uint64_t>(value);
  Term digits = {.kind = Kind::integer, .at = 0, .integer = value < 0 ? 0 - bits : bits};
  return value < 0 ? made_of(Kind::prefix, "-", {std::move(digits)}) : digits;
}

Term read_term(Value value, Terms subscripts) {
  return made_of(Kind::read, name_of(value), std::move(subscripts));
}

Term infix_term(std::string word, Term a, Term b) {
  return made_of(Kind::infix, std::move(word), {std::move(a), std::move(b)});
}

Term call_term(std::string word, Terms operands) {
  return made_of(Kind::call, std::move(word), std::move(operands));
}

Term cast_term(DType dtype, Term operand) {
  const std::string type(tw::name_of(dtype));
  if (operand.kind == Kind::call && operand.word == type) return operand;
  return call_term(type, {std::move(operand)});
}

Terms own_indices(size_t rank) {
  Terms indices;
  indices.reserve(rank);
  for (size_t axis = 0; axis < rank; ++axis) indices.push_back(name_term(index_name(axis)));
  return indices;
}

std::optional<Value> value_read(const Term& term) {
  const auto number = term.kind == Kind::read ? number_after('t', term.word) : std::nullopt;
  return number ? std::optional(static_cast<Value>(*number)) : std::nullopt;
}

std::optional<size_t> axis_of(const Term& term) {
  return term.kind == Kind::name ? number_after('i', term.word) : std::nullopt;
}

bool reads_in_place(const Term& read, size_t rank) {
  size_t axis = 0;
  return read.operands.size() == rank &&
         all_of(read.operands, [&](const Term& subscript) { return axis_of(subscript) == axis++; });
}

bool adapts(const Term& term) {
  switch (term.kind) {
    case Kind::read:
    case Kind::logical:
    case Kind::comparison: return false;
    case Kind::choice: return adapts(term.operands[0]) && adapts(term.operands[2]);
    default:
      return !parse_dtype(term.word) && !term.word.starts_with("arg") &&
             all_of(term.operands, [](const Term& operand) { return adapts(operand); });
  }
}

void each_part(const Term& term, FunctionRef<void(const Term&)> visit) { walk(term, visit); }

void each_part(const lang::Definition& definition, FunctionRef<void(const Term&)> visit) {
  walk_definition(definition, visit);
}

void edit_parts(Term& term, FunctionRef<void(Term&)> edit) { walk(term, edit); }

void edit_parts(lang::Definition& definition, FunctionRef<void(Term&)> edit) {
  walk_definition(definition, edit);
}

std::vector<const Term*> reads_of(const Term& term) {
  std::vector<const Term*> reads;
  each_part(term, [&](const Term& part) {
    if (value_read(part)) reads.push_back(&part);
  });
  return reads;
}

std::set<std::string> names_in(const Term& term) {
  std::set<std::string> names;
  each_part(term, [&](const Term& part) {
    if (part.kind == Kind::name) names.insert(part.word);
  });
  return names;
}

size_t count_parts(const Term& term) {
  size_t count = 0;
  each_part(term, [&](const Term&) { ++count; });
  return count;
}

bool has_reduction(const Term& term) {
  return has_part(term, [](const Term& part) { return part.kind == Kind::reduction; });
}

bool has_read(const Term& term) {
  return has_part(term, [](const Term& part) { return part.kind == Kind::read; });
}

bool reads_self(const Term& term) {
  return has_part(term, [](const Term& part) { return part.word == kSelf; });
}

Term substituted(Term term, const Replacements& replacements) {
  edit_parts(term, [&](Term& part) {
    if (part.kind != Kind::name) return;
    if (const auto found = replacements.find(part.word); found != replacements.end())
      part = found->second;
  });
  return term;
}

Term formula_at(const Node& node, const Terms& subscripts) {
  Replacements replacements;
  for (size_t axis = 0; axis < subscripts.size(); ++axis)
    replacements.emplace(index_name(axis), subscripts[axis]);
  return substituted(node.definition.value, replacements);
}

Term inlined(const Node& node, const Terms& subscripts) {
  Term term = formula_at(node, subscripts);
  const bool is_stored_so = term.kind == Kind::read;
  const bool needs_cast = is_narrow_float(node.dtype) ? !is_stored_so : adapts(term);
  return needs_cast ? cast_term(node.dtype, std::move(term)) : term;
}

std::vector<Value> operands_of(const Node& node) {
  std::vector<Value> operands;
  if (node.kind == Node::Kind::reshape || node.kind == Node::Kind::update)
    operands.push_back(node.source);
  if (node.kind != Node::Kind::formula && node.kind != Node::Kind::update) return operands;
  each_part(node.definition, [&](const Term& part) {
    if (const auto value = value_read(part)) add_once(operands, *value);
  });
  return operands;
}

Term term_of(const Expr& e) {
  if (const auto number = as_int(e)) {
    return e.dtype() == DType::boolean ? cast_term(DType::boolean, integer_term(*number))
                                       : integer_term(*number);
  }
  if (const auto* variable = e.as<Variable>()) return name_term(variable->name);
  if (const auto* node = e.as<Binary>()) return term_of_binary(*node);
  if (const auto* node = e.as<Unary>()) {
    if (node->op == UnaryOp::abs) return call_term("abs", {term_of(node->a)});
    return made_of(Kind::prefix, node->op == UnaryOp::neg ? "-" : "not", {term_of(node->a)});
  }
  if (const auto* node = e.as<Select>()) {
    return made_of(Kind::choice, "if",
                   {term_of(node->if_true), term_of(node->condition), term_of(node->if_false)});
  }
  internal_error("'{}' is not made of indices", to_string(e));
}

std::optional<Expr> index_of(const Term& term, const std::map<std::string, Expr>& names) {
  if (term.kind == Kind::integer) {
    // With larger ones the arithmetic of indices, which must not wrap, could overflow.
    if (std::cmp_greater(term.integer, kMaxExtent)) return std::nullopt;
    return Expr(term.integer);
  }
  if (term.kind == Kind::name) {
    const auto found = names.find(term.word);
    return found == names.end() ? std::nullopt : std::optional(found->second);
  }
  if (term.kind == Kind::read || term.kind == Kind::real || term.kind == Kind::reduction)
    return std::nullopt;
  std::vector<Expr> x;
  for (const Term& operand : term.operands) {
    const std::optional<Expr> part = index_of(operand, names);
    if (!part) return std::nullopt;
    x.push_back(*part);
  }
  const auto is_index = [](const Expr& e) { return e.dtype() == DType::index; };
  if (term.kind == Kind::choice) {
    if (is_index(x[1]) || x[0].dtype() != x[2].dtype()) return std::nullopt;
    return select(x[1], x[0], x[2]);
  }
  if (all_of(x, is_index)) return index_arithmetic(term, x);
  if (any_of(x, is_index)) return std::nullopt;
  if (term.word == "not") return negation(x[0]);
  if (term.kind != Kind::logical) return std::nullopt;
  return binary(term.word == "and" ? BinaryOp::bit_and : BinaryOp::bit_or, x[0], x[1]);
}

}  // namespace tw::program
