#include "front/lang/syntax.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <utility>

#include "support/lists.h"

namespace tw::lang {
namespace {

using Kind = Term::Kind;

/// Stored results are keyed by the canonical text. Any change to its form needs a new version.
constexpr std::string_view kCanonicalHeader = "# tilewright kernel, format 1\n";

constexpr std::array<std::pair<std::string_view, Precedence>, 21> kInfix = {{
    {"if", Precedence::choice},       {"or", Precedence::logical_or},
    {"and", Precedence::logical_and}, {"<", Precedence::comparison},
    {"<=", Precedence::comparison},   {">", Precedence::comparison},
    {">=", Precedence::comparison},   {"==", Precedence::comparison},
    {"!=", Precedence::comparison},   {"|", Precedence::bit_or},
    {"^", Precedence::bit_xor},       {"&", Precedence::bit_and},
    {"<<", Precedence::shift},        {">>", Precedence::shift},
    {"+", Precedence::sum},           {"-", Precedence::sum},
    {"*", Precedence::product},       {"/", Precedence::product},
    {"//", Precedence::product},      {"%", Precedence::product},
    {"**", Precedence::power},
}};

Precedence precedence_of(const Term& term) {
  switch (term.kind) {
    case Kind::prefix: return term.word == "not" ? Precedence::logical_not : Precedence::sign;
    case Kind::infix:
    case Kind::logical: return infix_precedence(term.word).value_or(Precedence::atom);
    case Kind::comparison: return Precedence::comparison;
    case Kind::choice: return Precedence::choice;
    default: return Precedence::atom;
  }
}

/// The term where the parser expects one that binds at least as tightly as `least`.
std::string operand(const Term& term, Precedence least) {
  return precedence_of(term) < least ? "(" + to_text(term) + ")" : to_text(term);
}

std::string listed(const std::vector<Term>& terms) {
  return joined(mapped(terms, [](const Term& term) { return to_text(term); }));
}

std::string listed(const std::vector<Range>& ranges) {
  return joined(mapped(ranges, [](const Range& range) {
    std::string text = unmarked(range.index.text);
    if (range.start) text = operand(*range.start, Precedence::bit_or) + " <= " + text;
    if (range.end) text += " < " + operand(*range.end, Precedence::bit_or);
    return text;
  }));
}

std::string bracketed(const std::string& list) { return list.empty() ? "" : "[" + list + "]"; }

std::string declaration_text(const TensorDeclaration& tensor) {
  return fmt::format("{}{}: {}{}", tensor.inout ? "inout " : "", tensor.name.text,
                     name_of(tensor.dtype), bracketed(listed(tensor.shape)));
}

std::string listed(const std::vector<TensorDeclaration>& tensors) {
  return joined(mapped(tensors, declaration_text));
}

/// The shortest text that reads back as the same float.
std::string real_text(double value) {
  std::array<char, 32> digits{};
  std::string text(digits.data(), std::to_chars(digits.begin(), digits.end(), value).ptr);
  return text.find_first_not_of("0123456789") == std::string::npos ? text + ".0" : text;
}

}  // namespace

std::set<std::string> names_in(const Definition& definition) {
  std::set<std::string> names;
  each_term(definition, [&](const Term& term) { names.merge(names_in(term)); });
  names.erase(definition.tensor.text);
  return names;
}

std::set<std::string> names_in(const Term& term) {
  std::set<std::string> names;
  visit_terms(term, [&](const Term& part) {
    if (part.kind == Kind::name || part.kind == Kind::read) names.insert(part.word);
  });
  return names;
}

std::set<std::string> names_declared(const KernelSyntax& kernel) {
  std::set<std::string> names;
  for (const SizeDeclaration& size : kernel.declared_sizes) names.insert(size.name.text);
  for (const auto* tensors : {&kernel.inputs, &kernel.outputs, &kernel.locals}) {
    for (const TensorDeclaration& tensor : *tensors) {
      names.insert(tensor.name.text);
      for (const Term& extent : tensor.shape) names.merge(names_in(extent));
    }
  }
  for (const Definition& definition : kernel.definitions) names.insert(definition.tensor.text);
  return names;
}

std::string unused_name(const std::string& wanted, FunctionRef<bool(const std::string&)> taken) {
  std::string name = wanted;
  for (int number = 1; taken(name); ++number) name = fmt::format("{}_{}", wanted, number);
  return name;
}

std::string unmarked(const std::string& name) { return name.substr(0, name.find('\'')); }

void visit_terms(const Term& term, FunctionRef<void(const Term&)> f) {
  f(term);
  each_part(term, [&](const Term& part) { visit_terms(part, f); });
}

void each_declaration(KernelSyntax& kernel, FunctionRef<void(TensorDeclaration&)> f) {
  for (auto* tensors : {&kernel.inputs, &kernel.outputs, &kernel.locals})
    std::ranges::for_each(*tensors, f);
}

void measure(Term& term) {
  // Many arguments or comparisons become a chain of operations on two.
  const bool chains = term.kind == Kind::call || term.kind == Kind::comparison;
  term.depth = 1;
  each_part(term, [&](const Term& part) {
    term.depth = std::max(term.depth + (chains ? 1 : 0), part.depth + 1);
  });
}

size_t size_of_term(const Term& term) {
  size_t size = 1;
  each_part(term, [&](const Term& part) { size += size_of_term(part); });
  return size;
}

void find_type_argument(Term& call) {
  if (call.word != "bitcast" || call.operands.size() != 2) return;
  Term& target = call.operands[1];
  if (target.kind == Kind::name && parse_dtype(target.word)) target.kind = Kind::type;
}

const TensorDeclaration* find_declaration(const std::vector<TensorDeclaration>& tensors,
                                          std::string_view name) {
  for (const TensorDeclaration& tensor : tensors) {
    if (tensor.name.text == name) return &tensor;
  }
  return nullptr;
}

std::optional<Precedence> infix_precedence(std::string_view symbol) {
  for (const auto& [spelling, precedence] : kInfix) {
    if (spelling == symbol) return precedence;
  }
  return std::nullopt;
}

std::string to_text(const Term& term) {
  const Precedence own = precedence_of(term);
  const std::vector<Term>& operands = term.operands;
  switch (term.kind) {
    case Kind::integer: return std::to_string(term.integer);
    case Kind::real: return real_text(term.real);
    case Kind::name:
    case Kind::type:
    case Kind::read: return unmarked(term.word) + bracketed(listed(operands));
    case Kind::prefix: return (term.word == "not" ? "not " : term.word) + operand(operands[0], own);
    case Kind::infix:
    case Kind::logical: {
      const bool power = own == Precedence::power;
      return fmt::format("{} {} {}", operand(operands[0], power ? Precedence::atom : own),
                         term.word,
                         operand(operands[1], power ? Precedence::sign : tighter_than(own)));
    }
    case Kind::comparison: {
      std::string text = operand(operands[0], Precedence::bit_or);
      for (size_t i = 1; i < operands.size(); ++i) {
        text += " " + term.relations[i - 1].text + " " + operand(operands[i], Precedence::bit_or);
      }
      return text;
    }
    case Kind::choice:
      return fmt::format("{} if {} else {}", operand(operands[0], Precedence::logical_or),
                         operand(operands[1], Precedence::logical_or), to_text(operands[2]));
    case Kind::call: return fmt::format("{}({})", term.word, listed(operands));
    case Kind::reduction:
      return fmt::format("{}({} for {}){}", term.word, to_text(operands[0]), listed(term.ranges),
                         operands.size() > 1 ? bracketed(to_text(operands[1])) : "");
    case Kind::where:
      return fmt::format("({} where {})", to_text(operands[0]),
                         joined(mapped(term.ranges, [](const Range& value) {
                           return unmarked(value.index.text) + " = " + to_text(*value.end);
                         })));
  }
  internal_error("unknown kind of term");
}

std::string to_text(const Definition& definition) {
  const std::string indices = listed(definition.indices);
  const std::string value = to_text(definition.value);
  const std::optional<Scatter>& scatter = definition.scatter;
  if (!scatter) return fmt::format("{}{} = {}", definition.tensor.text, bracketed(indices), value);
  return fmt::format("{}{} {} {}{}", definition.tensor.text, bracketed(listed(scatter->subscripts)),
                     scatter->assignment.text, value, indices.empty() ? "" : " for " + indices);
}

std::string quote(const Term& term) {
  constexpr size_t kLongest = 60;
  const std::string text = to_text(term);
  return text.size() > kLongest ? text.substr(0, kLongest - 3) + "..." : text;
}

std::string to_text(const KernelSyntax& kernel) {
  const auto sizes = mapped(kernel.declared_sizes, [](const SizeDeclaration& size) {
    return size.fallback ? fmt::format("{} = {}", size.name.text, *size.fallback) : size.name.text;
  });
  std::string text =
      fmt::format("{}kernel {}{}({}) -> ({}) {{\n", kCanonicalHeader, kernel.name.text,
                  bracketed(joined(sizes)), listed(kernel.inputs), listed(kernel.outputs));
  for (const Definition& definition : kernel.definitions) {
    if (const auto* local = find_declaration(kernel.locals, definition.tensor.text))
      text += "  " + declaration_text(*local) + ";\n";
    text += "  " + to_text(definition) + ";\n";
  }
  return text + "}\n";
}

}  // namespace tw::lang
