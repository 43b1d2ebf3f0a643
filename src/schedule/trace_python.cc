// A trace as Python.
#include <fmt/core.h>

#include <cmath>

#include "schedule/catalog.h"
#include "schedule/index_map.h"
#include "schedule/trace.h"
#include "support/lists.h"

namespace tw {
namespace {

/// Whatever `text` holds, Python reads the result as a string.
std::string python_string(std::string_view text) {
  std::string result = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\') result += '\\';
    const auto code = static_cast<unsigned char>(c);
    result += code < 0x20 || code == 0x7f ? fmt::format("\\x{:02x}", code) : std::string(1, c);
  }
  return result + '"';
}

std::string spell(const TraceValue& value) {
  if (const auto* flag = value.as<bool>()) return *flag ? "True" : "False";
  if (const auto* whole = value.as<int64_t>()) return std::to_string(*whole);
  if (const auto* real = value.as<double>()) {
    return std::isfinite(*real) ? fmt::format("{}", *real) : fmt::format("float(\"{}\")", *real);
  }
  if (const auto* text = value.as<std::string>()) return python_string(*text);
  if (const auto* loop = value.as<LoopRef>()) return fmt::format("l{}", loop->slot);
  if (const auto* block = value.as<BlockRef>()) return fmt::format("b{}", block->slot);
  if (const auto* sample = value.as<SampleRef>()) return fmt::format("v{}", sample->slot);
  const auto* list = value.as<TraceValue::List>();
  return list != nullptr ? "[" + joined(mapped(*list, spell)) + "]" : "None";
}

std::string call(const TraceStep& step, bool name_all) {
  const Primitive* primitive = find_primitive(step.primitive);
  std::vector<std::string> arguments;
  for (size_t i = 0; i < step.operands.size(); ++i) {
    std::string text = spell(step.operands[i]);
    if (primitive != nullptr && i < primitive->parameters.size()) {
      const Parameter& parameter = primitive->parameters[i];
      if (parameter.fallback && spell(*parameter.fallback) == text) continue;
      if (parameter.type == "IndexMap") text = index_map_to_python(step.operands[i]).value_or(text);
      if (parameter.variadic && text.starts_with('[')) {
        text = text.substr(1, text.size() - 2);
      } else if (name_all || parameter.fallback) {
        text = fmt::format("{}={}", parameter.name, text);
      }
    }
    arguments.push_back(std::move(text));
  }
  return fmt::format("{}({})", step.primitive, joined(arguments));
}

/// What stands before the call.
std::string assignment(const TraceValue& result) {
  const auto* list = result.as<TraceValue::List>();
  if (list == nullptr) return result.as<std::monostate>() != nullptr ? "" : spell(result) + " = ";
  if (list->size() == 1) return "(" + spell(list->front()) + ",) = ";
  return list->empty() ? "" : joined(mapped(*list, spell)) + " = ";
}

}  // namespace

std::string describe(const TraceStep& step) { return call(step, true); }

std::string Trace::to_python() const {
  std::string text;
  for (const TraceStep& step : steps)
    text += assignment(step.result) + "s." + call(step, false) + "\n";
  return text;
}

}  // namespace tw
