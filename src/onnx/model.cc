#include "onnx/model.h"

#include <algorithm>
#include <utility>

#include "graph/operators/builder.h"
#include "lang/limits.h"
#include "onnx/files.h"
#include "onnx/translate.h"
#include "support/error.h"
#include "support/lists.h"

namespace tw::onnx {
namespace {

/// An input with more elements than this is data. Compiling for each of its values is of no use.
constexpr int64_t kMostDecidingElements = 64;

Port port_of(const ValueProto& value) {
  Port port = {value.name, dtype_of(value.type).value_or(DType::f32)};
  if (!value.shape) return port;
  port.shape.emplace();
  for (const auto& [extent, name] : *value.shape) {
    // Exporters also write -1 and "?" for an extent that they do not know.
    if (extent && *extent != -1) {
      port.shape->push_back({extent});
    } else if (name.empty() || name == "?") {
      port.shape->push_back({.size = fmt::format("{}.{}", value.name, port.shape->size())});
    } else {
      port.shape->push_back({.size = name});
    }
  }
  return port;
}

template <class Action>
auto about_input(const std::string& name, const Action& action) {
  try {
    return action();
  } catch (const Error& error) {
    fail("the input '{}': {}", name, error.what());
  }
}

/// Refuses what no values of the sizes could make right.
void check_shape(const Port& input) {
  if (!input.shape) return;
  graph::Graph scratch;
  const graph::Dims least = mapped(
      *input.shape, [](const Dimension& dimension) { return Expr(dimension.extent.value_or(1)); });
  about_input(input.name, [&] { graph::Builder(scratch).input(input.name, input.dtype, least); });
}

bool is_small(const Port& input) {
  if (!input.shape) return !is_float(input.dtype);
  double count = 1;
  for (const Dimension& dimension : *input.shape) {
    if (!dimension.extent && input.shape->size() > 1) return false;
    count *= static_cast<double>(dimension.extent.value_or(1));
  }
  return count <= kMostDecidingElements;
}

std::string describe(const Port& port) {
  if (!port.shape) return std::string(name_of(port.dtype));
  const auto extents = mapped(*port.shape, [](const Dimension& dimension) {
    return dimension.extent ? std::to_string(*dimension.extent) : dimension.size;
  });
  return fmt::format("{}[{}]", name_of(port.dtype), joined(extents));
}

void check_constant(const Port& port, const Tensor& value, const Binding& binding) {
  const auto fits = [&](const Dimension& dimension, int64_t extent) {
    if (dimension.extent) return *dimension.extent == extent;
    const auto range = binding.sizes.find(dimension.size);
    return range == binding.sizes.end() ||
           (range->second.first <= extent && extent <= range->second.second);
  };
  if (value.dtype() != port.dtype ||
      (port.shape && !std::ranges::equal(*port.shape, value.shape(), fits))) {
    fail("it must be {}, but is {}", describe(port), describe(value.dtype(), value.shape()));
  }
}

/// The extent that each size of the inputs stands for.
std::map<std::string, Expr> add_sizes(const std::vector<Port>& inputs, const Binding& binding,
                                      graph::Graph& graph) {
  std::map<std::string, Expr> extents;
  for (const Port& input : inputs) {
    if (!input.shape || binding.constants.contains(input.name)) continue;
    for (const auto& [extent, size] : *input.shape) {
      if (extent || extents.contains(size)) continue;
      const auto range = binding.sizes.find(size);
      if (range == binding.sizes.end()) fail("the size '{}' has no value", size);
      const auto [lo, hi] = range->second;
      if (lo < 0 || lo > hi || hi > kMaxExtent) {
        fail("the size '{}' is {}..{}, but must be within 0..{}", size, lo, hi, kMaxExtent);
      }
      extents[size] = lo == hi ? Expr(lo) : graph.add_size(size, lo, hi);
    }
  }
  if (graph.sizes().size() > lang::kMaxSizes) {
    fail("{} sizes are ranges; the limit is {}", graph.sizes().size(), lang::kMaxSizes);
  }
  return extents;
}

graph::Dims shape_of(const Port& input, const Binding& binding,
                     const std::map<std::string, Expr>& extents) {
  if (input.shape) {
    return mapped(*input.shape, [&](const Dimension& dimension) {
      return dimension.extent ? Expr(*dimension.extent) : extents.at(dimension.size);
    });
  }
  const auto given = binding.shapes.find(input.name);
  if (given == binding.shapes.end())
    fail("the model does not state its rank, so it needs a sample");
  return {given->second.begin(), given->second.end()};
}

}  // namespace

struct Model::State {
  State(std::string_view bytes, WeightFiles files);

