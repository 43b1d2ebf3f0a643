#include "front/onnx/model.h"

#include <array>
#include <cctype>

#include "front/onnx/files.h"
#include "front/onnx/small_types.h"
#include "front/onnx/translate.h"
#include "front/operators/model_source.h"
#include "support/error.h"
#include "support/lists.h"
#include "support/source_text.h"

namespace tw::onnx {
namespace {

/// An input with more elements than this is data. Compiling for each of its values is of no use.
constexpr int64_t kMostDecidingElements = 64;

/// Exporters write their language's word for "unknown" where a name should be, or a sign or number.
bool is_placeholder(std::string name) {
  constexpr std::array<std::string_view, 10> kWords = {
      "none", "null", "nil", "unk", "unknown", "dynamic", "dyn", "undefined", "any", "variable"};
  std::erase_if(name, [](uint8_t c) { return c < 0x80 && std::isalnum(c) == 0; });
  for (char& c : name) c = static_cast<char>(std::tolower(static_cast<uint8_t>(c)));
  return contains(kWords, name) || all_of(name, [](uint8_t c) { return std::isdigit(c) != 0; });
}

/// Adds the sizes that `interface` lacks. An axis with neither a number nor a name gets one such as
/// "x.0".
Port port_of(const ValueProto& value, ParamRole role, Interface& interface) {
  Port port = {value.name, dtype_of(value.type).value_or(DType::f32), std::nullopt, role};
  if (const SmallType* small = small_type(value.type)) {
    port.dtype = DType::u8;
    port.encoding = small->name;
  }
  if (!value.shape) return port;
  std::vector<Expr>& shape = port.shape.emplace();
  for (const auto& [extent, name] : *value.shape) {
    // Exporters also write -1 for an extent that they do not know.
    if (extent && *extent != -1) {
      shape.emplace_back(*extent);
    } else if (is_placeholder(name)) {
      shape.push_back(ops::size_named(interface, fmt::format("{}.{}", value.name, shape.size())));
      if (!name.empty()) interface.placeholders[ops::size_in(shape.back())] = name;
    } else {
      shape.push_back(ops::size_named(interface, name));
    }
  }
  return port;
}

/// One whose sizes no call gives.
Port port_of(const ValueProto& value, ParamRole role) {
  Interface apart;
  return port_of(value, role, apart);
}

/// Refuses what no values of the sizes could make right.
void check_shape(const Port& input) {
  if (!input.shape) return;
  program::Program scratch;
  program::SizeSpace none;
  none.begin(scratch);
  const program::Dims least =
      mapped(*input.shape, [](const Expr& axis) { return Expr(as_int(axis).value_or(1)); });
  about("the input '" + input.name + "'",
        [&] { ops::Builder(scratch, none).input(input.name, input.dtype, least); });
}

bool is_small(const Port& input) {
  if (!input.shape) return !is_float(input.dtype);
  double count = 1;
  for (const Expr& axis : *input.shape) {
    if (!as_int(axis) && input.shape->size() > 1) return false;
    count *= static_cast<double>(as_int(axis).value_or(1));
  }
  return count <= kMostDecidingElements;
}

class Model final : public ops::ModelSource {
 public:
  /// `path` is empty if it was not read from a file.
  Model(std::string_view bytes, WeightFiles files, const std::filesystem::path& path);

 protected:
  std::vector<program::Output> translate(ops::Builder& b, const Binding& binding) const override;

 private:
  void check_names_of_constants(const Binding& binding) const;
  std::map<Slot, Value> add_inputs(ops::Builder& b, const Binding& binding) const;
  std::vector<const Node*> deciding_nodes(const std::vector<Slot>& inputs) const;

