#include <memory>
#include <optional>
#include <utility>

#include "arith/linear.h"
#include "ir/build.h"
#include "program/dataflow.h"
#include "program/merged_axes.h"
#include "program/passes/passes.h"
#include "program/sizes/sizing.h"

namespace tw::program {
namespace {

/// `384 * S` as `S` and 384.
std::pair<Expr, int64_t> without_factor(const Expr& extent) {
  const Linear form(extent);
  if (form.terms.size() != 1 || form.constant != 0) return {extent, 1};
  return {form.terms[0].atom, form.terms[0].factor};
}

/// The product of two open extents becomes a size of its own, if that leaves the kernel fewer. Its
/// variants then go by the number of rows, however a call makes that up.
std::optional<MergedAxes> merged_under_new_size(Program kernel, size_t first) {
  const Buffer result = kernel.outputs[0].tensor;
  const auto [outer, outer_factor] = without_factor(result->shape[first]);
  const auto [inner, inner_factor] = without_factor(result->shape[first + 1]);
  const std::optional<Interval> range = range_of_product(kernel, outer, inner);
  if (!range || range->is_point()) return std::nullopt;
  const size_t sizes_before = used_sizes(kernel).size();
  const Size size = {new_var(fmt::format("R{}", kernel.sizes.size())), range->lo, range->hi};
  auto sizing = std::make_shared<Sizing>(*kernel.sizing);
  sizing->origins.push_back(sizing->in_named(outer * inner));
  sizing->free.push_back(size);
  kernel.sizing = std::move(sizing);
  kernel.sizes.push_back(size);
  auto merged = merged_axes(kernel, result, first, size.var * (outer_factor * inner_factor));
  return merged && used_sizes(merged->kernel).size() < sizes_before ? merged : std::nullopt;
}

}  // namespace

Program merge_axes(Program kernel) {
  for (size_t second = kernel.outputs[0].tensor->shape.size(); second-- > 1;) {
    const Buffer result = kernel.outputs[0].tensor;
    const Expr& outer = result->shape[second - 1];
    const Expr& inner = result->shape[second];
    auto merged = as_int(outer) || as_int(inner)
                      ? merged_axes(kernel, result, second - 1, kernel.simplified(outer * inner))
                      : merged_under_new_size(kernel, second - 1);
    if (merged) kernel = std::move(merged->kernel);
  }
  return kernel;
}

}  // namespace tw::program
