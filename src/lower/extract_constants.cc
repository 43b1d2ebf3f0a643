#include <set>

#include "ir/build.h"
#include "lower/buffers.h"
#include "lower/passes.h"

namespace tw {

LoweredKernel extract_constants(Func func) {
  const Varying varying = find_varying(func);
  std::vector<Stmt> once;
  std::vector<Stmt> always;
  std::set<Buffer> used_always;
  for (size_t i = 0; Stmt& nest : statements(std::exchange(func.body, {}))) {
    const bool varies = varying.nests[i++];
    if (varies) each_access(nest, [&](const Buffer& buffer, bool) { used_always.insert(buffer); });
    (varies ? always : once).push_back(std::move(nest));
  }
  std::vector<Temp> used_once;
  for (const Temp& temp : std::exchange(func.temps, {})) {
    if (varying.buffers.contains(temp.buffer)) {
      func.temps.push_back(temp);
    } else if (used_always.contains(temp.buffer)) {
      func.params.push_back({temp.buffer, ParamRole::packed});
    } else {
      used_once.push_back(temp);
    }
  }
  Func prepare = {func.name + ".prepare", func.sizes, func.params, std::move(used_once),
                  seq(std::move(once))};
  func.body = seq(std::move(always));
  return {std::move(prepare), std::move(func)};
}

}  // namespace tw
