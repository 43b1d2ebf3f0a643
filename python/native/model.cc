// A model that a Python function translates, and calls of it on tensors that are known by address.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <bit>
#include <utility>

#include "api/internals.h"
#include "api/kernel_impl.h"
#include "formulas.h"
#include "front/operators/model_source.h"
#include "gil.h"
#include "support/lists.h"
#include "support/small_buffer.h"

namespace tw::python {
namespace {

/// It gets a builder and the inputs. It gives the outputs, and then the new value of each `inout`.
class PythonModel final : public ops::ModelSource {
 public:
  PythonModel(nb::handle name, const nb::list& inputs, const nb::list& outputs,
              nb::object translate)
      : translate_(std::move(translate)) {
    interface_.name = to_text(name, "a name");
    for (const nb::handle input : inputs) {
      const ParamRole role = nb::cast<bool>(input[3]) ? ParamRole::inout : ParamRole::input;
      interface_.inputs.push_back({to_text(input[0], "a name"),
                                   dtype_named(to_text(input[1], "a type")), shape_of(input[2]),
                                   role});
    }
    for (const nb::handle output : outputs) {
      interface_.outputs.push_back({to_text(output[0], "a name"),
                                    dtype_named(to_text(output[1], "a type")), std::nullopt,
                                    ParamRole::output});
    }
  }
  PythonModel(const PythonModel&) = delete;
  PythonModel& operator=(const PythonModel&) = delete;
  ~PythonModel() override {
    with_gil([&] { translate_.reset(); });
  }

 private:
  program::Dims shape_of(nb::handle axes) {
    program::Dims shape;
    for (const nb::handle axis : axes) {
      shape.push_back(nb::isinstance<nb::str>(axis)
                          ? ops::size_named(interface_, to_text(axis, "a size"))
                          : nb::cast<Expr>(axis));
    }
    return shape;
  }

 protected:
  std::vector<program::Output> translate(ops::Builder& b, const Binding& binding) const override {
    const ops::Buffers inputs =
        mapped(interface_.inputs, [&](const Port& port) { return add_input(b, port, binding); });
    ops::Buffers results;
    with_gil([&] {
      try {
        stop_unwinding([&] {
          results =
              nb::cast<ops::Buffers>(translate_(nb::cast(b, nb::rv_policy::reference), inputs));
        });
      } catch (const nb::python_error& error) {
        if (is_bad_input(error)) throw Error(to_text(nb::str(error.value()), "a message"));
        throw;
      }
    });
    std::vector<program::Output> outputs;
    outputs.reserve(results.size());
    for (const Port& port : interface_.outputs)
      outputs.push_back({port.name, results.at(outputs.size())});
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (interface_.inputs[i].role == ParamRole::inout)
        outputs.push_back({inputs[i]->name, results.at(outputs.size()), inputs[i]});
    }
    return outputs;
  }

 private:
  nb::object translate_;
};

/// Lends a builder whose program is thrown away.
nb::object with_scratch_builder(const nb::callable& use) {
  const UsingPython using_python;
  program::Program scratch;
  program::SizeSpace space;
  space.begin(scratch);
  ops::Builder b(scratch, space);
  return use(nb::cast(b, nb::rv_policy::reference));
}

/// A kernel with the shapes of its inputs and then its outputs. Taking a tensor through DLPack
/// costs microseconds, and a graph of PyTorch may have a thousand.
class Launch {
 public:
  Launch(Kernel kernel, std::vector<Shape> shapes)
      : kernel_(std::move(kernel)), shapes_(std::move(shapes)) {
    TW_CHECK(shapes_.size() == kernel_.inputs().size() + kernel_.outputs().size());
  }

  void run(const std::vector<uintptr_t>& addresses, std::optional<uint64_t> seed) const {
    TW_CHECK(addresses.size() == shapes_.size());
    const size_t inputs = kernel_.inputs().size();
    SmallBuffer<TensorView> views(shapes_.size());
    for (size_t i = 0; i < shapes_.size(); ++i) {
      const TensorInfo& info = i < inputs ? kernel_.inputs()[i] : kernel_.outputs()[i - inputs];
      views[i] = {std::bit_cast<void*>(addresses[i]), info.dtype, shapes_[i]};
    }
    const UsingPython using_python;
    const WithoutGil released;
    Internals::unwrap(kernel_).run({.inputs = views.span().first(inputs),
                                    .outputs = views.span().subspan(inputs),
                                    .seed = seed});
  }

 private:
  Kernel kernel_;
  std::vector<Shape> shapes_;
};

/// What some pieces of memory held, each of which is given as its address and its bytes.
class Snapshot {
 public:
  explicit Snapshot(const nb::list& pieces) {
    for (const nb::handle piece : pieces) {
      const auto bytes = nb::cast<nb::bytes>(piece[1]);
      places_.emplace_back(std::bit_cast<const char*>(nb::cast<uintptr_t>(piece[0])), bytes.size());
      held_.append(bytes.c_str(), bytes.size());
    }
  }

  bool is_current() const {
    size_t end = 0;
    return all_of(places_, [&](std::string_view place) {
      return held_.compare(std::exchange(end, end + place.size()), place.size(), place) == 0;
    });
  }

 private:
  std::vector<std::string_view> places_;
  std::string held_;
};

}  // namespace

void bind_model(nb::module_& module) {
  module.def("model", [](nb::handle name, const nb::list& inputs, const nb::list& outputs,
                         nb::object translate) {
    return Internals::program_of(
        std::make_shared<const PythonModel>(name, inputs, outputs, std::move(translate)));
  });
  module.def("with_scratch_builder", with_scratch_builder);
  nb::class_<Snapshot>(module, "Snapshot")
      .def(nb::init<nb::list>())
      .def("is_current", &Snapshot::is_current);
  nb::class_<Launch>(module, "Launch")
      .def(nb::init<Kernel, std::vector<Shape>>())
      .def("run", &Launch::run, nb::arg(), nb::arg().none());
}

}  // namespace tw::python
