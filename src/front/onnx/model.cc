#include "front/onnx/model.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <utility>

#include "front/onnx/files.h"
#include "front/onnx/translate.h"
#include "front/operators/builder.h"
#include "program/limits.h"
#include "support/error.h"
#include "support/lists.h"

namespace tw::onnx {
namespace {

/// An input with more elements than this is data. Compiling for each of its values is of no use.
constexpr int64_t kMostDecidingElements = 64;
/// Each but the last learns something of the sizes, of which there is only so much to know.
constexpr int kMostTranslations = 256;

/// Exporters write their language's word for "unknown" where a name should be, or a sign or number.
bool is_placeholder(std::string name) {
  constexpr std::array<std::string_view, 10> kWords = {
      "none", "null", "nil", "unk", "unknown", "dynamic", "dyn", "undefined", "any", "variable"};
  std::erase_if(name, [](uint8_t c) { return c < 0x80 && std::isalnum(c) == 0; });
  for (char& c : name) c = static_cast<char>(std::tolower(static_cast<uint8_t>(c)));
  return contains(kWords, name) || all_of(name, [](uint8_t c) { return std::isdigit(c) != 0; });
}

Port port_of(const ValueProto& value) {
  Port port = {value.name, dtype_of(value.type).value_or(DType::f32)};
  if (!value.shape) return port;
  port.shape.emplace();
  for (const auto& [extent, name] : *value.shape) {
    // Exporters also write -1 for an extent that they do not know.
    if (extent && *extent != -1) {
      port.shape->push_back({extent});
    } else if (is_placeholder(name)) {
      port.shape->push_back(
          {.size = fmt::format("{}.{}", value.name, port.shape->size()), .placeholder = name});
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
  program::Program scratch;
  program::SizeSpace none;
  none.begin(scratch);
  const program::Dims least = mapped(
      *input.shape, [](const Dimension& dimension) { return Expr(dimension.extent.value_or(1)); });
  about_input(input.name,
              [&] { program::Builder(scratch, none).input(input.name, input.dtype, least); });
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

}  // namespace

bool begins_like_model(std::string_view start) {
  // The first byte of each of its fields, of which any may come first.
  constexpr std::string_view kTags = "\x08\x12\x1a\x22\x28\x32\x3a\x42\x72\xa2\xca\xd2";
  const auto is_control = [](uint8_t c) { return c < ' ' && std::isspace(c) == 0; };
  return !start.empty() && contains(kTags, start[0]) && any_of(start, is_control);
}

struct Model::State {
  State(std::string_view bytes, WeightFiles files);

  ModelProto proto;
  ProtectedFiles kept;
  Graph program;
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
      program.main.refusals.push_back(refusal_of_node(
          reasons[slot]->label,
          fmt::format("a shape or a branch that depends on the data of '{}' is not supported",
                      input.name)));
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
const ProtectedFiles& Model::files() const { return state_->kept; }
const std::vector<Port>& Model::inputs() const { return state_->inputs; }
const std::vector<Port>& Model::outputs() const { return state_->outputs; }
const std::vector<std::string>& Model::deciding_inputs() const { return state_->deciding_inputs; }

/// Each operator may relate the sizes, which changes the shapes of those before it. So the model is
/// translated until that no longer happens, which is nearly always the first or second time.
class Model::Translation {
 public:
  Translation(const State& state, const Binding& binding) : state_(state), binding_(binding) {
    check_names_of_constants();
    std::set<std::string> seen;
    for (const Port& input : state.inputs) {
      if (!input.shape || binding.constants.contains(input.name)) continue;
      for (const Dimension& axis : *input.shape) {
        if (!axis.extent && seen.insert(axis.size).second) declare(axis.size);
      }
    }
  }

  program::Program translate() && {
    repeat_until([&] { return space_.is_steady(); });
    for (const std::string& size : space_.undetermined()) fail("the size '{}' has no value", size);
    if (graph_.sizes().size() > lang::kMaxSizes) {
      fail("{} independent sizes are ranges; the limit is {}", graph_.sizes().size(),
           lang::kMaxSizes);
    }
    graph_.set_sizing(sizing());
    return std::move(graph_);
  }

  Inference infer() && {
    try {
      repeat_until([&] { return space_.is_steady() || space_.undetermined().empty(); });
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
      // What was learned so far stands. A translation will tell of the fault, if it remains one.
    }
    return {space_.undetermined(), space_.sizing()};
  }

 private:
  void repeat_until(FunctionRef<bool()> is_done) {
    for (int count = 1; !attempt() || !is_done(); ++count) {
      if (count == kMostTranslations)
        fail("{}: the model's sizes cannot be related over their ranges", graph_.label());
    }
  }

  void check_names_of_constants() const {
    const auto names =
        mapped(state_.proto.graph.inputs, [](const ValueProto& input) { return input.name; });
    for (const auto& entry : binding_.constants) {
      if (contains(names, entry.first)) continue;
      fail("the model has no input '{}'{}", entry.first, lang::suggestion(entry.first, names));
    }
  }

  void declare(const std::string& size) {
    const auto range = binding_.sizes.find(size);
    if (range == binding_.sizes.end()) {
      space_.declare(size, std::nullopt);
      return;
    }
    const auto [lo, hi] = range->second;
    if (lo < 0 || lo > hi || hi > kMaxExtent) {
      fail("the size '{}' is {}..{}, but must be within 0..{}", size, lo, hi, kMaxExtent);
    }
    if (lo < hi) space_.declare(size, Interval{lo, hi});
  }

  /// With `open` for each size that is not compiled in.
  program::Dims shape_of(const Port& input, FunctionRef<Expr(const std::string&)> open) const {
    if (!input.shape) {
      const auto given = binding_.shapes.find(input.name);
      if (given == binding_.shapes.end())
        fail("the model does not state its rank, so it needs a sample");
      return {given->second.begin(), given->second.end()};
    }
    return mapped(*input.shape, [&](const Dimension& axis) -> Expr {
      if (axis.extent) return *axis.extent;
      const auto range = binding_.sizes.find(axis.size);
      const bool is_fixed =
          range != binding_.sizes.end() && range->second.first == range->second.second;
      return is_fixed ? range->second.first : open(axis.size);
    });
  }

  program::Sizing sizing() const {
    program::Sizing sizing = space_.sizing();
    for (const Port& input : state_.inputs) {
      if (binding_.constants.contains(input.name)) continue;
      sizing.input_shapes[input.name] =
          shape_of(input, [&](const std::string& size) -> Expr { return space_.named(size); });
    }
    return sizing;
  }

  /// Returns false after a failure that what was learned on the way may remove.
  bool attempt() {
    graph_ = {};
    space_.begin(graph_);
    try {
      program::Builder b(graph_, space_);
      add_outputs(b, translate_program(state_.program, b, add_inputs(b)));
      return true;
    } catch (const Error&) {
      if (space_.is_steady() || space_.is_empty()) throw;
      return false;
    }
  }

  std::map<Slot, program::Value> add_inputs(program::Builder& b) {
    const GraphProto& proto = state_.proto.graph;
    const auto value_of = [&](const std::string& size) { return space_.value_of(size); };
    std::map<Slot, program::Value> given;
    for (size_t i = 0; i < proto.inputs.size(); ++i) {
      const Slot slot = state_.program.inputs[i];
      const Port port = port_of(proto.inputs[i]);
      const auto constant = binding_.constants.find(port.name);
      graph_.set_label(port.name);
      about_input(port.name, [&] {
        if (constant != binding_.constants.end()) {
          check_constant(port, constant->second, binding_);
          const auto owner = std::make_shared<Tensor>(constant->second);
          given[slot] = b.constant(port.dtype, owner->shape(), {owner, owner->data()});
        } else if (state_.program.initializers[slot] == nullptr) {
          given[slot] = b.input(port.name, port.dtype, shape_of(port, value_of));
        }
      });
    }
    return given;
  }

  void add_outputs(const program::Builder& b, const std::vector<program::Value>& results) {
    for (size_t i = 0; i < results.size(); ++i) {
      const Port& output = state_.outputs[i];
      if (state_.proto.graph.outputs[i].type != 0 && b.dtype(results[i]) != output.dtype) {
        fail("the output '{}' is declared as {}, but is {}", output.name, name_of(output.dtype),
             name_of(b.dtype(results[i])));
      }
      graph_.output(output.name, results[i]);
    }
  }

  const State& state_;
  const Binding& binding_;
  program::SizeSpace space_;
  program::Program graph_;
};

program::Program Model::translate(const Binding& binding) const {
  return Translation(*state_, binding).translate();
}

Inference Model::infer(const Binding& binding) const {
  return Translation(*state_, binding).infer();
}

}  // namespace tw::onnx
