#include "report/work.h"

#include <algorithm>
#include <utility>

#include "ir/evaluate.h"
#include "ir/rewrite.h"
#include "program/rewrites/rewrites.h"
#include "rules/axis_loops.h"
#include "support/dtype.h"

namespace tw {
namespace {

double value_of(const Expr& extent) {
  return static_cast<double>(std::max<int64_t>(evaluate_extent(extent, {}, {}), 0));
}

int operations_in(const Expr& e) {
  // Subscripts and the conditions on them are the cost of a loop, not the work that it does.
  if (e.dtype() == DType::index || e.dtype() == DType::boolean) return 0;
  int count = e.as<Unary>() != nullptr || e.as<Binary>() != nullptr ? 1 : 0;
  each_child(e, [&](const Expr& child) { count += operations_in(child); });
  return count;
}

}  // namespace

Work count_work(const Func& plain) {
  Work work;
  visit<Block>(plain.body, [&](const Block& block) {
    const Store& store = store_of(block);
    double operations = operations_in(store.value) + (store.reducer != Reducer::none ? 1 : 0);
    const std::vector<Limit> limits = limits_of(plain, block);
    const Profile profile = limits.empty() ? Profile() : profile_of(plain, block, Target());
    for (size_t axis = 0; axis < block.axes.size(); ++axis) {
      const double extent = value_of(block.axes[axis].extent);
      operations *=
          limits.empty() ? extent : std::min(extent, real(typical_terms(profile, limits, axis)));
    }
    work.operations += operations;
    work.needed_operations += operations * (size_of(store.buffer->dtype) == 8 ? 2 : 1);
  });
  for (const Param& param : plain.params) {
    double bytes = size_of(param.buffer->dtype);
    for (const Expr& extent : param.buffer->shape) bytes *= value_of(extent);
    work.bytes += bytes;
  }
  return work;
}

Work count_work(program::Instance instance) {
  Work work = count_work(to_func(instance));
  for (const program::Rewrite& rewrite : program::rewrites()) {
    if (rewrite.arithmetic == Arithmetic::approximate) continue;
    if (auto other = rewritten(instance, rewrite, 0)) {
      instance = *std::move(other);
      work.needed_operations =
          std::min(work.needed_operations, count_work(to_func(instance)).needed_operations);
    }
  }
  return work;
}

}  // namespace tw
