#include <algorithm>
#include <optional>
#include <utility>

#include "ir/build.h"
#include "program/merged_axes.h"
#include "program/rewrites/normal_forms.h"

namespace tw::program {

std::optional<Program> merge_rows(const Program& program, int64_t /*size*/) {
  if (program.outputs.empty()) return std::nullopt;
  const auto rank = [](const Output& output) { return output.tensor->shape.size(); };
  const auto widest = std::ranges::max_element(program.outputs, {}, rank) - program.outputs.begin();
  Program made = program;
  bool gains_rows = false;
  for (size_t second = rank(program.outputs[widest]); second-- > 1;) {
    const Buffer result = made.outputs[widest].tensor;
    const Expr& outer = result->shape[second - 1];
    const Expr& inner = result->shape[second];
    if (!range_of_product(program, outer, inner)) continue;
    auto merged = merged_axes(made, result, second - 1, outer * inner);
    if (!merged || !merged->are_rows) continue;
    made = std::move(merged->kernel);
    const Facts facts = program.facts();
    gains_rows = gains_rows || std::min(facts.bounds(outer).hi, facts.bounds(inner).hi) > 1;
  }
  return gains_rows ? std::optional(std::move(made)) : std::nullopt;
}

}  // namespace tw::program
