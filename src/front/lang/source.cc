#include "front/lang/source.h"

#include <utility>

#include "front/lang/check.h"
#include "front/lang/parser.h"
#include "ir/build.h"
#include "program/stages/deferred_checks.h"
#include "program/stages/translate.h"
#include "support/lists.h"

namespace tw {
namespace {

using lang::KernelSyntax;
using lang::TensorDeclaration;
using lang::Text;

KernelSyntax chosen(std::vector<KernelSyntax> kernels, const std::optional<std::string>& name,
                    const Text& text) {
  if (!name && kernels.size() == 1) return std::move(kernels[0]);
  for (KernelSyntax& kernel : kernels) {
    if (kernel.name.text == name) return std::move(kernel);
  }
  const auto names = mapped(kernels, [](const KernelSyntax& kernel) { return kernel.name.text; });
  if (!name) {
    fail("{} holds several kernels; name the one to use: {}", text.file(), joined(names));
  }
  fail("{} has no kernel named '{}'; it has {}{}", text.file(), *name, joined(names),
       lang::suggestion(*name, names));
}

/// Refuses a name from the caller that is not among the kernel's own of that kind.
void require_known(const std::string& name, const std::vector<std::string>& known,
                   std::string_view kind, const KernelSyntax& kernel) {
  if (contains(known, name)) return;
  fail("the kernel '{}' has no {} named '{}'; it has {}{}", kernel.name.text, kind, name,
       known.empty() ? "none" : joined(known), lang::suggestion(name, known));
}

/// One instance of a kernel while it is built.
class Instance {
 public:
  /// Declares the sizes and the parameters.
  Instance(const KernelSyntax& kernel, const Text& text, const SizeValues& sizes,
           const SizeRanges& ranges = {})
      : kernel_(kernel), text_(text), stages_(func_, text) {
    func_.name = kernel.name.text;
    bindings_.default_float = lang::default_float(kernel);
    for (const std::string& name : kernel.sizes) {
      bindings_.sizes.insert(name);
      const auto given = sizes.find(name);
      const Interval range = ranges.contains(name) ? ranges.at(name) : Interval{0, kMaxExtent};
      if (given == sizes.end()) func_.sizes.push_back({new_var(name), range.lo, range.hi});
      bindings_.integers[name] =
          given == sizes.end() ? func_.sizes.back().var : Expr(given->second);
    }
    lang::Translator translator(text_, bindings_, stages_, func_);
    for (const auto& input : kernel.inputs) {
      declare(input, input.inout ? ParamRole::inout : ParamRole::input, translator);
    }
    for (const auto& output : kernel.outputs) declare(output, ParamRole::output, translator);
  }

  void make_constants(const std::set<std::string>& names) {
    for (size_t i = 0; i < kernel_.inputs.size(); ++i) {
      const lang::Name& name = kernel_.inputs[i].name;
      if (!names.contains(name.text)) continue;
      if (kernel_.inputs[i].inout) {
        text_.fail(name.at, "'{}' is changed in place, so it cannot be a constant", name.text);
      }
      func_.params[i].role = ParamRole::constant;
      for (const Expr& extent : func_.params[i].buffer->shape) {
        for (const Var& size : variables_of(extent)) {
          text_.fail(name.at, "the constant '{}' needs a value for the size '{}'", name.text,
                     size->name);
        }
      }
    }
  }

  void define_stages() {
    for (const Param& param : func_.params) {
      if (param.role != ParamRole::inout) continue;
      const Buffer& now = param.buffer;
      func_.old_values.push_back({Buffer(now->name + ".old", now->dtype, now->shape), now});
      bindings_.tensors[now->name] = func_.old_values.back().buffer;
    }
    lang::Translator translator(text_, bindings_, stages_, func_);
    for (const lang::Definition& definition : kernel_.definitions) translator.define(definition);
    lang::settle_checks(stages_, func_);
    func_.body = stages_.take_body();
  }

  Func take() { return std::move(func_); }

 private:
  void declare(const TensorDeclaration& tensor, ParamRole role, lang::Translator& translator) {
    std::vector<Expr> shape = mapped(tensor.shape, [&](const lang::Term& extent) {
      return translator.parameter_extent(extent);
    });
    const Buffer buffer =
        stages_.new_buffer(tensor.name.text, tensor.dtype, std::move(shape), tensor.name.at);
    func_.params.push_back({buffer, role});
    bindings_.tensors[tensor.name.text] = buffer;
  }

  const KernelSyntax& kernel_;
  const Text& text_;
  Func func_;
  lang::Bindings bindings_;
  lang::Stages stages_;
};

}  // namespace

struct KernelSource::Parsed {
  Text text;
  KernelSyntax kernel;
  Func signature;
  SizeValues defaults;
  std::string canonical_text;
};

KernelSource KernelSource::parse(std::string text, std::string file,
                                 const std::optional<std::string>& kernel) {
  Parsed parsed{Text(std::move(text), std::move(file))};
  parsed.kernel = chosen(lang::parse_kernels(parsed.text), kernel, parsed.text);
  lang::check(parsed.kernel, parsed.text);
  parsed.signature = Instance(parsed.kernel, parsed.text, {}).take();
  for (const lang::SizeDeclaration& size : parsed.kernel.declared_sizes) {
    if (size.fallback) parsed.defaults[size.name.text] = *size.fallback;
  }
  parsed.canonical_text = lang::to_text(parsed.kernel);
  KernelSource source;
  source.parsed_ = std::make_shared<const Parsed>(std::move(parsed));
  return source;
}

const Func& KernelSource::signature() const { return parsed_->signature; }

const SizeValues& KernelSource::defaults() const { return parsed_->defaults; }

const std::string& KernelSource::canonical_text() const { return parsed_->canonical_text; }

std::string KernelSource::origin() const {
  return fmt::format("{}\n{}", parsed_->text.file(), parsed_->text.content());
}

Func KernelSource::instantiate(const SizeValues& sizes, const std::set<std::string>& constants,
                               const SizeRanges& ranges) const {
  const KernelSyntax& kernel = parsed_->kernel;
  SizeValues values = parsed_->defaults;
  for (const auto& [name, value] : sizes) {
    require_known(name, kernel.sizes, "size", kernel);
    if (value < 0 || value > kMaxExtent) {
      fail("the size '{}' is {}, but must be from 0 to {}", name, value, kMaxExtent);
    }
    values[name] = value;
  }
  for (const auto& [name, range] : ranges) {
    require_known(name, kernel.sizes, "size", kernel);
    if (range.lo < 0 || range.lo > range.hi || range.hi > kMaxExtent) {
      fail("the size '{}' has the range {} to {}, which must rise and lie within 0 to {}", name,
           range.lo, range.hi, kMaxExtent);
    }
    values.erase(name);
  }
  const auto inputs = mapped(kernel.inputs, [](const auto& input) { return input.name.text; });
  for (const std::string& name : constants) require_known(name, inputs, "input", kernel);

  Instance instance(kernel, parsed_->text, values, ranges);
  instance.make_constants(constants);
  instance.define_stages();
  return instance.take();
}

}  // namespace tw
