// Exceptions and text, between C++ and Python.
#include <new>

#include "bindings.h"
#include "support/error.h"

namespace tw::python {
namespace {

// Never released: a call may fail while the interpreter shuts down.
nb::handle error_type;
nb::handle schedule_error_type;

void set_error(nb::handle type, const std::exception& error) {
  PyErr_SetObject(type.ptr(), to_str(error.what()).ptr());
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const ScheduleError& error) {
    set_error(schedule_error_type, error);
  } catch (const Error& error) {
    set_error(error_type, error);
  }
}

}  // namespace

void bind_errors(nb::module_& module) {
  error_type = PyErr_NewExceptionWithDoc(
      "tilewright.Error", "Bad input of any kind. The message names the cause and the place.",
      nullptr, nullptr);
  schedule_error_type = PyErr_NewExceptionWithDoc(
      "tilewright.ScheduleError", "A refused primitive. The schedule is as it was before the call.",
      error_type.ptr(), nullptr);
  module.attr("Error") = error_type;
  module.attr("ScheduleError") = schedule_error_type;
  nb::register_exception_translator(translate);
}

void raise_current_exception() noexcept {
  try {
    translate(std::current_exception(), nullptr);
  } catch (nb::python_error& error) {
    error.restore();
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
}

bool is_bad_input(const nb::python_error& error) { return error.matches(error_type); }
bool is_refusal(const nb::python_error& error) { return error.matches(schedule_error_type); }

nb::str to_str(std::string_view text) {
  PyObject* decoded =
      PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "replace");
  if (decoded == nullptr) throw nb::python_error();
  return nb::steal<nb::str>(decoded);
}

std::string to_text(nb::handle object, std::string_view what) {
  if (nb::isinstance<nb::str>(object)) {
    return to_text(object.attr("encode")("utf-8", "backslashreplace"), what);
  }
  if (!nb::isinstance<nb::bytes>(object)) fail("{} must be a str, not {}", what, class_of(object));
  const auto bytes = nb::borrow<nb::bytes>(object);
  return {bytes.c_str(), bytes.size()};
}

DType dtype_named(std::string_view name) {
  const std::optional<DType> type = parse_dtype(name);
  if (!type) fail("'{}' is not a type", name);
  return *type;
}

std::string class_of(nb::handle object) { return nb::inst_name(object).c_str(); }

}  // namespace tw::python
