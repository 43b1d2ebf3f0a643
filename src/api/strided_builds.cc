#include "api/strided_builds.h"

#include <mutex>

#include "api/build.h"
#include "support/lists.h"

namespace tw {
namespace {

/// So many are compiled for at their first call. Each later one must first have had twice as many
/// calls on copies as the one before, so that ever new slices cost only a few more compiles.
constexpr size_t kFreeLayouts = 16;
constexpr int64_t kFirstWait = 16;
constexpr size_t kMostWaiting = 64;

}  // namespace

SharedBuild StridedBuilds::get(std::span<const TensorView> inputs, std::span<const int64_t> values,
                               std::span<const Layout> layouts) {
  Key key;
  for (const Layout& layout : layouts) {
    append(key, layout.order);
    append(key, layout.compiled_strides());
  }
  if (!admits(key)) return nullptr;
  append(key, values);
  const std::span kept = std::span(key).last(values.size());
  compilation_.keep_compiled_in(kept);
  return recent_.get(key, values, [&](const auto&) {
    return RecentBuilds::Made{make(compilation_.binding(kept, inputs), values, layouts)};
  });
}

bool StridedBuilds::admits(const Key& layouts) {
  {
    const std::scoped_lock lock(mutex_);
    if (admitted_.contains(layouts)) return true;
  }
  const CompilerSection section;
  const std::scoped_lock lock(mutex_);
  if (admitted_.size() >= kFreeLayouts) {
    if (waiting_.size() > kMostWaiting) waiting_.clear();
    if (++waiting_[layouts] <= kFirstWait << (admitted_.size() - kFreeLayouts)) return false;
  }
  admitted_.insert(layouts);
  return true;
}

SharedBuild StridedBuilds::make(const Binding& binding, std::span<const int64_t> values,
                                std::span<const Layout> layouts) const {
  const KernelImpl::Description tensors = compilation_.signature().description({});
  lang::AxisOrders orders;
  std::vector<StridedParam> strided;
  for (size_t i = 0; const auto* infos : {&tensors.inputs, &tensors.outputs}) {
    for (const TensorInfo& info : *infos) {
      const Layout& layout = layouts[i++];
      if (layout.is_reordered()) orders[info.name] = layout.order;
      if (layout.has_own_strides()) strided.push_back({info.name, layout.compiled_strides()});
    }
  }
  const Compilation own = compilation_.reordered(orders);
  Blueprint blueprint = own.blueprint(own.instantiate(binding, values));
  blueprint.kernels.front().strided = std::move(strided);
  return prepared(own, std::move(blueprint));
}

}  // namespace tw