  ModelProto proto;
  KeptFiles kept;
  Program program;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<std::string> deciding_inputs;
};

Model::State::State(std::string_view bytes, WeightFiles files)
    : proto(read_model(bytes, files)),
      program(resolve(proto)),
      outputs(mapped(proto.graph.outputs, port_of)) {
  for (const auto& path : files.paths()) kept.add(path, "a file of the model's weights");
  const std::vector<const Step*> reasons = find_deciding(program);
  for (size_t i = 0; i < program.inputs.size(); ++i) {
    const Slot slot = program.inputs[i];
    if (program.initializers[slot] != nullptr) continue;
    const Port& input = inputs.emplace_back(port_of(proto.graph.inputs[i]));
    check_shape(input);
    if (reasons[slot] == nullptr) continue;
    deciding_inputs.push_back(input.name);
    if (!is_small(input)) {
      program.main.refusals.push_back(
          fmt::format("{}: a shape or a branch that depends on the data of '{}' is not supported",
                      reasons[slot]->label, input.name));
    }
  }
  require_supported(program.main);
}

Model Model::load(const std::filesystem::path& path) {
  const std::string bytes = InputFile(path).read_all();
  Model model;
  try {
    auto state = std::make_shared<State>(bytes, WeightFiles(path));
    state->kept.add(path, "the model");
    // Exporters give every graph the same name. A file's need not be text.
    const std::string stem = path.stem();
    if (all_of(stem, [](char c) { return c >= ' ' && c <= '~'; })) state->proto.graph.name = stem;
    model.state_ = std::move(state);
  } catch (const Error& error) {
    fail("{}: {}", path.string(), error.what());
  }
  return model;
}

Model Model::parse(std::string_view bytes) {
  Model model;
  model.state_ = std::make_shared<State>(bytes, WeightFiles());
  return model;
}

const std::string& Model::name() const { return state_->proto.graph.name; }
const KeptFiles& Model::files() const { return state_->kept; }
const std::vector<Port>& Model::inputs() const { return state_->inputs; }
const std::vector<Port>& Model::outputs() const { return state_->outputs; }
const std::vector<std::string>& Model::deciding_inputs() const { return state_->deciding_inputs; }

graph::Graph Model::translate(const Binding& binding) const {
  const GraphProto& proto = state_->proto.graph;
  const Program& program = state_->program;
  for (const auto& entry : binding.constants) {
    if (std::ranges::find(proto.inputs, entry.first, &ValueProto::name) == proto.inputs.end()) {
      const auto names = mapped(proto.inputs, [](const ValueProto& input) { return input.name; });
      fail("the model has no input '{}'{}", entry.first, lang::suggestion(entry.first, names));
    }
  }
  graph::Graph graph;
  const std::map<std::string, Expr> extents = add_sizes(inputs(), binding, graph);
  graph::Builder b(graph);
  std::map<Slot, graph::Value> given;
  for (size_t i = 0; i < proto.inputs.size(); ++i) {
    const Slot slot = program.inputs[i];
    const Port port = port_of(proto.inputs[i]);
    const auto constant = binding.constants.find(port.name);
    about_input(port.name, [&] {
      if (constant != binding.constants.end()) {
        check_constant(port, constant->second, binding);
        const auto owner = std::make_shared<Tensor>(constant->second);
        graph.set_label(port.name);
        given[slot] = b.constant(port.dtype, owner->shape(), {owner, owner->data()});
      } else if (program.initializers[slot] == nullptr) {
        given[slot] = b.input(port.name, port.dtype, shape_of(port, binding, extents));
      }
    });
  }
  const std::vector<graph::Value> results = translate_program(program, b, given);
  for (size_t i = 0; i < results.size(); ++i) {
    const Port& output = outputs()[i];
    if (proto.outputs[i].type != 0 && b.dtype(results[i]) != output.dtype) {
      fail("the output '{}' is declared as {}, but is {}", output.name, name_of(output.dtype),
           name_of(b.dtype(results[i])));
    }
    graph.output(output.name, results[i]);
  }
  return graph;
}

}  // namespace tw::onnx
