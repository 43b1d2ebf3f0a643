#include "tilewright/gradient.h"

#include "api/internals.h"
#include "front/lang/source.h"
#include "front/source.h"
#include "program/gradient/gradient.h"
#include "program/print.h"
#include "runtime/safe_points.h"
#include "support/error.h"

namespace tw {

std::string grad(const Program& kernel, const std::vector<std::string>& wrt) {
  const CompilerSection section;
  if (!Internals::source_of(kernel)->interface().is_kernel)
    fail("'{}' is a model, but only a kernel has a gradient", kernel.name());
  std::string text = program::to_text(program::gradient(Internals::text_of(kernel).program(), wrt));
  try {
    KernelSource::parse(text, "<gradient>");
  } catch (const Error& error) {
    fail("the gradient of '{}' cannot be written as a kernel: {}", kernel.name(), error.what());
  }
  return text;
}

}  // namespace tw
