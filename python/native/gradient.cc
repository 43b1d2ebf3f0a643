// What makes a kernel an operator of another library: its gradient, and its shapes as formulas.
#include "tilewright/gradient.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "api/internals.h"
#include "bindings.h"
#include "front/source.h"
#include "support/error.h"

namespace tw::python {
namespace {

/// A number, the name of a size, or a tuple of an operator and its two operands.
nb::object extent_formula(const Expr& extent) {
  if (const auto* size = extent.as<Variable>()) return nb::cast(size->name);
  if (const auto* node = extent.as<Binary>())
    return nb::make_tuple(name_of(node->op), extent_formula(node->a), extent_formula(node->b));
  TW_CHECK(as_int(extent).has_value());
  return nb::cast(extent.as<IntImm>()->value);
}

nb::list declarations(const std::vector<Port>& ports) {
  nb::list all;
  for (const Port& port : ports) {
    nb::list shape;
    for (const Expr& extent : port.shape.value()) shape.append(extent_formula(extent));
    all.append(nb::make_tuple(port.name, name_of(port.dtype), shape));
  }
  return all;
}

}  // namespace

void bind_gradient(nb::module_& module) {
  module.def("grad", grad);
  module.def("ports", [](const Program& kernel) {
    const auto described = [](std::span<const TensorInfo> tensors) {
      nb::dict all;
      for (const TensorInfo& tensor : tensors) all[tensor.name.c_str()] = tensor.inout;
      return all;
    };
    return nb::make_tuple(kernel.name(), described(kernel.inputs()), kernel.outputs().size());
  });
  module.def("declarations", [](const Program& kernel) {
    const Interface& interface = Internals::source_of(kernel)->interface();
    return nb::make_tuple(declarations(interface.inputs), declarations(interface.outputs),
                          interface.defaults);
  });
}

}  // namespace tw::python
