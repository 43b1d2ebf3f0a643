#include "front/lang/text_source.h"

#include <utility>

#include "program/dataflow.h"
#include "support/lists.h"

namespace tw {
namespace {

class TextSource final : public Source {
 public:
  TextSource(KernelSource text, ProtectedFiles files)
      : text_(std::move(text)),
        interface_{.name = text_.signature().name,
                   .is_kernel = true,
                   .sizes = text_.signature().sizes,
                   .defaults = text_.defaults(),
                   .files = std::move(files)} {
    for (const auto& [buffer, role] : text_.signature().params) {
      (role == ParamRole::output ? interface_.outputs : interface_.inputs)
          .push_back({buffer->name, buffer->dtype, buffer->shape, role});
    }
  }

  const Interface& interface() const override { return interface_; }

  program::Program instantiate(const Binding& binding) const override {
    std::vector<program::Op> ops = text_.program().ops();
    for (program::Op& op : ops) {
      const auto constant = binding.constants.find(op.tensor->name);
      if (op.as<program::Input>() != nullptr && constant != binding.constants.end())
        op.how = program::Constant{constant->second};
    }
    program::Program program = with_ops(text_.program(), std::move(ops));
    program.text = text_.canonical_text();
    program.sizing = std::make_shared<const program::Sizing>(infer(binding).sizing);
    for (const auto& [name, range] : binding.sizes) program.defaults.erase(name);
    return program;
  }

  /// A kernel's sizes are independent. All are named, even those that are compiled in.
  Inference infer(const Binding& binding) const override {
    std::set<std::string> undetermined;
    std::vector<Size> sizes = interface_.sizes;
    for (Size& size : sizes) {
      if (const auto bound = binding.sizes.find(size.var->name); bound != binding.sizes.end()) {
        size = {size.var, bound->second.lo, bound->second.hi};
      } else {
        undetermined.insert(size.var->name);
      }
    }
    const std::vector<Expr> each = mapped(sizes, [](const Size& size) -> Expr { return size.var; });
    return {undetermined, {sizes, each, {}, sizes, each}};
  }

 private:
  KernelSource text_;
  Interface interface_;
};

}  // namespace

std::shared_ptr<const Source> text_source(KernelSource text, ProtectedFiles files) {
  return std::make_shared<const TextSource>(std::move(text), std::move(files));
}

}  // namespace tw
