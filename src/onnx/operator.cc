#include "onnx/operator.h"

#include <algorithm>
#include <charconv>
#include <map>

#include "support/error.h"
#include "support/lists.h"

namespace tw::onnx {
namespace {

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  while (!text.empty()) {
    parts.push_back(text.substr(0, text.find(separator)));
    text.remove_prefix(std::min(parts.back().size() + 1, text.size()));
  }
  return parts;
}

/// Removes `mark` and what follows it from `word`, and returns what followed.
std::string_view cut(std::string_view& word, std::string_view mark) {
  const size_t at = word.find(mark);
  if (at == std::string_view::npos) return {};
  const std::string_view rest = word.substr(at + mark.size());
  word = word.substr(0, at);
  return rest;
}

Parameter parse_parameter(std::string_view word) {
  Parameter parameter;
  std::string_view first = cut(word, "@");
  const std::string_view last = cut(first, "..");
  std::from_chars(first.begin(), first.end(), parameter.first_opset);
  std::from_chars(last.begin(), last.end(), parameter.last_opset);
  parameter.choices = split(cut(word, "="), '|');
  parameter.is_optional = word.ends_with('?');
  parameter.is_repeated = word.ends_with('*');
  if (parameter.is_optional || parameter.is_repeated) word.remove_suffix(1);
  if (word.starts_with('#')) parameter.use = Parameter::Use::decides;
  if (word.starts_with('~')) parameter.use = Parameter::Use::shape_only;
  if (parameter.use != Parameter::Use::data) word.remove_prefix(1);
  parameter.type = cut(word, ":");
  parameter.name = word;
  return parameter;
}

std::vector<Parameter> parameters_at(std::string_view words, int64_t opset) {
  return filtered(parse_parameters(words), [&](const Parameter& parameter) {
    return parameter.first_opset <= opset && opset <= parameter.last_opset;
  });
}

const std::map<std::string_view, const Operator*>& all_operators() {
  static const auto kByName = [] {
    std::map<std::string_view, const Operator*> by_name;
    for (const Operators family :
         {elementwise_operators(), source_operators(), shape_operators(), indexing_operators(),
          reduction_operators(), normalization_operators(), product_operators(), pool_operators(),
          sampling_operators(), attention_operators(), recurrence_operators(), signal_operators(),
          quantized_operators()}) {
      for (const Operator& op : family) {
        const bool is_new = by_name.emplace(op.name, &op).second;
        TW_CHECK(is_new);
      }
    }
    return by_name;
  }();
  return kByName;
}

std::string described(const Parameter& parameter) {
  std::string text(parameter.name);
  if (parameter.is_repeated) text += "...";
  if (parameter.is_optional) text += "?";
  const auto choices = mapped(parameter.choices, [](auto choice) { return std::string(choice); });
  text = fmt::format("`{}{}{}`", text, choices.empty() ? "" : "=", joined(choices, "/"));
  if (parameter.use == Parameter::Use::decides) text += "†";
  if (parameter.last_opset < kNewestOpset) {
    const std::string first =
        parameter.first_opset > 0 ? fmt::format("{} ", parameter.first_opset) : "";
    return fmt::format("{} ({}to {})", text, first, parameter.last_opset);
  }
  return parameter.first_opset > 0 ? fmt::format("{} (from {})", text, parameter.first_opset)
                                   : text;
}

constexpr std::string_view kIntroduction = R"(# ONNX operators

<!-- Written by `./dev operators` from the tables in src/onnx/operators/. -->

The importer takes these {} operators of ONNX's own domain, in opsets 7 to {}, and expands a
model's own functions into them. Each follows its version in the model's opset. A model that uses
any other operator, input or attribute is refused with one message that lists them all.

- The element types are those of the [kernel language](language.md#types). Strings, complex numbers,
  floats under 16 bits, integers under 8, sequences and optional values are refused.
- `?` marks an optional input. An attribute is shown with its default, or with the words that it may
  be, the default first. A note in parentheses gives the opsets that have it.
- † marks an input whose value decides a shape or a branch. It may be computed from constants and
  from shapes, also over a range of sizes. If it is computed from a small input of the model, the
  model is compiled for each value that calls give. Any other dependence on data is refused.
- A negative index counts from the end. An index that is out of range fails the call.

| operator | from opset | inputs | attributes | notes |
|---|---|---|---|---|
)";

}  // namespace

std::vector<Parameter> parse_parameters(std::string_view words) {
  return mapped(split(words, ' '), parse_parameter);
}

Signature::Signature(const Operator& op, int64_t opset)
    : op(op),
      opset(opset),
      inputs(parameters_at(op.inputs, opset)),
      attributes(parameters_at(op.attributes, opset)),
      outputs(parameters_at(op.outputs, opset)) {}

const Parameter* Signature::attribute(std::string_view name) const {
  const auto found = std::ranges::find(attributes, name, &Parameter::name);
  return found == attributes.end() ? nullptr : &*found;
}

const Parameter* Signature::input(size_t position) const {
  if (position < inputs.size()) return &inputs[position];
  return !inputs.empty() && inputs.back().is_repeated ? &inputs.back() : nullptr;
}

const Operator* find_operator(std::string_view name) {
  const auto found = all_operators().find(name);
  return found == all_operators().end() ? nullptr : found->second;
}

std::string describe_operators() {
  std::string page = fmt::format(kIntroduction, all_operators().size(), kNewestOpset);
  for (const auto& [name, op] : all_operators()) {
    page += fmt::format("| {} | {} | {} | {} | {} |\n", name, op->since,
                        joined(mapped(parse_parameters(op->inputs), described)),
                        joined(mapped(parse_parameters(op->attributes), described)), op->note);
  }
  return page;
}

}  // namespace tw::onnx
