#include "tilewright/gradient.h"

#include "api/internals.h"
#include "front/lang/written_kernel.h"
#include "runtime/safe_points.h"
#include "support/error.h"

namespace tw {

std::string grad(const Program& kernel, const std::vector<std::string>& wrt) {
  const CompilerSection section;
  const auto& written = Internals::written_of(kernel);
  if (written == nullptr) fail("'{}' is a model, but only a kernel has a gradient", kernel.name());
  return written->gradient(wrt);
}

}  // namespace tw
