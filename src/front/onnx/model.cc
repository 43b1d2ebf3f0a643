#include "front/onnx/model.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <utility>

#include "front/onnx/files.h"
#include "front/onnx/small_types.h"
#include "front/onnx/translate.h"
#include "front/operators/builder.h"
#include "ir/build.h"
#include "program/limits.h"
#include "support/error.h"
#include "support/lists.h"
#include "support/source_text.h"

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

/// The size that an axis is, unless it is a number.
const std::string& size_in(const Expr& axis) { return axis.as<Variable>()->name; }

/// Adds the sizes that `interface` lacks. An axis with neither a number nor a name gets one such as
/// "x.0".
Port port_of(const ValueProto& value, ParamRole role, Interface& interface) {
  Port port = {value.name, dtype_of(value.type).value_or(DType::f32), std::nullopt, role};
  if (const SmallType* small = small_type(value.type)) {
    port.dtype = DType::u8;
    port.encoding = small->name;
  }
  if (!value.shape) return port;
  const auto size_named = [&](const std::string& name) -> Expr {
    std::vector<Size>& sizes = interface.sizes;
    const auto known =
        std::ranges::find_if(sizes, [&](const Size& size) { return size.var->name == name; });
    return known != sizes.end() ? known->var : sizes.emplace_back(Size{new_var(name)}).var;
  };
  std::vector<Expr>& shape = port.shape.emplace();
  for (const auto& [extent, name] : *value.shape) {
    // Exporters also write -1 for an extent that they do not know.
    if (extent && *extent != -1) {
      shape.emplace_back(*extent);
    } else if (is_placeholder(name)) {
      shape.push_back(size_named(fmt::format("{}.{}", value.name, shape.size())));
      if (!name.empty()) interface.placeholders[size_in(shape.back())] = name;
    } else {
      shape.push_back(size_named(name));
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

std::string describe(const Port& port) {
  if (!port.shape) return std::string(name_of(port.dtype));
  const auto extents = mapped(*port.shape, [](const Expr& axis) {
    const std::optional<int64_t> extent = as_int(axis);
    return extent ? std::to_string(*extent) : size_in(axis);
  });
  return fmt::format("{}[{}]", name_of(port.dtype), joined(extents));
}

void check_constant(const Port& port, const Tensor& value, const Binding& binding) {
  const auto fits = [&](const Expr& axis, int64_t extent) {
    if (const std::optional<int64_t> stated = as_int(axis)) return *stated == extent;
    const auto range = binding.sizes.find(size_in(axis));
    return range == binding.sizes.end() ||
           (range->second.lo <= extent && extent <= range->second.hi);
  };
  if (value.dtype() != port.dtype ||
      (port.shape && !std::ranges::equal(*port.shape, value.shape(), fits))) {
    fail("it must be {}, but is {}", describe(port), describe(value.dtype(), value.shape()));
  }
}

class Model final : public Source {
 public:
  /// `path` is empty if it was not read from a file.
  Model(std::string_view bytes, WeightFiles files, const std::filesystem::path& path);

  const Interface& interface() const override { return interface_; }
  /// The program's sizes are what is left of the true ranges once the operators have related them.
  program::Program instantiate(const Binding& binding) const override;
  Inference infer(const Binding& binding) const override;

 private:
  class Translation;

  std::vector<const Node*> deciding_nodes(const std::vector<Slot>& inputs) const;

  ModelProto proto_;
  Graph resolved_;
  Interface interface_;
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

/// Each operator may relate the sizes, which changes the shapes of those before it. So the model is
/// translated until that no longer happens, which is nearly always the first or second time.
class Model::Translation {
 public:
  Translation(const Model& model, const Binding& binding) : model_(model), binding_(binding) {
    check_names_of_constants();
    std::set<std::string> seen;
    for (const Port& input : model.interface_.inputs) {
      if (!input.shape || binding.constants.contains(input.name)) continue;
      for (const Expr& axis : *input.shape) {
        if (!as_int(axis) && seen.insert(size_in(axis)).second) declare(size_in(axis));
      }
    }
  }

  program::Program translate() && {
    repeat_until([&] { return space_.is_steady(); });
    for (const std::string& size : space_.undetermined()) fail("the size '{}' has no value", size);
    const size_t ranges = space_.count_given();
    if (ranges > kMaxSizes)
      fail("{} independent sizes are ranges; the limit is {}", ranges, kMaxSizes);
    program_.name = model_.interface_.name;
    program_.sizing = std::make_shared<const program::Sizing>(sizing());
    return std::move(program_);
  }

  bool succeeds() && {
    try {
      repeat_until([&] { return space_.is_steady(); });
      return true;
    } catch (const Error&) {
      return false;
    }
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
        fail("{}: the model's sizes cannot be related over their ranges", space_.label());
    }
  }

  void check_names_of_constants() const {
    const auto names =
        mapped(model_.proto_.graph.inputs, [](const ValueProto& input) { return input.name; });
    for (const auto& entry : binding_.constants) {
      if (contains(names, entry.first)) continue;
      fail("the model has no input '{}'{}", entry.first, suggestion(entry.first, names));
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
    return mapped(*input.shape, [&](const Expr& axis) -> Expr {
      if (as_int(axis)) return axis;
      const auto range = binding_.sizes.find(size_in(axis));
      const bool is_fixed = range != binding_.sizes.end() && range->second.lo == range->second.hi;
      return is_fixed ? range->second.lo : open(size_in(axis));
    });
  }

  program::Sizing sizing() const {
    program::Sizing sizing = space_.sizing();
    for (const Port& input : model_.interface_.inputs) {
      if (binding_.constants.contains(input.name)) continue;
      sizing.input_shapes[input.name] =
          shape_of(input, [&](const std::string& size) -> Expr { return space_.named(size); });
    }
    return sizing;
  }

  /// Returns false after a failure that what was learned on the way may remove.
  bool attempt() {
    program_ = {};
    space_.begin(program_);
    try {
      ops::Builder b(program_, space_);
      add_outputs(b, translate_program(model_.resolved_, b, add_inputs(b)));
      b.flow().finish();
      return true;
    } catch (const Error&) {
      if (space_.is_steady() || space_.is_empty()) throw;
      return false;
    }
  }

  std::map<Slot, Value> add_inputs(ops::Builder& b) {
    const GraphProto& proto = model_.proto_.graph;
    const auto value_of = [&](const std::string& size) { return space_.value_of(size); };
    std::map<Slot, Value> given;
    for (size_t i = 0; i < proto.inputs.size(); ++i) {
      const Slot slot = model_.resolved_.inputs[i];
      const Port port = port_of(proto.inputs[i], ParamRole::input);
      const auto constant = binding_.constants.find(port.name);
      space_.set_label(port.name);
      about("the input '" + port.name + "'", [&] {
        if (constant != binding_.constants.end()) {
          check_constant(port, constant->second, binding_);
          given[slot] = b.constant(constant->second);
        } else if (model_.resolved_.initializers[slot] == nullptr) {
          given[slot] = b.input(port.name, port.dtype, shape_of(port, value_of));
        }
        const SmallType* small = small_type(proto.inputs[i].type);
        if (small != nullptr && given.contains(slot))
          given[slot] = {decoded(b, *small, given[slot].tensors[0]), small};
      });
    }
    return given;
  }

  void add_outputs(ops::Builder& b, const Values& results) {
    for (size_t i = 0; i < results.size(); ++i) {
      const Port& output = model_.interface_.outputs[i];
      if (results[i].kind != Value::Kind::tensor)
        fail("the output '{}' is a sequence or an empty optional value, but must be a tensor",
             output.name);
      const int64_t declared = model_.proto_.graph.outputs[i].type;
      const SmallType* small = results[i].small;
      Buffer result = results[i].tensors[0];
      if (declared != 0 &&
          (small != small_type(declared) || (small == nullptr && result->dtype != output.dtype))) {
        fail("the output '{}' is declared as {}, but is {}", output.name,
             output.encoding.empty() ? name_of(output.dtype) : output.encoding,
             small != nullptr ? small->name : name_of(result->dtype));
      }
      if (declared != 0 && small != nullptr) result = encoded(b, *small, result);
      program_.outputs.push_back({output.name, result});
    }
  }

  const Model& model_;
  const Binding& binding_;
  program::SizeSpace space_;
  program::Program program_;
};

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
  const Binding none;
  return !needs_any && Translation(*this, none).succeeds() ? needed : all;
}

program::Program Model::instantiate(const Binding& binding) const {
  return Translation(*this, binding).translate();
}

Inference Model::infer(const Binding& binding) const { return Translation(*this, binding).infer(); }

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
