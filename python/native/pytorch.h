// What DLPack does not tell of PyTorch's tensors. The rules are in `tilewright._torch`.
#pragma once

#include "bindings.h"

namespace tw::python {

/// It never imports PyTorch.
inline bool is_torch_tensor(nb::handle object) {
  PyObject* torch = PyDict_GetItemString(PyImport_GetModuleDict(), "torch");
  if (torch == nullptr) return false;
  const nb::object type = nb::getattr(torch, "Tensor", nb::none());
  return PyType_Check(type.ptr()) && nb::isinstance(object, type);
}

inline nb::object torch_rule(const char* name) {
  // Never released, as the exceptions' types are not. The GIL guards it.
  static nb::handle rules;
  if (!rules.is_valid()) rules = nb::module_::import_("tilewright._torch").release();
  return rules.attr(name);
}

}  // namespace tw::python
