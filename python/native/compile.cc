// Programs, and compiling them while Python's other threads and its signals go on.
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <unistd.h>

#include <algorithm>
#include <deque>
#include <exception>

#include "api/generics.h"
#include "arrays.h"
#include "cluster.h"
#include "codegen/nvrtc.h"
#include "gil.h"
#include "runtime/interruption.h"
#include "support/error.h"
#include "support/lists.h"
#include "tilewright/schedule.h"

namespace tw::python {
namespace {

using experimental::Schedule;

void warn(const std::string& message) {
  with_gil([&] { nb::module_::import_("tilewright._warnings").attr("warn")(to_str(message)); });
}

/// Python runs signal handlers on its main thread alone.
void raise_signals() {
  if (static_cast<pid_t>(PyThread_get_thread_native_id()) != getpid()) return;
  with_gil([] {
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  });
}

/// One run of the compiler. It is made and destroyed with the GIL held.
class CompilerRun {
 public:
  CompilerRun(const Program& program, CompileOptions options, const nb::dict& constants,
              const nb::dict& inputs)
      : options_(std::move(options)) {
    read_tensors(program, constants, options_.constants);
    read_tensors(program, inputs, options_.inputs);
    if (program.is_generic()) {
      // The tensors decide the types that numbers are then read as.
      const Program typed = specialized(program, options_);
      read_tensors(typed, constants, options_.constants, true);
      read_tensors(typed, inputs, options_.inputs, true);
    }
    options_.warn = warn;
    options_.interrupted = [this] { return interrupted(); };
  }

  /// What interrupted the search is raised once its best schedule has been stored.
  template <class Compile>
  Kernel run(const Compile& compile) {
    std::optional<Kernel> kernel;
    try {
      const WithoutGil released;
      kernel = compile(options_);
    } catch (const Error&) {
      if (!interruption_) throw;
    }
    if (interruption_ || !kernel) std::rethrow_exception(interruption_);
    return *kernel;
  }

  /// With the GIL.
  void call_space(nb::handle space, Schedule& schedule) {
    if (interruption_) throw ScheduleError("the search was interrupted");
    const nb::object lent = nb::cast(schedule, nb::rv_policy::copy);
    try {
      stop_unwinding([&] { space(lent); });
    } catch (const nb::python_error& error) {
      if (is_refusal(error)) throw ScheduleError(to_text(nb::str(error.value()), "a message"));
      if (!error.matches(PyExc_KeyboardInterrupt)) throw;
      interruption_ = std::current_exception();
      throw ScheduleError("the search was interrupted");
    }
    schedule = nb::cast<const Schedule&>(lent);
  }

 private:
  void read_tensors(const Program& program, const nb::dict& given,
                    std::map<std::string, TensorView>& views, bool is_last_chance = false) {
    const auto inputs = program.inputs();
    for (const auto [key, object] : given) {
      const std::string name = to_text(key, "an input's name");
      const auto info = std::ranges::find(inputs, name, &TensorInfo::name);
      if (views.contains(name)) continue;
      if (info != inputs.end() && takes_type_of_others(object, *info)) {
        if (!is_last_chance) continue;
        fail("'{}' is a number, which does not decide type {}: give it in types", name,
             info->generic);
      }
      Venue venue;  // The compiler waits for a device before it reads from it.
      // The compiler refuses a name that the kernel lacks.
      views[name] =
          info == inputs.end() ? TensorView() : held_.emplace_back().read(object, *info, venue);
    }
  }

  bool interrupted() {
    bool is_interrupted = false;
    with_gil([&] {
      if (!interruption_ && PyErr_CheckSignals() != 0) {
        interruption_ = std::make_exception_ptr(nb::python_error());
      }
      is_interrupted = interruption_ != nullptr;
    });
    return is_interrupted;
  }

