// A trace as JSON. Operands go by name, so that a later release can add optional ones.
#include "schedule/trace_json.h"

#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>

#include "schedule/catalog.h"
#include "support/error.h"
#include "support/lists.h"

namespace tw {
namespace {

using Json = nlohmann::json;

constexpr const char* kFormatName = "tilewright-trace";
constexpr int kDeepest = 100;

std::string trace_opening() { return fmt::format(R"({{"format":"{}","steps":)", kFormatName); }
std::string trace_closing() { return fmt::format(R"(,"version":{}}})", Trace::kFormatVersion); }

Json tagged(const char* tag, Json content) {
  Json object;
  object[tag] = std::move(content);
  return object;
}

Json encode(const TraceValue& value) {
  if (const auto* flag = value.as<bool>()) return *flag;
  if (const auto* whole = value.as<int64_t>()) return *whole;
  if (const auto* real = value.as<double>()) {
    if (std::isfinite(*real)) return *real;
    return tagged("float", std::isnan(*real) ? "nan" : fmt::format("{}", *real));
  }
  if (const auto* text = value.as<std::string>()) return *text;
  if (const auto* loop = value.as<LoopRef>()) return tagged("loop", loop->slot);
  if (const auto* block = value.as<BlockRef>()) return tagged("block", block->slot);
  if (const auto* sample = value.as<SampleRef>()) return tagged("sample", sample->slot);
  const auto* list = value.as<TraceValue::List>();
  return list != nullptr ? Json(mapped(*list, encode)) : Json();
}

TraceValue decode_tagged(const std::string& tag, const Json& content) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (tag == "float" && content == "nan") return std::numeric_limits<double>::quiet_NaN();
  if (tag == "float" && content == "inf") return kInfinity;
  if (tag == "float" && content == "-inf") return -kInfinity;
  if (content.is_number_unsigned() &&
      content.get<uint64_t>() <= std::numeric_limits<int32_t>::max()) {
    const auto slot = content.get<int32_t>();
    if (tag == "loop") return LoopRef{0, slot};
    if (tag == "block") return BlockRef{0, slot};
    if (tag == "sample") return SampleRef{0, slot};
  }
  fail("an object is neither a handle nor a float");
}

TraceValue decode_value(const Json& json, int depth = 0) {
  if (depth > kDeepest) fail("it is nested more than {} deep", kDeepest);
  if (json.is_null()) return {};
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_number_unsigned() && json.get<int64_t>() < 0) fail("a number is too large");
  if (json.is_number_integer()) return json.get<int64_t>();
  if (json.is_number()) return json.get<double>();
  if (json.is_string()) return json.get<std::string>();
  if (json.is_array())
    return mapped(json, [&](const Json& item) { return decode_value(item, depth + 1); });
  return json.size() == 1 ? decode_tagged(json.begin().key(), json.front()) : decode_tagged("", {});
}

const Json& member(const Json& object, const char* name, Json::value_t type) {
  if (!object.is_object() || !object.contains(name) || object[name].type() != type) {
    fail("\"{}\" is missing, or is not of type {}", name, Json(type).type_name());
  }
  return object[name];
}

void require_handles(const TraceValue& result) {
  if (const auto* list = result.as<TraceValue::List>()) {
    for (const TraceValue& item : *list) require_handles(item);
  } else if (result.as<LoopRef>() == nullptr && result.as<BlockRef>() == nullptr &&
             result.as<SampleRef>() == nullptr) {
    fail("its result is not made of handles");
  }
}

TraceStep decode_step(const Json& json) {
  TraceStep step{member(json, "primitive", Json::value_t::string).get<std::string>()};
  const Primitive* primitive = find_primitive(step.primitive);
  if (primitive == nullptr) fail("there is no primitive {}", json["primitive"].dump());
  const Json& operands = member(json, "operands", Json::value_t::object);
  for (const Parameter& parameter : primitive->parameters) {
    const auto given = operands.find(parameter.name);
    if (given == operands.end() && !parameter.fallback)
      fail("the operand \"{}\" is missing", parameter.name);
    step.operands.push_back(given != operands.end() ? decode_value(*given) : *parameter.fallback);
  }
  for (const auto& [name, value] : operands.get_ref<const Json::object_t&>()) {
    if (std::ranges::count(primitive->parameters, name, &Parameter::name) == 0)
      fail("{} has no operand {}", step.primitive, Json(name).dump());
  }
  if (json.contains("result")) {
    step.result = decode_value(json["result"]);
    require_handles(step.result);
  }
  return step;
}

Json parse(std::string_view text) {
  try {
    return Json::parse(text);
  } catch (const Json::exception& error) {
    // The library's message begins with its own error code, and may quote bytes that are not text.
    std::string message = error.what();
    message = message.substr(0, message.find("; last read"));
    fail("the trace cannot be read: it is not JSON:{}", message.substr(message.find(']') + 1));
  }
}

}  // namespace

std::string Trace::to_json() const {
  Json list = Json::array();
  for (const TraceStep& step : steps) {
    Json& entry = list.emplace_back();
    entry["primitive"] = step.primitive;
    Json& operands = entry["operands"] = Json::object();
    const Primitive* primitive = find_primitive(step.primitive);
    for (size_t i = 0; i < step.operands.size(); ++i)
      operands[primitive->parameters[i].name] = encode(step.operands[i]);
    if (step.result.as<std::monostate>() == nullptr) entry["result"] = encode(step.result);
  }
  return trace_opening() + list.dump(-1, ' ', false, Json::error_handler_t::replace) +
         trace_closing();
}

bool has_trace_frame(std::string_view text) {
  return text.starts_with(trace_opening()) && text.ends_with(trace_closing()) &&
         text.find('\n') == std::string_view::npos;
}

Trace Trace::from_json(std::string_view text) { return read_trace(parse(text)); }

Trace read_trace(const Json& json) {
  Trace trace;
  bool is_in_steps = false;
  try {
    if (member(json, "format", Json::value_t::string) != kFormatName) {
      fail("its format is not \"{}\"", kFormatName);
    }
    const auto version = member(json, "version", Json::value_t::number_unsigned).get<uint64_t>();
    if (version == 0) fail("there is no version 0");
    if (version > Trace::kFormatVersion) {
      fail("its version, {}, is newer than this release's {}; upgrade Tilewright", version,
           Trace::kFormatVersion);
    }
    for (const Json& step : member(json, "steps", Json::value_t::array)) {
      is_in_steps = true;
      trace.steps.push_back(decode_step(step));
    }
  } catch (const Error& error) {
    const std::string place = is_in_steps ? fmt::format("step {}: ", trace.steps.size() + 1) : "";
    fail("the trace cannot be read: {}{}", place, error.what());
  }
  return trace;
}

}  // namespace tw
