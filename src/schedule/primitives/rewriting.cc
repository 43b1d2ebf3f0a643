// The primitive that goes back to the kernel's program.
#include <algorithm>
#include <set>
#include <string>

#include "ir/rewrite.h"
#include "program/faults.h"
#include "program/rewrites/rewrites.h"
#include "schedule/editor.h"
#include "schedule/primitives.h"
#include "support/lists.h"
#include "support/source_text.h"

namespace tw {
namespace {

std::set<std::string> messages_of_checks(const Func& func) {
  std::set<std::string> messages;
  if (!func.body.defined()) return messages;
  visit<CheckedIndex>(func.body, [&](const CheckedIndex& check) {
    if (program::can_fail(check)) messages.insert(check.place);
  });
  return messages;
}

}  // namespace

Arithmetic prim::Rewrite::arithmetic(std::span<const TraceValue> operands) {
  const auto* name = operands[0].as<std::string>();
  const program::Rewrite* found = name != nullptr ? program::find_rewrite(*name) : nullptr;
  return found != nullptr ? found->arithmetic : Arithmetic::strict;
}

void prim::Rewrite::apply(Editor& editor) const {
  const program::Rewrite* found = program::find_rewrite(name);
  if (found == nullptr) {
    const auto names = mapped(program::rewrites(),
                              [](const program::Rewrite& each) { return std::string(each.name); });
    refuse(nullptr, "there is no rewrite '{}'; there are {}{}", name, joined(names),
           suggestion(name, names));
  }
  if (editor.instance() == nullptr)
    refuse(nullptr, "an earlier step has changed the plain loops; call rewrite first");
  if (size < 0 || size > kMaxExtent)
    refuse(nullptr, "the size is {}, but must be from 0 to {}", size, kMaxExtent);
  std::optional<program::Instance> made = rewritten(*editor.instance(), *found, size);
  if (!made) refuse(nullptr, "no definition of this kernel suits '{}'", name);
  const std::set<std::string> checks = messages_of_checks(editor.func());
  editor.restart(*std::move(made));
  const std::set<std::string> kept = messages_of_checks(editor.func());
  if (found->proves_checks ? !std::ranges::includes(checks, kept) : kept != checks)
    refuse(nullptr, "'{}' would change which subscripts are checked when the kernel runs", name);
}

}  // namespace tw