  UsingPython using_python_;
  CompileOptions options_;
  std::deque<Argument> held_;
  std::exception_ptr interruption_;
};

/// It uses the program up, so that its weights are freed as they are packed.
Kernel compile_program(Program& program, const CompileOptions& options, const nb::dict& constants,
                       const nb::dict& inputs, nb::handle space) {
  CompilerRun compiler(program, options, constants, inputs);
  const auto user_space = [&](Schedule& schedule) {
    with_gil([&] { compiler.call_space(space, schedule); });
  };
  return compiler.run([&, built_in = space.is_none()](const CompileOptions& all) {
    return built_in ? compile(std::move(program), all)
                    : experimental::compile(program, user_space, all);
  });
}

/// By value, since another thread may go on to edit the original.
Kernel compile_schedule(Schedule schedule, const CompileOptions& options, const nb::dict& constants,
                        const nb::dict& inputs) {
  return CompilerRun(schedule.program(), options, constants, inputs)
      .run([&](const CompileOptions& all) { return experimental::compile(schedule, all); });
}

using TypeNames = std::map<std::string, std::string>;

/// The package has checked the name.
std::map<std::string, DType> types_of(const TypeNames& names) {
  std::map<std::string, DType> types;
  for (const auto& [name, type] : names) types[name] = dtype_named(type);
  return types;
}

/// `inputs` has the type and the shape of each.
nb::str plain_text(const Program& program, const TypeNames& types, std::optional<int> leading_axes,
                   const std::map<std::string, std::pair<std::string, Shape>>& inputs) {
  std::map<std::string, TensorView> views;
  for (const auto& [name, input] : inputs)
    views[name] = {nullptr, dtype_named(input.first), input.second};
  return to_str(program.specialize({types_of(types), leading_axes}, views).text());
}

}  // namespace

void bind_compile(nb::module_& module) {
  set_interruption_poll(raise_signals);
  using Name = std::optional<std::string>;
  nb::class_<Program>(module, "Program")
      .def_static(
          "parse",
          [](nb::handle text, const Name& kernel) {
            return Program::parse(to_text(text, "kernel text"), kernel);
          },
          nb::arg(), nb::arg().none())
      .def_static(
          "parse_onnx",
          [](const nb::bytes& bytes) { return Program::parse_onnx({bytes.c_str(), bytes.size()}); })
      .def_static(
          "load",
          [](nb::handle path, const Name& kernel) {
            return Program::load(to_text(path, "a path"), kernel);
          },
          nb::arg(), nb::arg().none())
      .def_prop_ro("is_generic", &Program::is_generic)
      .def_prop_ro("inputs",
                   [](const Program& self) {
                     return mapped(self.inputs(), [](const TensorInfo& info) { return info.name; });
                   })
      .def("plain_text", plain_text, nb::arg(), nb::arg().none(), nb::arg());

  nb::class_<SizeRange>(module, "SizeRange").def(nb::init<int64_t, int64_t>());
  using Position = std::optional<int64_t>;
  nb::class_<Slice>(module, "Slice")
      .def(nb::init<Position, Position, int64_t>(), nb::arg().none(), nb::arg().none(), nb::arg())
      .def_static("index",
                  [](int64_t at) { return Slice{.start = at, .kind = Slice::Kind::index}; })
      .def_static("ellipsis", [] { return Slice{.kind = Slice::Kind::ellipsis}; });
  nb::class_<CompileOptions>(module, "Options")
      .def(nb::init<>())
      .def_rw("sizes", &CompileOptions::sizes)
      .def_rw("ranges", &CompileOptions::ranges)
      .def_rw("target", &CompileOptions::target)
      .def_rw("threads", &CompileOptions::threads)
      .def_rw("tune", &CompileOptions::tune)
      .def_rw("trials", &CompileOptions::trials, nb::arg().none())
      .def_rw("seed", &CompileOptions::seed, nb::arg().none())
      .def_rw("strict", &CompileOptions::strict)
      .def_rw("approximate", &CompileOptions::approximate)
      .def_rw("outputs", &CompileOptions::outputs)
      .def_rw("state", &CompileOptions::state)
      .def_rw("finds_state", &CompileOptions::finds_state)
      .def_rw("leading_axes", &CompileOptions::leading_axes, nb::arg().none())
      .def("set_types",
           [](CompileOptions& self, const TypeNames& types) { self.types = types_of(types); })
      .def_rw("show_progress", &CompileOptions::show_progress)
      .def("set_cluster",
           [](CompileOptions& self, nb::object cluster) {
             self.cluster = wrap_cluster(std::move(cluster));
           })
      .def("set_db", [](CompileOptions& self, nb::handle path) { self.db = to_text(path, "db"); });

  module.def("compile_program", compile_program, nb::arg(), nb::arg(), nb::arg(), nb::arg(),
             nb::arg().none());
  module.def("add_python_site", [](nb::handle path) { add_python_site(to_text(path, "a path")); });
  module.def("compile_schedule", compile_schedule);
}

}  // namespace tw::python
