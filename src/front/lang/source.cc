#include "front/lang/source.h"

#include <utility>

#include "front/lang/written_kernel.h"
#include "program/origins.h"
#include "support/lists.h"

namespace tw {
namespace {

/// Refuses a name from the caller that is not among the kernel's own of that kind.
void require_known(const std::string& name, const std::vector<std::string>& known,
                   std::string_view kind, const Func& kernel) {
  if (contains(known, name)) return;
  fail("the kernel '{}' has no {} named '{}'; it has {}{}", kernel.name, kind, name,
       known.empty() ? "none" : joined(known), suggestion(name, known));
}

}  // namespace

struct KernelSource::Parsed {
  program::Program program;
  Func signature;
};

KernelSource::KernelSource(program::Program program) {
  Func signature = program::signature_of(program);
  parsed_ = std::make_shared<const Parsed>(Parsed{std::move(program), std::move(signature)});
}

KernelSource KernelSource::parse(std::string text, std::string file,
                                 const std::optional<std::string>& kernel) {
  return WrittenKernel(std::move(text), std::move(file), kernel).source();
}

const program::Program& KernelSource::program() const { return parsed_->program; }

const Func& KernelSource::signature() const { return parsed_->signature; }

const SizeValues& KernelSource::defaults() const { return parsed_->program.defaults; }

const std::string& KernelSource::canonical_text() const { return parsed_->program.text; }

std::string KernelSource::origin() const {
  const SourceText& text = parsed_->program.origins->text();
  return fmt::format("{}\n{}", text.file(), text.content());
}

program::Instance KernelSource::instance(const SizeValues& sizes,
                                         const std::set<std::string>& constants,
                                         const SizeRanges& ranges) const {
  const Func& kernel = parsed_->signature;
  const auto known = mapped(kernel.sizes, [](const Size& size) { return size.var->name; });
  SizeValues values = defaults();
  for (const auto& [name, value] : sizes) {
    require_known(name, known, "size", kernel);
    if (value < 0 || value > kMaxExtent) {
      fail("the size '{}' is {}, but must be from 0 to {}", name, value, kMaxExtent);
    }
    values[name] = value;
  }
  for (const auto& [name, range] : ranges) {
    require_known(name, known, "size", kernel);
    if (range.lo < 0 || range.lo > range.hi || range.hi > kMaxExtent) {
      fail("the size '{}' has the range {} to {}, which must rise and lie within 0 to {}", name,
           range.lo, range.hi, kMaxExtent);
    }
    values.erase(name);
  }
  std::vector<std::string> inputs;
  for (const Param& param : kernel.params) {
    if (is_given(param.role)) inputs.push_back(param.buffer->name);
  }
  for (const std::string& name : constants) require_known(name, inputs, "input", kernel);
  return {parsed_->program, values, ranges, constants};
}

}  // namespace tw
