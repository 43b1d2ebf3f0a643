#include "program/partition/glossary.h"

#include <cctype>

#include "ir/rewrite.h"
#include "program/dataflow.h"
#include "program/sizes/sizing.h"
#include "support/lists.h"

namespace tw::program {
namespace {

/// Nothing for a tensor that the user did not name.
std::optional<std::string> title_of(const Op& op) {
  const bool is_input = op.as<Input>() != nullptr;
  if ((!is_input && op.as<Constant>() == nullptr) || op.label.empty()) return std::nullopt;
  // Such is the label of a node.
  if (op.label.ends_with('\'')) return op.label;
  return fmt::format("{}'{}'", is_input ? "the input " : "", op.label);
}

/// " from the input 'ids'", if a short chain of ops leads there and nowhere else.
std::string origin_of(const Program& program, const Expr& subscript) {
  constexpr int kMostSteps = 16;
  std::vector<Buffer> sources;
  for (const Load* read : reads_of(subscript)) add_once(sources, read->buffer);
  for (int step = 0; step < kMostSteps && sources.size() == 1; ++step) {
    const Op& op = program[sources[0]];
    if (const auto title = title_of(op)) return " from " + *title;
    sources = operands_of(op);
  }
  return "";
}

bool is_in_name(char c) { return std::isalnum(static_cast<uint8_t>(c)) != 0 || c == '_'; }

/// Puts what `change` gives in the place of each word.
std::string with_words(std::string_view text, FunctionRef<std::string(std::string_view)> change) {
  std::string result;
  while (!text.empty()) {
    const size_t length = std::ranges::find_if_not(text, is_in_name) - text.begin();
    result += length > 0 ? change(text.substr(0, length)) : std::string(1, text[0]);
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return result;
}

}  // namespace

Glossary::Glossary(const Program& program, const Group& group, const Program& kernel,
                   std::string label)
    : label_(std::move(label)), words_{{kernel.name, "kernel"}} {
  const Sizing& sizing = *kernel.sizing;
  for (const Size& size : kernel.sizes) {
    const Expr origin = sizing.in_named(size.var);
    words_[size.var->name] =
        origin.as<Variable>() != nullptr ? spelled(origin) : "(" + spelled(origin) + ")";
  }
  for (const Op& op : kernel.ops()) {
    words_[op.tensor->name] = "a tensor";
    for (const IndexRange& range : all_ranges_of(op)) words_[range.var->name] = "an axis";
  }

  const auto add = [&](const Op& reader, const Load& read) {
    const Buffer storage = storage_of(program, read.buffer);
    for (size_t axis = 0; axis < read.indices.size(); ++axis) {
      if (!has_node<Load>(read.indices[axis])) continue;
      const std::optional<std::string> title = title_of(program[storage]);
      Lookup& lookup = lookups_.emplace_back();
      lookup.failure = fmt::format(
          "{}: an index{} is out of range for an axis{} whose extent is {}", reader.label,
          origin_of(program, read.indices[axis]), title ? " of " + *title : "",
          spelled(sizing.in_named(read.buffer->shape[axis])));
      for (const Op& op : kernel.ops()) {
        if (op.as<Input>() != nullptr && op.as<Input>()->memory == storage)
          lookup.names.push_back(fmt::format("of '{}'", op.tensor->name));
      }
    }
  };
  for (const Buffer& member : group) {
    for (const Expr& formula : formulas_of(program[member])) {
      for (const Load* read : reads_of(formula)) add(program[member], *read);
    }
  }
}

std::string Glossary::reword(std::string_view message) const {
  // The lines after the first quote the kernel, and a remedy is one for whoever wrote it.
  message = message.substr(0, std::min(message.find('\n'), message.find("; write")));
  if (const size_t place = message.find(kFusedFile); place != std::string_view::npos)
    message.remove_prefix(std::min(message.find(": ", place), message.size() - 2) + 2);
  if (message.find("out of range") != std::string_view::npos) return failed_lookups(message);
  return fmt::format("{}: {}", label_, without_own_names(message));
}

std::string Glossary::failed_lookups(std::string_view message) const {
  const auto is_meant = [&](const Lookup& lookup) {
    return any_of(lookup.names,
                  [&](const std::string& name) { return message.find(name) != std::string::npos; });
  };
  const bool is_known = any_of(lookups_, is_meant);
  std::vector<std::string> failures;
  for (const Lookup& lookup : lookups_) {
    if (!is_known || is_meant(lookup)) add_once(failures, lookup.failure);
  }
  return failures.empty() ? label_ + ": an index is out of range" : joined(failures, "; or ");
}

std::string Glossary::without_own_names(std::string_view message) const {
  const auto in_users_words = [&](std::string_view word) {
    const auto found = words_.find(word);
    return found != words_.end() ? found->second : std::string(word);
  };
  std::string result;
  while (true) {
    const size_t open =
        message.starts_with('\'') ? 0 : std::min(message.find(" '"), message.size()) + 1;
    const size_t close = message.find('\'', open + 1);
    if (close == std::string_view::npos) return result + with_words(message, in_users_words);
    const std::string_view quoted = message.substr(open + 1, close - open - 1);
    result += with_words(message.substr(0, open), in_users_words);
    if (with_words(quoted, in_users_words) == quoted) {
      result += fmt::format("'{}'", quoted);
    } else {
      const auto own = words_.find(quoted.substr(0, quoted.find('.')));
      result += quoted == kUnitName ? "its kernel" : own != words_.end() ? own->second : "a value";
    }
    message.remove_prefix(close + 1);
  }
}

}  // namespace tw::program
