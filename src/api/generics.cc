#include "api/generics.h"

#include <algorithm>

#include "api/find_named.h"
#include "front/lang/generics.h"
#include "program/gradient/gradient.h"
#include "program/limits.h"
#include "support/lists.h"

namespace tw {
namespace {

const lang::TypeDeclaration& open_type(const WrittenKernel& kernel, const std::string& name) {
  const auto& types = kernel.syntax().open_types;
  const auto name_of_type = [](const lang::TypeDeclaration& type) { return type.name.text; };
  return types[find_named(kernel.syntax().name.text, "open type", name, types, name_of_type)];
}

void decide_type(WrittenKernel& kernel, const std::string& name, DType type,
                 const std::string& origin) {
  const lang::TypeDeclaration& open = open_type(kernel, name);
  if (!admits(open, type)) {
    fail("type {} of '{}' must be {}, but is {} {}", name, kernel.syntax().name.text,
         described(open), name_of(type), origin);
  }
  kernel.bind_type(name, type);
}

void decide_by_input(WrittenKernel& kernel, const lang::TensorDeclaration& input,
                     const TensorView& tensor) {
  const std::string& name = input.name.text;
  if (!input.generic.empty())
    decide_type(kernel, input.generic, tensor.dtype, fmt::format("from input '{}'", name));
  if (!has_leading_axes(input)) return;
  const size_t others = input.shape.size() - 1;
  if (tensor.shape.size() < others) {
    fail("input '{}' of '{}' must have rank {} or more, but has rank {}", name,
         kernel.syntax().name.text, others, tensor.shape.size());
  }
  kernel.bind_leading_axes(tensor.shape.size() - others);
}

TensorInfo generic_info(const WrittenKernel& kernel, const lang::TensorDeclaration& tensor) {
  TensorInfo info = {tensor.name.text, tensor.dtype,
                     has_leading_axes(tensor) ? -1 : static_cast<int>(tensor.shape.size()),
                     tensor.inout};
  info.generic = tensor.generic;
  if (info.generic.empty()) return info;
  const lang::TypeDeclaration& open = open_type(kernel, info.generic);
  info.dtype = open.fallback.value_or(admits(open, DType::f64) ? DType::f64 : DType::i64);
  return info;
}

}  // namespace

std::pair<std::vector<TensorInfo>, std::vector<TensorInfo>> generic_ports(
    const WrittenKernel& kernel) {
  const auto info = [&](const auto& tensor) { return generic_info(kernel, tensor); };
  std::vector<TensorInfo> inputs = mapped(kernel.syntax().inputs, info);
  std::vector<TensorInfo> outputs = mapped(kernel.syntax().outputs, info);
  for (const std::vector<std::string>& wrt : kernel.syntax().gradients) {
    std::vector<std::string> taken = mapped(inputs, [](const TensorInfo& own) { return own.name; });
    const auto gradient_of = [&](TensorInfo tensor) {
      tensor.name = taken.emplace_back(program::gradient_name(tensor.name, taken));
      return tensor;
    };
    const auto is_real = [](const TensorInfo& output) { return is_float(output.dtype); };
    append(inputs, mapped(filtered(outputs, is_real), gradient_of));
    outputs = mapped(wrt, [&](const std::string& name) {
      return gradient_of(
          inputs[find_named(kernel.syntax().name.text, "input", name, inputs, &TensorInfo::name)]);
    });
  }
  return {inputs, outputs};
}

WrittenKernel specialized(WrittenKernel kernel, const Generics& given,
                          const std::map<std::string, TensorView>& inputs) {
  const lang::KernelSyntax& syntax = kernel.syntax();
  for (const auto& [name, type] : given.types) decide_type(kernel, name, type, "as given");
  if (const std::optional<int> count = given.leading_axes) {
    if (!has_leading_axes(syntax))
      fail("'{}' has no open '...' for leading axes", syntax.name.text);
    if (*count < 0 || *count > static_cast<int>(kMaxRank))
      fail("the number of leading axes must be from 0 to {}, not {}", kMaxRank, *count);
    kernel.bind_leading_axes(*count);
  }
  // A copy, since deciding changes the declarations.
  for (const std::string& name :
       mapped(syntax.inputs, [](const auto& own) { return own.name.text; })) {
    const auto tensor = inputs.find(name);
    if (tensor == inputs.end()) continue;
    const auto is_it = [&](const lang::TensorDeclaration& own) { return own.name.text == name; };
    decide_by_input(kernel, lang::TensorDeclaration(*std::ranges::find_if(syntax.inputs, is_it)),
                    tensor->second);
  }
  return kernel;
}

Program specialized(const Program& program, const CompileOptions& options) {
  std::map<std::string, TensorView> tensors = options.constants;
  tensors.insert(options.inputs.begin(), options.inputs.end());
  return program.specialize({options.types, options.leading_axes}, tensors);
}

Generics defaults_of(const WrittenKernel& kernel, std::string_view purpose) {
  const lang::KernelSyntax& syntax = kernel.syntax();
  Generics defaults;
  for (const auto& [name, family, fallback] : syntax.open_types) {
    if (!fallback) {
      fail("{0} needs type {1} of '{2}': give types or a sample input (--type {1}=TYPE or --in)",
           purpose, name.text, syntax.name.text);
    }
    defaults.types[name.text] = *fallback;
  }
  if (has_leading_axes(syntax)) {
    fail(
        "{} needs the number of leading axes of '{}': give leading_axes or a sample input "
        "(--leading-axes or --in)",
        purpose, syntax.name.text);
  }
  return defaults;
}

}  // namespace tw
