#include "codegen/gpu/writer.h"

#include <algorithm>
#include <utility>

#include "support/error.h"

namespace tw::gpu {
namespace {

constexpr size_t kLongestHint = 32;

bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }
bool is_digit(char c) { return c >= '0' && c <= '9'; }

}  // namespace

std::string_view value_type(DType type) {
  TW_CHECK(type != DType::index && type != DType::pointer);
  return name_of(is_narrow_float(type) ? DType::u16 : type);
}

std::string_view memory_type(DType type) {
  return value_type(type == DType::boolean ? DType::u8 : type);
}

void Writer::add_line(std::string_view text) {
  if (!text.empty()) code_.append(2 * static_cast<size_t>(depth_), ' ').append(text);
  code_ += '\n';
}

void Writer::block(std::string_view header, FunctionRef<void()> body) {
  line("{} {{", header);
  ++depth_;
  body();
  --depth_;
  line("}}");
}

std::string Writer::aside(FunctionRef<void()> body) {
  std::string outer = std::exchange(code_, {});
  ++depth_;
  body();
  --depth_;
  return std::exchange(code_, std::move(outer));
}

std::string Writer::fresh(std::string_view hint) {
  // In lower case and with a number, it is no keyword, built-in function or macro.
  std::string name;
  for (const char c : hint.substr(0, kLongestHint)) {
    if (is_letter(c)) {
      name += static_cast<char>(c | ('a' - 'A'));
    } else if (!name.empty() && (is_digit(c) || name.back() != '_')) {
      name += is_digit(c) ? c : '_';
    }
  }
  if (name.empty()) name += 'v';
  return fmt::format("{}{}{}", name, name.back() == '_' ? "" : "_", names_++);
}

CExpr Writer::bind(const CExpr& value, std::string_view hint) {
  const bool is_word = std::ranges::all_of(
      value.text, [](char c) { return is_letter(c) || is_digit(c) || c == '_'; });
  if (is_word) return value;
  CExpr named = {fresh(hint), value.type};
  line("const {} {} = {};", value_type(value.type), named.text, value.text);
  return named;
}

void Writer::declare(const std::string& name, std::string_view text) {
  if (declared_.insert(name).second) declarations_.append(text) += '\n';
}

std::string Writer::function(std::string_view result, const std::string& name,
                             std::string_view parameters, std::string_view body) {
  if (declared_.contains(name)) return name;
  std::string text = fmt::format("\n{} {} {}({}) {{\n  ", qualifiers_, result, name, parameters);
  for (const char c : body) text += c == '\n' ? "\n  " : std::string(1, c);
  declare(name, text + "\n}");
  return name;
}

}  // namespace tw::gpu
