#include "api/strided_call.h"

#include <string>
#include <vector>

#include "api/signature.h"
#include "runtime/device.h"
#include "support/error.h"
#include "support/lists.h"

namespace tw {
namespace {

/// It numbers the call's inputs and then its outputs.
class StridedCall {
 public:
  StridedCall(const KernelImpl& kernel, const KernelCall& call, std::span<const Strides> strides)
      : kernel_(kernel), description_(kernel.description()), call_(call) {
    if (call.inputs.size() != description_.inputs.size())
      refuse_count(description_.name, "takes", "input", description_.inputs, call.inputs.size());
    if (call.outputs.size() != description_.outputs.size())
      refuse_count(description_.name, "gives", "output", description_.outputs, call.outputs.size());
    layouts_.reserve(strides.size());
    for (size_t i = 0; i < strides.size(); ++i) {
      layouts_.push_back(checked_layout(
          i, is_input(i) ? call.inputs[i] : call.outputs[i - call.inputs.size()], strides[i]));
    }
  }

  void run() {
    std::vector<TensorView> views = mapped(layouts_, [](const Layout& own) { return own.tensor; });
    call_.inputs = std::span(views).first(call_.inputs.size());
    call_.outputs = std::span(views).last(call_.outputs.size());
    call_.is_strided = are_apart() && !all_of(layouts_, is_dense);
    if (call_.is_strided && kernel_.run_in_place(call_, layouts_)) return;
    call_.is_strided = false;

    std::vector<Tensor> copies(views.size());
    for (size_t i = 0; i < views.size(); ++i) {
      if (is_dense(layouts_[i])) continue;
      copies[i] = Tensor(views[i].dtype, {views[i].shape.begin(), views[i].shape.end()});
      if (is_input(i)) gather(layouts_[i], copies[i].data());
      views[i] = copies[i].view();
    }
    kernel_.run(call_);
    for (size_t i = 0; i < views.size(); ++i) {
      if (!is_dense(layouts_[i]) && is_changed(i)) scatter(copies[i].data(), layouts_[i]);
    }
  }

 private:
  static bool is_dense(const Layout& layout) {
    return !layout.is_reordered() && !layout.has_own_strides();
  }
  bool is_input(size_t i) const { return i < description_.inputs.size(); }
  bool is_changed(size_t i) const { return !is_input(i) || description_.inputs[i].inout; }

  std::string title(size_t i) const {
    if (!is_input(i))
      return fmt::format("output '{}'", description_.outputs[i - description_.inputs.size()].name);
    return fmt::format("{} '{}'", is_changed(i) ? "inout" : "input", description_.inputs[i].name);
  }

  Layout checked_layout(size_t i, const TensorView& tensor, Strides strides) const {
    const std::string& kernel = description_.name;
    if (!strides.empty() && strides.size() != tensor.shape.size())
      fail("{} of '{}' has rank {}, but {} strides", title(i), kernel, tensor.shape.size(),
           strides.size());
    std::optional<Layout> layout = Layout::of(tensor, strides);
    if (!layout) fail("{} is too large", title(i));
    if (is_dense(*layout)) return *std::move(layout);
    if (!is_host(tensor.device))
      fail("{} of '{}' is on a device, and so must be dense", title(i), kernel);
    if (tensor.data == nullptr) fail("the data of {} is a null pointer", title(i));
    if (is_changed(i) && !layout->has_distinct_elements())
      fail("{} of '{}' has strides under which its own elements may overlap", title(i), kernel);
    return *std::move(layout);
  }

  /// False if it cannot tell, which does no harm to copies. Throws an `Error` if they are not.
  bool are_apart() const {
    if (any_of(layouts_, [](const Layout& own) { return !is_host(own.tensor.device); }))
      return false;
    bool is_sure = true;
    for (size_t later = 0; later < layouts_.size(); ++later) {
      for (size_t earlier = 0; earlier < later; ++earlier) {
        if (!is_changed(later) && !is_changed(earlier)) continue;
        const std::optional<bool> shares = overlap(layouts_[earlier], layouts_[later]);
        if (shares == true)
          fail("{} of '{}' overlaps {} in memory", title(later), description_.name, title(earlier));
        is_sure &= shares.has_value();
      }
    }
    return is_sure;
  }

  const KernelImpl& kernel_;
  const KernelImpl::Description& description_;
  KernelCall call_;
  std::vector<Layout> layouts_;
};

}  // namespace

void run_with_strides(const KernelImpl& kernel, const KernelCall& call,
                      std::span<const Strides> strides) {
  StridedCall(kernel, call, strides).run();
}

}  // namespace tw
