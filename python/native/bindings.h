// The parts of the extension module, and what they share.
#pragma once

#include <nanobind/nanobind.h>

#include <string>
#include <string_view>

#include "support/dtype.h"

namespace tw::python {

namespace nb = nanobind;

void bind_errors(nb::module_& module);
void bind_device_tensor(nb::module_& module);
void bind_kernel(nb::module_& module);
void bind_schedule(nb::module_& module);
void bind_compile(nb::module_& module);
void bind_cluster(nb::module_& module);
void bind_gradient(nb::module_& module);
void bind_builder(nb::module_& module);
void bind_model(nb::module_& module);

/// Sets Python's error from the C++ exception that is being handled.
void raise_current_exception() noexcept;
/// Whether `error` is a `tw.Error`.
bool is_bad_input(const nb::python_error& error);
/// Whether it is a `tw.ScheduleError`.
bool is_refusal(const nb::python_error& error);

/// Messages and listings may quote a file that is not UTF-8.
nb::str to_str(std::string_view text);
/// A `str` as UTF-8, or `bytes` as they are. Anything else is an `Error` about `what`.
std::string to_text(nb::handle object, std::string_view what);
DType dtype_named(std::string_view name);
std::string class_of(nb::handle object);

}  // namespace tw::python
