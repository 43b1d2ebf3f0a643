// A reduction that is written several times, computed once.
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "ir/build.h"
#include "ir/equal.h"
#include "program/rewrites/drafts.h"
#include "program/rewrites/normal_forms.h"
#include "program/rewrites/scope.h"

namespace tw::program {
namespace {

struct Occurrence {
  Extraction extraction;
  Expr key;  ///< The same for all that differ only in the names of their indices.
};

std::optional<Occurrence> occurrence_of(const Op& op, const Scope& scope, const Expr& part) {
  if (part.as<Reduce>() == nullptr || part.dtype() == DType::index || loads_from(part, op.tensor))
    return std::nullopt;
  const std::optional<Extraction> own = extraction_of(scope, part);
  if (!own) return std::nullopt;
  return Occurrence{*own, canonical(reduce({.ranges = own->axes, .term = own->value}))};
}

/// Shares the outermost ones. Those inside them are repeated less often after that.
std::optional<Program> share_outermost(const Program& program) {
  std::map<Expr, std::vector<Extraction>, ExprOrder> repeated;
  change_parts(program, [&](Program&, const Op& op, const Scope& scope, const Expr& part) {
    if (const auto found = occurrence_of(op, scope, part))
      repeated[found->key].push_back(found->extraction);
    return std::optional<Expr>();
  });
  std::erase_if(repeated, [&](const auto& entry) {
    const std::vector<Extraction>& all = entry.second;
    return all.size() < 2 || !Scope(program, all[0].axes).is_safe(all[0].value);
  });
  if (repeated.empty()) return std::nullopt;

  std::map<Expr, Buffer, ExprOrder> tensors;
  std::set<Buffer> shared;
  const auto share = [&](Program& made, const Op& op, const Scope& scope,
                         const Expr& part) -> std::optional<Expr> {
    const auto found = shared.contains(op.tensor) ? std::nullopt : occurrence_of(op, scope, part);
    if (!found || !repeated.contains(found->key)) return std::nullopt;
    const auto& [axes, value, subscripts] = found->extraction;
    Buffer& tensor = tensors[found->key];
    if (!tensor.defined()) {
      tensor = add_definition(made, op.tensor->name + ".shared", axes, value);
      shared.insert(tensor);
    }
    return element(tensor, subscripts);
  };
  return change_parts(program, share);
}

}  // namespace

std::optional<Program> share_reductions(const Program& program, int64_t) {
  std::optional<Program> result;
  while (std::optional<Program> next = share_outermost(result ? *result : program))
    result = std::move(next);
  return result;
}

}  // namespace tw::program
