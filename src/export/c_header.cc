#include "export/c_header.h"

#include <cctype>

#include "export/embedded.h"
#include "support/error.h"
#include "support/lists.h"

namespace tw {
namespace {

constexpr std::string_view kSignature = ". Written by Tilewright.";

/// One line of a comment. Nothing in `text` can end the comment or the line, begin another comment
/// or a trigraph, or turn the direction of writing.
std::string comment_line(std::string_view text) {
  std::string line = text.empty() ? " *" : " * ";
  for (const char c : text) {
    const bool delimits = (c == '/' && line.back() == '*') || (c == '*' && line.back() == '/');
    if (c < ' ' || c > '~' || c == '\\' || c == '?' || delimits) {
      line += fmt::format("\\x{:02x}", static_cast<uint8_t>(c));
    } else {
      line += c;
    }
  }
  return line + '\n';
}

std::string summary(const std::vector<const Plan*>& plans) {
  const Plan& plan = *plans.front();
  const std::string processors =
      (plans.size() > 1 ? "the processors " : "the processor ") +
      joined(mapped(plans, [](const Plan* own) { return own->target.cpu; }));
  const std::optional<Gpu>& gpu = plan.target.gpu;
  const std::string target = !gpu ? processors
                             : gpu->api == GpuApi::cuda
                                 ? fmt::format("CUDA, sm_{}", gpu->capability)
                                 : "OpenCL";
  std::string text = "/*\n";
  text += comment_line(fmt::format("'{}' for {}{}", plan.name, target, kSignature));
  text += comment_line("");
  for (const Size& size : plan.sizes) {
    const std::string last = size.lo == size.hi ? "" : fmt::format(" to {}", size.hi);
    text += comment_line(fmt::format("  size    {}: {}{}", size.var->name, size.lo, last));
  }
  for (const Requirement& requirement : plan.requirements)
    text += comment_line("  where   " + requirement.text);
  for (const auto& [buffer, role] : plan.params) {
    const auto extents = mapped(
        buffer->shape, [&](const Expr& e) { return is_found(plan, e) ? "from data" : spelled(e); });
    const char* kind = role == ParamRole::output ? "output" : is_written(role) ? "inout" : "input";
    text += comment_line(fmt::format("  {:7} {}: {}[{}]", kind, buffer->name,
                                     name_of(buffer->dtype), joined(extents)));
  }
  for (const PlanState& held : plan.state) text += comment_line("  state   " + held.name);
  return text + " */\n";
}

}  // namespace

std::string function_prefix(std::string_view name) {
  std::string prefix = "tw_";
  for (const char c : name) {
    if (const auto byte = static_cast<uint8_t>(c); byte >= 0x80) {
      prefix += fmt::format("{:02x}", byte);
    } else {
      prefix += std::isalnum(byte) != 0 ? c : '_';
    }
  }
  return prefix + '_';
}

std::string c_header(const std::vector<const Plan*>& plans, std::string_view prefix) {
  const bool has_state = !plans.front()->state.empty();
  std::string entries(entries_header());
  if (has_state || any_of(plans, [](const Plan* plan) { return !plan->actions.empty(); }))
    entries += fmt::format("\n{}", call_entries_header());
  if (has_state) entries += fmt::format("\n{}", state_entries_header());
  for (size_t at = 0; (at = entries.find(kUnnamedPrefix, at)) != std::string::npos;) {
    entries.replace(at, kUnnamedPrefix.size(), prefix);
    at += prefix.size();
  }
  return fmt::format("{}\n{}\n{}", summary(plans), api_header(), entries);
}

bool is_c_header(std::string_view start) {
  // Version control may have changed its line endings.
  const size_t name = start.find_first_not_of("/* \r\n");
  if (!start.starts_with("/*") || name == std::string_view::npos) return false;
  const std::string_view line = start.substr(name, start.find_first_of("\r\n", name) - name);
  return line.starts_with('\'') && line.ends_with(kSignature);
}

}  // namespace tw
