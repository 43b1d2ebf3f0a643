// The extension module `tilewright._native`. The package around it checks the types of options,
// and gives the schedule its methods.
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "api/internals.h"
#include "api/machine.h"
#include "bindings.h"
#include "front/operators/einsum.h"
#include "gil.h"
#include "numpy_api.h"

NB_MODULE(_native, module) {
  if (_import_array() < 0) throw nanobind::python_error();
  // Kernels in a module's globals, or in a daemon thread, rightly outlive the interpreter.
  nanobind::set_leak_warnings(false);
  tw::python::watch_interpreter();
  module.attr("version") = TW_VERSION;
  module.attr("max_threads") = tw::kMaxThreads;
  tw::python::bind_errors(module);
  tw::python::bind_device_tensor(module);
  tw::python::bind_kernel(module);
  tw::python::bind_schedule(module);
  tw::python::bind_compile(module);
  tw::python::bind_cluster(module);
  tw::python::bind_gradient(module);
  tw::python::bind_builder(module);
  tw::python::bind_model(module);
  module.def("describe_operators", [] { return tw::python::to_str(tw::describe_operators()); });
  module.def("plan_einsum", [](nanobind::handle equation,
                               const std::vector<std::vector<int64_t>>& shapes) {
    const auto plan = tw::ops::plan_einsum(tw::python::to_text(equation, "an equation"), shapes);
    return std::tuple(plan.labels, plan.contractions);
  });
}