  ModelProto proto_;
  Graph resolved_;
};

Model::Model(std::string_view bytes, WeightFiles files, const std::filesystem::path& path)
    : proto_(read_model(bytes, files)), resolved_(resolve(proto_)) {
  // Exporters give every graph the same name. A file's need not be text.
  const std::string stem = path.stem();
  const bool is_text = !stem.empty() && all_of(stem, [](char c) { return c >= ' ' && c <= '~'; });
  interface_.name = is_text ? stem : proto_.graph.name;
  for (const auto& file : files.paths())
    interface_.files.add(file, "a file of the model's weights");
  interface_.files.add(path, "the model");
  for (const ValueProto& output : proto_.graph.outputs)
    interface_.outputs.push_back(port_of(output, ParamRole::output));

  std::vector<Slot> slots;
  for (size_t i = 0; i < resolved_.inputs.size(); ++i) {
    if (resolved_.initializers[resolved_.inputs[i]] != nullptr) continue;
    slots.push_back(resolved_.inputs[i]);
    check_shape(interface_.inputs.emplace_back(
        port_of(proto_.graph.inputs[i], ParamRole::input, interface_)));
  }
  const std::vector<const Node*> reasons = deciding_nodes(slots);
  for (size_t i = 0; i < slots.size(); ++i) {
    Port& input = interface_.inputs[i];
    const Slot slot = slots[i];
    input.decides_shapes = reasons[slot] != nullptr;
    if (input.decides_shapes && !is_small(input)) {
      resolved_.main.refusals.push_back(
          {reasons[slot]->label,
           fmt::format("axes, steps or scales that depend on the data of '{}' are not supported",
                       input.name)});
    }
  }
  require_supported(resolved_.main);
}

void Model::check_names_of_constants(const Binding& binding) const {
  const auto names =
      mapped(proto_.graph.inputs, [](const ValueProto& input) { return input.name; });
  for (const auto& entry : binding.constants) {
    if (contains(names, entry.first)) continue;
    fail("the model has no input '{}'{}", entry.first, suggestion(entry.first, names));
  }
}

std::map<Slot, Value> Model::add_inputs(ops::Builder& b, const Binding& binding) const {
  std::map<Slot, Value> given;
  for (size_t i = 0; i < proto_.graph.inputs.size(); ++i) {
    const Slot slot = resolved_.inputs[i];
    const Port port = port_of(proto_.graph.inputs[i], ParamRole::input);
    if (resolved_.initializers[slot] != nullptr && !binding.constants.contains(port.name)) continue;
    const Buffer tensor = ops::add_input(b, port, binding);
    const SmallType* small = small_type(proto_.graph.inputs[i].type);
    about("the input '" + port.name + "'", [&] {
      given[slot] = small != nullptr ? Value(decoded(b, *small, tensor), small) : Value(tensor);
    });
  }
  return given;
}

std::vector<program::Output> Model::translate(ops::Builder& b, const Binding& binding) const {
  check_names_of_constants(binding);
  const Values results = translate_program(resolved_, b, add_inputs(b, binding));
  std::vector<program::Output> outputs;
  for (size_t i = 0; i < results.size(); ++i) {
    const Port& output = interface_.outputs[i];
    if (results[i].kind != Value::Kind::tensor)
      fail("the output '{}' is a sequence or an empty optional value, but must be a tensor",
           output.name);
    const int64_t declared = proto_.graph.outputs[i].type;
    const SmallType* small = results[i].small;
    Buffer result = results[i].tensors[0];
    if (declared != 0 &&
        (small != small_type(declared) || (small == nullptr && result->dtype != output.dtype))) {
      fail("the output '{}' is declared as {}, but is {}", output.name,
           output.encoding.empty() ? name_of(output.dtype) : output.encoding,
           small != nullptr ? small->name : name_of(result->dtype));
    }
    if (declared != 0 && small != nullptr) result = encoded(b, *small, result);
    outputs.push_back({output.name, result});
  }
  return outputs;
}

/// Small inputs that give extents are read as data, unless the model has a form only once their
/// values are known, as where they choose between two ranks.
std::vector<const Node*> Model::deciding_nodes(const std::vector<Slot>& inputs) const {
  std::vector<const Node*> needed = find_deciding(resolved_, /*counts_extents=*/false);
  std::vector<const Node*> all = find_deciding(resolved_, /*counts_extents=*/true);
  bool has_choice = false;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (all[inputs[i]] == needed[inputs[i]]) continue;
    if (!is_small(interface_.inputs[i])) return needed;
    has_choice = true;
  }
  if (!has_choice) return needed;
  const bool needs_any = any_of(inputs, [&](Slot slot) { return needed[slot] != nullptr; });
  return !needs_any && has_form({}) ? needed : all;
}

}  // namespace

bool begins_like_model(std::string_view start) {
  // The first byte of each of its fields, of which any may come first.
  constexpr std::string_view kTags = "\x08\x12\x1a\x22\x28\x32\x3a\x42\x72\xa2\xca\xd2";
  const auto is_control = [](uint8_t c) { return c < ' ' && std::isspace(c) == 0; };
  return !start.empty() && contains(kTags, start[0]) && any_of(start, is_control);
}

std::shared_ptr<const Source> load_model(const std::filesystem::path& path) {
  const std::string bytes = InputFile(path).read_all();
  return about(path, [&] { return std::make_shared<const Model>(bytes, WeightFiles(path), path); });
}

std::shared_ptr<const Source> parse_model(std::string_view bytes) {
  return std::make_shared<const Model>(bytes, WeightFiles(), "");
}

}  // namespace tw::onnx
