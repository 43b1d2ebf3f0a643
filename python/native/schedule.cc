// The schedule under `tw.Schedule`, and the catalogue that its methods are made from.
#include "tilewright/schedule.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/set.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "api/internals.h"
#include "bindings.h"
#include "schedule/catalog.h"
#include "support/error.h"
#include "tilewright/intrinsic.h"

namespace tw::python {
namespace {

using experimental::Block;
using experimental::Loop;
using experimental::Sample;
using experimental::Schedule;
using experimental::Value;

/// The package has reduced `object` to built-in types and handles.
Value from_python(nb::handle object) {
  if (object.is_none()) return {};
  if (nb::isinstance<nb::bool_>(object)) return nb::cast<bool>(object);
  if (nb::isinstance<nb::int_>(object)) return nb::cast<int64_t>(object);
  if (nb::isinstance<nb::float_>(object)) return nb::cast<double>(object);
  if (nb::isinstance<nb::str>(object)) return to_text(object, "an operand");
  if (nb::isinstance<Loop>(object)) return nb::cast<Loop>(object);
  if (nb::isinstance<Block>(object)) return nb::cast<Block>(object);
  if (nb::isinstance<Sample>(object)) return nb::cast<Sample>(object);
  Value::List items;
  for (const nb::handle item : object) items.push_back(from_python(item));
  return items;
}

nb::object to_python(const Value& value) {
  const auto convert = []<class T>(const T& item) -> nb::object {
    if constexpr (std::is_same_v<T, std::monostate>) {
      return nb::none();
    } else if constexpr (std::is_same_v<T, Value::List>) {
      nb::list items;
      for (const Value& element : item) items.append(to_python(element));
      return items;
    } else {
      return nb::cast(item, nb::rv_policy::copy);
    }
  };
  return std::visit(convert, static_cast<const Value::variant&>(value));
}

nb::list describe_primitives() {
  nb::list described;
  for (const Primitive& primitive : primitives()) {
    nb::list parameters;
    for (const Parameter& parameter : primitive.parameters) {
      const nb::object fallback =
          parameter.fallback ? to_python(to_public(*parameter.fallback)) : nb::ellipsis();
      parameters.append(
          nb::make_tuple(parameter.name, parameter.type, fallback, parameter.variadic));
    }
    described.append(
        nb::make_tuple(primitive.name, primitive.doc, parameters, primitive.result_type));
  }
  return described;
}

template <class Handle>
void bind_handle(nb::module_& module, const char* name) {
  nb::class_<Handle>(module, name).def_ro("step", &Handle::step).def_ro("slot", &Handle::slot);
}

}  // namespace

void bind_schedule(nb::module_& module) {
  bind_handle<Loop>(module, "LoopRef");
  bind_handle<Block>(module, "BlockRef");
  bind_handle<Sample>(module, "SampleRef");
  module.def("primitives", describe_primitives);
  module.def("register_intrinsic", [](std::string description, std::string llvm,
                                      std::vector<std::string> features, double cost) {
    return experimental::register_intrinsic(
        {std::move(description), std::move(llvm), std::move(features), cost});
  });

  nb::class_<Schedule>(module, "Schedule")
      .def("__init__",
           [](Schedule* self, const Program& program, std::map<std::string, int64_t> sizes,
              std::map<std::string, SizeRange> ranges, std::set<std::string> constants,
              std::string target, int threads, uint64_t seed, bool strict, bool approximate) {
             new (self)
                 Schedule(program, {std::move(sizes), std::move(constants), std::move(target),
                                    threads, seed, strict, std::move(ranges), approximate});
           })
      .def("copy", [](const Schedule& self) { return self; })
      .def("apply",
           [](Schedule& self, std::string_view primitive, nb::handle operands) {
             return to_python(self.apply(primitive, std::get<Value::List>(from_python(operands))));
           })
      .def("loop_name", [](const Schedule& self, Loop loop) { return self.name(loop); })
      .def("block_name", [](const Schedule& self, Block block) { return self.name(block); })
      .def("extent", &Schedule::extent)
      .def("value", &Schedule::value)
      .def("to_string", [](const Schedule& self) { return to_str(self.to_string()); })
      .def("to_python", [](const Schedule& self) { return to_str(self.to_python()); })
      .def("to_json", &Schedule::to_json)
      .def(
          "replay", [](Schedule& self, nb::handle json) { self.replay(to_text(json, "a trace")); },
          nb::arg().none());
}

}  // namespace tw::python
