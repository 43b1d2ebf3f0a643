#include "front/operators/model_source.h"

#include <algorithm>
#include <utility>

#include "front/operators/about.h"
#include "support/lists.h"

namespace tw::ops {
namespace {

/// Each but the last learns something of the sizes, of which there is only so much to know.
constexpr int kMostTranslations = 256;

std::string declaration_of(const Port& port) {
  if (!port.shape) return std::string(name_of(port.dtype));
  const auto extents = mapped(*port.shape, [](const Expr& axis) {
    const std::optional<int64_t> extent = as_int(axis);
    return extent ? std::to_string(*extent) : size_in(axis);
  });
  return fmt::format("{}[{}]", name_of(port.dtype), joined(extents));
}

void check_constant(const Port& port, const Tensor& value, const Binding& binding) {
  const auto fits = [&](const Expr& axis, int64_t extent) {
    if (const std::optional<int64_t> stated = as_int(axis)) return *stated == extent;
    const auto range = binding.sizes.find(size_in(axis));
    return range == binding.sizes.end() ||
           (range->second.lo <= extent && extent <= range->second.hi);
  };
  if (value.dtype() != port.dtype ||
      (port.shape && !std::ranges::equal(*port.shape, value.shape(), fits))) {
    fail("it must be {}, but is {}", declaration_of(port),
         tw::describe(value.dtype(), value.shape()));
  }
}

/// With `open` for each size that is not compiled in.
Dims shape_of(const Port& input, const Binding& binding,
              FunctionRef<Expr(const std::string&)> open) {
  if (!input.shape) {
    const auto given = binding.shapes.find(input.name);
    if (given == binding.shapes.end())
      fail("the model does not state its rank, so it needs a sample");
    return {given->second.begin(), given->second.end()};
  }
  return mapped(*input.shape, [&](const Expr& axis) -> Expr {
    if (as_int(axis)) return axis;
    const auto range = binding.sizes.find(size_in(axis));
    const bool is_fixed = range != binding.sizes.end() && range->second.lo == range->second.hi;
    return is_fixed ? range->second.lo : open(size_in(axis));
  });
}

}  // namespace

/// Each operator may relate the sizes, which changes the shapes of those before it. So the model is
/// translated until that no longer happens, which is nearly always the first or second time.
class ModelSource::Translation {
 public:
  Translation(const ModelSource& model, const Binding& binding) : model_(model), binding_(binding) {
    std::set<std::string> seen;
    for (const Port& input : model.interface_.inputs) {
      if (!input.shape || binding.constants.contains(input.name)) continue;
      for (const Expr& axis : *input.shape) {
        if (!as_int(axis) && seen.insert(size_in(axis)).second) declare(size_in(axis));
      }
    }
  }

  Program translate() && {
    repeat_until([&] { return space_.is_steady(); });
    for (const std::string& size : space_.undetermined()) fail("the size '{}' has no value", size);
    const size_t ranges = space_.count_given();
    if (ranges > kMaxSizes)
      fail("{} independent sizes are ranges; the limit is {}", ranges, kMaxSizes);
    program_.name = model_.interface_.name;
    program_.sizing = std::make_shared<const Sizing>(sizing());
    return std::move(program_);
  }

  bool succeeds() && {
    try {
      repeat_until([&] { return space_.is_steady(); });
      return true;
    } catch (const Error&) {
      return false;
    }
  }

  Inference infer() && {
    try {
      repeat_until([&] { return space_.is_steady() || space_.undetermined().empty(); });
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
      // What was learned so far stands. A translation will tell of the fault, if it remains one.
    }
    return {space_.undetermined(), space_.sizing()};
  }

 private:
  void repeat_until(FunctionRef<bool()> is_done) {
    for (int count = 1; !attempt() || !is_done(); ++count) {
      if (count == kMostTranslations)
        fail("{}: the model's sizes cannot be related over their ranges", space_.label());
    }
  }

  void declare(const std::string& size) {
    const auto range = binding_.sizes.find(size);
    if (range == binding_.sizes.end()) {
      space_.declare(size, std::nullopt);
      return;
    }
    const auto [lo, hi] = range->second;
    if (lo < 0 || lo > hi || hi > kMaxExtent) {
      fail("the size '{}' is {}..{}, but must be within 0..{}", size, lo, hi, kMaxExtent);
    }
    if (lo < hi) space_.declare(size, Interval{lo, hi});
  }

  Sizing sizing() const {
    Sizing sizing = space_.sizing();
    for (const Port& input : model_.interface_.inputs) {
      if (binding_.constants.contains(input.name)) continue;
      sizing.input_shapes[input.name] = shape_of(
          input, binding_, [&](const std::string& size) -> Expr { return space_.named(size); });
    }
    return sizing;
  }

  /// Returns false after a failure that what was learned on the way may remove.
  bool attempt() {
    program_ = {};
    space_.begin(program_);
    try {
      Builder b(program_, space_);
      const std::vector<Output> results = model_.translate(b, binding_);
      append(program_.outputs, results);
      b.flow().finish();
      return true;
    } catch (const Error&) {
      if (space_.is_steady() || space_.is_empty()) throw;
      return false;
    }
  }

  const ModelSource& model_;
  const Binding& binding_;
  SizeSpace space_;
  Program program_;
};

Program ModelSource::instantiate(const Binding& binding) const {
  return Translation(*this, binding).translate();
}

Inference ModelSource::infer(const Binding& binding) const {
  return Translation(*this, binding).infer();
}

bool ModelSource::has_form(const Binding& binding) const {
  return Translation(*this, binding).succeeds();
}

Expr size_named(Interface& interface, const std::string& name) {
  std::vector<Size>& sizes = interface.sizes;
  const auto known =
      std::ranges::find_if(sizes, [&](const Size& size) { return size.var->name == name; });
  return known != sizes.end() ? known->var : sizes.emplace_back(Size{new_var(name)}).var;
}

Buffer add_input(Builder& b, const Port& port, const Binding& binding) {
  b.set_label(port.name);
  return about("the input '" + port.name + "'", [&] {
    if (const auto given = binding.constants.find(port.name); given != binding.constants.end()) {
      check_constant(port, given->second, binding);
      return b.constant(given->second);
    }
    const auto value_of = [&](const std::string& size) { return b.space().value_of(size); };
    return b.input(port.name, port.dtype, shape_of(port, binding, value_of));
  });
}

}  // namespace tw::ops
