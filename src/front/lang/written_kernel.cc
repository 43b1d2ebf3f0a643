#include "front/lang/written_kernel.h"

#include <exception>
#include <ranges>
#include <utility>

#include "front/lang/check.h"
#include "front/lang/elaborate.h"
#include "front/lang/generics.h"
#include "front/lang/helpers.h"
#include "front/lang/parser.h"
#include "front/lang/values.h"
#include "program/gradient/gradient.h"
#include "program/print.h"
#include "program/verify.h"
#include "support/lists.h"

namespace tw {
namespace {

using lang::KernelSyntax;

KernelSyntax chosen(std::vector<KernelSyntax> kernels, const std::optional<std::string>& name,
                    const SourceText& text) {
  if (!name && kernels.size() == 1) return std::move(kernels[0]);
  for (KernelSyntax& kernel : kernels) {
    if (kernel.name.text == name) return std::move(kernel);
  }
  const auto names = mapped(kernels, [](const KernelSyntax& kernel) { return kernel.name.text; });
  if (!name) {
    fail("{} holds several kernels; name the one to use: {}", text.file(), joined(names));
  }
  fail("{} has no kernel named '{}'; it has {}{}", text.file(), *name, joined(names),
       suggestion(*name, names));
}

/// A search parses the canonical text, so that has to keep the limits too.
void require_limits(const KernelSyntax& expanded, const SourceText& text) {
  try {
    lang::parse_file(SourceText(to_text(expanded), "expanded"));
  } catch (const Error& error) {
    std::string_view cause = error.what();
    cause = cause.substr(0, cause.find('\n')).substr(cause.find(' ') + 1);
    text.fail(expanded.name.at, "once each 'def' and 'where' is expanded, {}", cause);
  }
}

}  // namespace

WrittenKernel::WrittenKernel(std::string text, std::string file,
                             const std::optional<std::string>& kernel)
    : text_(std::move(text), std::move(file)) {
  auto [kernels, helpers] = lang::parse_file(text_);
  syntax_ = chosen(std::move(kernels), kernel, text_);
  lang::check_open_types(syntax_, text_);
  append(syntax_.helpers, helpers);
  lang::expand_helpers(syntax_, text_);
  if (is_generic()) check_some_instance();
}

void WrittenKernel::check_some_instance() const {
  using enum DType;
  std::exception_ptr first_error;
  for (const DType type : {f32, i32, f64, i64, u32, u64, f16, bf16, i16, u16, i8, u8}) {
    WrittenKernel instance = *this;
    for (const lang::TypeDeclaration& open : syntax_.open_types) {
      const DType usual = open.fallback.value_or(admits(open, f32) ? f32 : i32);
      instance.bind_type(open.name.text, admits(open, type) ? type : usual);
    }
    try {
      if (instance.is_generic()) instance.bind_leading_axes(1);
      std::move(instance).source();
      return;
    } catch (const Error&) {
      if (!first_error) first_error = std::current_exception();
    }
    if (syntax_.open_types.empty()) break;
  }
  std::rethrow_exception(first_error);
}

bool WrittenKernel::is_generic() const {
  return !syntax_.open_types.empty() || has_leading_axes(syntax_);
}

void WrittenKernel::bind_type(const std::string& name, DType type) {
  text_.add_circumstance(fmt::format("{} = {}", name, name_of(type)));
  lang::bind_type(syntax_, name, type);
  is_specialized_ = true;
}

void WrittenKernel::bind_leading_axes(size_t count) {
  text_.add_circumstance(fmt::format("{} leading {}", count, count == 1 ? "axis" : "axes"));
  lang::bind_leading_axes(syntax_, count, text_);
  is_specialized_ = true;
}

std::string WrittenKernel::gradient(const std::vector<std::string>& wrt) const {
  if (!is_generic()) {
    WrittenKernel derived = *this;
    derived.syntax_.gradients.push_back(wrt);
    while (!derived.syntax_.gradients.empty()) derived.differentiate();
    return std::string(derived.text_.content());
  }
  const std::string& name = syntax_.name.text;
  if (is_specialized_)
    fail("the gradient of '{}' needs all of its types and leading axes, or none", name);
  WrittenKernel trial = *this;
  trial.syntax_.gradients.push_back(wrt);
  trial.check_some_instance();
  // The helpers stay, and the other kernels go.
  std::string text(text_.content());
  const std::vector<KernelSyntax> kernels = lang::parse_file(text_).kernels;
  for (const KernelSyntax& kernel : std::views::reverse(kernels)) {
    if (kernel.name.text == name) {
      text.insert(kernel.begin, fmt::format("grad({}) ", joined(wrt)));
    } else {
      text.erase(kernel.begin, kernel.end - kernel.begin);
    }
  }
  return text;
}

void WrittenKernel::differentiate() {
  const std::string name = syntax_.name.text;
  const auto gradients = std::exchange(syntax_.gradients, {});
  std::string text = to_text(program::gradient(std::move(*this).source().program(), gradients[0]));
  try {
    *this = WrittenKernel(std::move(text), "<gradient>", {});
    WrittenKernel(*this).source();
  } catch (const Error& error) {
    fail("the gradient of '{}' cannot be written as a kernel: {}", name, error.what());
  }
  syntax_.gradients.assign(gradients.begin() + 1, gradients.end());
}

KernelSource WrittenKernel::source(const lang::AxisOrders& orders) && {
  if (is_generic()) {
    text_.fail(syntax_.name.at,
               "'{}' is generic, but its types and its leading axes must be known here",
               syntax_.name.text);
  }
  while (!syntax_.gradients.empty()) differentiate();
  lang::check(syntax_, text_);
  if (syntax_.has_values) {
    lang::write_out_values(syntax_, text_);
    lang::check(syntax_, text_);
    require_limits(syntax_, text_);
  }
  lang::reorder_axes(syntax_, orders);
  auto origins = std::make_shared<program::Origins>(std::move(text_));
  return KernelSource(after("parsing", lang::elaborate(syntax_, std::move(origins))));
}

}  // namespace tw
