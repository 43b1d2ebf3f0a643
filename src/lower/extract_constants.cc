#include <set>

#include "ir/build.h"
#include "ir/rewrite.h"
#include "lower/buffers.h"
#include "lower/passes.h"
#include "support/lists.h"

namespace tw {
namespace {

/// One statement of the top level, with the parameters and intermediates that it touches.
struct Part {
  Stmt stmt;
  std::set<Buffer> touched;
  std::set<Buffer> written;
  bool is_constant = true;
};

}  // namespace

LoweredKernel extract_constants(Func func) {
  // What may differ from call to call, or cannot be kept because its size does.
  std::set<Buffer> varying;
  for (const Param& param : func.params) {
    if (param.role != ParamRole::constant) varying.insert(param.buffer);
  }
  for (const Temp& temp : func.temps) {
    if (temp.per_call || !as_int(temp.buffer->shape[0])) varying.insert(temp.buffer);
  }
  std::vector<Part> parts;
  for (const Stmt& stmt : statements(std::exchange(func.body, {}))) {
    Part& part = parts.emplace_back(Part{stmt});
    each_access(stmt, [&](const Buffer& buffer, bool is_store) {
      part.touched.insert(buffer);
      if (is_store) part.written.insert(buffer);
    });
    bool uses_size = any_of(func.sizes, [&](const Size& size) { return uses(stmt, size.var); });
    visit<Allocate>(stmt,
                    [&](const Allocate& memory) { uses_size |= !as_int(memory.buffer->shape[0]); });
    part.is_constant = !uses_size;
    if (uses_size) varying.insert(part.written.begin(), part.written.end());
  }
  // An initialiser reads nothing, and is found to vary only once its update is.
  for (bool changed = true; changed;) {
    changed = false;
    for (Part& part : parts) {
      if (!part.is_constant ||
          !any_of(part.touched, [&](const Buffer& b) { return varying.contains(b); }))
        continue;
      part.is_constant = false;
      varying.insert(part.written.begin(), part.written.end());
      changed = true;
    }
  }

  std::vector<Stmt> once;
  std::vector<Stmt> always;
  std::set<Buffer> used_always;
  for (Part& part : parts) {
    (part.is_constant ? once : always).push_back(std::move(part.stmt));
    if (!part.is_constant) used_always.merge(part.touched);
  }
  std::vector<Temp> used_once;
  for (const Temp& temp : std::exchange(func.temps, {})) {
    if (varying.contains(temp.buffer)) {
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
