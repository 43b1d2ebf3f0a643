// The parts of formulas, between C++ and Python.
#pragma once

#include <optional>

#include "bindings.h"
#include "front/operators/builder.h"

namespace tw::python {

/// One that is not a number. A number is Python's `int`.
struct Extent {
  Expr value;
};

}  // namespace tw::python

template <>
struct nanobind::detail::type_caster<tw::Expr> {
  NB_TYPE_CASTER(tw::Expr, const_name("int | Extent"))

  bool from_python(handle given, uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    if (isinstance<tw::python::Extent>(given)) {
      value = inst_ptr<tw::python::Extent>(given)->value;
      return true;
    }
    int64_t number = 0;
    if (!try_cast(given, number, /*convert=*/false)) return false;
    value = number;
    return true;
  }

  static handle from_cpp(const tw::Expr& extent, rv_policy /*policy*/, cleanup_list* /*cleanup*/) {
    const std::optional<int64_t> number = tw::as_int(extent);
    return (number ? nanobind::cast(*number) : nanobind::cast(tw::python::Extent{extent}))
        .release();
  }
};
