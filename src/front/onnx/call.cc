#include "front/onnx/call.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <utility>

#include "front/onnx/graph.h"
#include "front/onnx/small_types.h"
#include "front/operators/quantization.h"
#include "support/lists.h"

namespace tw::onnx {
namespace {

using Kind = AttributeProto::Kind;

constexpr int64_t kBeyondExtents = 2 * kMaxExtent;

/// What the letter of a signature asks for, if `type` is not that.
std::optional<std::string_view> unmet_by(DType type, char letter) {
  const auto is_any_of = [&](std::string_view letters) { return contains(letters, letter); };
  if (is_any_of("FGH") && !is_float(type)) return "a float";
  if (is_any_of("NM") && type == DType::boolean) return "a number";
  if (is_any_of("IJK") && !is_integer(type)) return "an integer";
  if (is_any_of("QRS") && type != DType::i8 && type != DType::u8) return "i8 or u8";
  if (letter == 'B' && type != DType::boolean) return "bool";
  return std::nullopt;
}

template <class T>
T parsed(std::string_view digits) {
  T value = 0;
  std::from_chars(digits.begin(), digits.end(), value);
  return value;
}

template <class T>
Tensor tensor_of(DType type, const std::vector<T>& list, bool is_single) {
  Tensor tensor(type, is_single ? Shape() : Shape{std::ssize(list)});
  std::ranges::copy(list, tensor.elements<T>().begin());
  return tensor;
}

std::string title_of(std::string_view input) {
  return input == "x" ? "the input" : text("'{}'", input);
}

}  // namespace

Value constant_of(Builder& b, const TensorProto& tensor) {
  const Buffer stored = b.constant(tensor.elements);
  const SmallType* small = small_type(tensor.type);
  if (small == nullptr) return stored;
  const Buffer codes = unpacked(b, stored, {tensor.small_shape.begin(), tensor.small_shape.end()},
                                small->bits, small->wide == DType::i8);
  return {is_float(small->wide) ? decoded(b, *small, codes) : codes, small};
}

Call::Call(Builder& b, const Node& node, Values inputs, RunBody run_body)
    : b_(b), node_(node), inputs_(std::move(inputs)), run_body_(run_body) {
  std::map<char, std::pair<std::string_view, DType>> first_of_letter;
  for (size_t i = 0; i < inputs_.size(); ++i) {
    if (node_.inputs[i] == kAbsent) continue;
    const Parameter& parameter = *node_.signature->input(i);
    if (parameter.type == "X") continue;
    if (inputs_[i].kind != Value::Kind::tensor)
      fail("the input '{}' must be a tensor", parameter.name);
    // Some exporters leave an optional input out by giving an empty list.
    if (i > 0 && parameter.is_optional && inputs_[0].kind == Value::Kind::tensor &&
        b.same(b.shape(inputs_[i].tensors[0]), Dims{0}) &&
        !is_const(b.count(inputs_[0].tensors[0]), 0)) {
      inputs_[i] = {};
      continue;
    }
    const DType type = inputs_[i].tensors[0]->dtype;
    if (const auto wanted = unmet_by(type, parameter.type[0])) {
      fail("the input '{}' is {}, but must be {}", parameter.name, name_of(type), *wanted);
    }
    if (parameter.type[0] == 'V') continue;
    const auto [name, shared] =
        first_of_letter.try_emplace(parameter.type[0], parameter.name, type).first->second;
    if (shared != type) {
      fail("the input '{}' is {}, but must be {} like '{}'", parameter.name, name_of(type),
           name_of(shared), name);
    }
  }
}

const Operator& Call::op() const { return node_.signature->op; }
int64_t Call::opset() const { return node_.signature->opset; }
size_t Call::output_count() const { return node_.outputs.size(); }
bool Call::wants(size_t output) const {
  return output < node_.outputs.size() && node_.outputs[output] != kAbsent;
}

const AttributeProto* Call::attribute(std::string_view name) const {
  const auto found = node_.attributes.find(name);
  return found == node_.attributes.end() ? nullptr : found->second;
}

std::optional<std::string_view> Call::fallback(std::string_view name) const {
  const Parameter* parameter = node_.signature->attribute(name);
  if (has(name) || parameter == nullptr || parameter->choices.empty()) return std::nullopt;
  return parameter->choices[0];
}

bool Call::has(std::string_view name) const { return attribute(name) != nullptr || optional(name); }

size_t Call::position_of(std::string_view input) const {
  const std::vector<Parameter>& parameters = node_.signature->inputs;
  const auto found = std::ranges::find(parameters, input, &Parameter::name);
  return found == parameters.end() ? inputs_.size() : found - parameters.begin();
}

std::optional<Buffer> Call::optional(std::string_view name) const {
  const size_t position = position_of(name);
  if (position >= inputs_.size() || inputs_[position].kind != Value::Kind::tensor)
    return std::nullopt;
  return inputs_[position].tensors[0];
}

const SmallType* Call::small(std::string_view name) const {
  if (attribute(name) != nullptr) return small_type(integer(name));
  return optional(name) ? inputs_[position_of(name)].small : nullptr;
}

Call Call::with(std::string_view name, std::optional<Buffer> value) const {
  Call changed = *this;
  changed.inputs_.at(position_of(name)) = value ? Value(*std::move(value)) : Value();
  return changed;
}

Buffer Call::operator[](std::string_view name) const {
  if (const std::optional<Buffer> value = optional(name)) return *value;
  fail("the input '{}' is missing", name);
}

Buffer Call::of_rank(std::string_view name, size_t least, size_t most) const {
  b_.require_rank((*this)[name], least, most, title_of(name));
  return (*this)[name];
}

Buffer Call::of_shape(std::string_view name, const Dims& shape) const {
  b_.require_shape((*this)[name], shape, title_of(name));
  return (*this)[name];
}

Buffers Call::inputs() const {
  Buffers given;
  for (const Value& input : inputs_) append(given, input.tensors);
  return given;
}

DType Call::dtype() const { return inputs_.at(0).tensors.at(0)->dtype; }

Dims Call::extents(std::string_view name) const {
  const Pieces stated = amounts(name);
  return mapped(axes_between(0, stated.size()), [&](size_t i) {
    if (stated[i].index.defined()) return stated[i].index;
    return b_.size_from(stated[i].text,
                        stated.size() == 1 ? std::string(name) : text("{}[{}]", name, i));
  });
}

Pieces Call::amounts(std::string_view name) const {
  const auto limited = [](int64_t value) {
    return Piece(std::clamp(value, -kBeyondExtents, kBeyondExtents));
  };
  const auto known = [&](const Element& element) {
    return element.is_number() ? limited(element.number.whole) : Piece(element.symbol);
  };
  if (const std::optional<Buffer> input = optional(name)) {
    const Buffer list = b_.cast(DType::i64, *input);
    if (node_.signature->input(position_of(name))->use == Parameter::Use::decides)
      return mapped(b_.elements(list), known);
    const std::vector<std::optional<Element>> elements = b_.known_elements(list);
    return mapped(axes_between(0, elements.size()), [&](size_t i) -> Piece {
      if (elements[i]) return known(*elements[i]);
      const std::string element =
          read(rank_of(list) < 2 ? list : b_.reshape(list, {elements.size()}),
               Pieces(std::min<size_t>(rank_of(list), 1), i));
      return text("clamp({}, {}, {})", element, -kBeyondExtents, kBeyondExtents);
    });
  }
  if (const auto digits = fallback(name)) return {parsed<int64_t>(*digits)};
  const AttributeProto* given = attribute(name);
  if (given == nullptr || given->is_empty_list()) return {};
  if (given->kind != Kind::integer && given->kind != Kind::integers) {
    fail("the attribute '{}' must hold integers", name);
  }
  return mapped(given->integers, limited);
}

std::vector<int64_t> Call::integers(std::string_view name) const {
  return mapped(extents(name), [&](const Expr& e) { return b_.fixed(e, text("'{}'", name)); });
}

std::vector<double> Call::reals(std::string_view name) const {
  if (const std::optional<Buffer> input = optional(name)) {
    return mapped(b_.elements(*input), [&](const Element& element) {
      if (element.is_number()) return interp::to_double(element.dtype, element.number);
      b_.fail_over_range(text("'{}' must not vary", name), element.symbol);
    });
  }
  if (const auto digits = fallback(name)) return {parsed<float>(*digits)};
  const AttributeProto* given = attribute(name);
  if (given == nullptr || given->is_empty_list()) return {};
  if (given->kind != Kind::real && given->kind != Kind::reals) {
    fail("the attribute '{}' must hold floats", name);
  }
  return {given->reals.begin(), given->reals.end()};
}

std::vector<std::string> Call::words(std::string_view name) const {
  const AttributeProto* given = attribute(name);
  return given == nullptr ? std::vector<std::string>() : given->texts;
}

Axes Call::axes(std::string_view name, size_t rank) const {
  const auto count = static_cast<int64_t>(rank);
  Axes result;
  for (const int64_t stated : integers(name)) {
    if (stated < -count || stated >= count) {
      fail("'{}' holds {}, which is out of range for rank {}", name, stated, rank);
    }
    const auto axis = static_cast<size_t>(stated < 0 ? stated + count : stated);
    if (contains(result, axis)) fail("'{}' holds the axis {} twice", name, axis);
    result.push_back(axis);
  }
  return result;
}

template <class T>
T Call::only(const std::vector<T>& list, std::string_view name) const {
  if (list.size() == 1) return list[0];
  if (!has(name)) fail("'{}' is missing", name);
  fail("'{}' must be one value, but holds {}", name, list.size());
}

Expr Call::extent(std::string_view name) const { return only(extents(name), name); }
int64_t Call::integer(std::string_view name) const { return only(integers(name), name); }
double Call::real(std::string_view name) const { return only(reals(name), name); }
size_t Call::axis(std::string_view name, size_t rank) const { return only(axes(name, rank), name); }

bool Call::flag(std::string_view name) const {
  return (has(name) || fallback(name)) && integer(name) != 0;
}

std::string_view Call::word(std::string_view name) const {
  const AttributeProto* given = attribute(name);
  if (given == nullptr) return fallback(name).value_or("");
  if (given->texts.size() != 1) fail("the attribute '{}' must be a string", name);
  return given->texts[0];
}

DType Call::type(std::string_view name, std::optional<DType> fallback) const {
  const std::optional<DType> given = has(name) ? dtype_of(integer(name)) : std::nullopt;
  if (!given && small(name) != nullptr) fail("'{}' cannot be {}", name, small(name)->name);
  if (!given && !fallback) fail("'{}' is missing", name);
  return given ? *given : *fallback;
}

Value Call::constant(std::string_view name) const {
  if (attribute(name) == nullptr) fail("'{}' is missing", name);
  const AttributeProto& given = *attribute(name);
  switch (given.kind) {
    case Kind::tensor: return constant_of(b_, given.tensor);
    case Kind::real:
    case Kind::reals:
      return b_.constant(tensor_of(DType::f32, given.reals, given.kind == Kind::real));
    case Kind::integer:
    case Kind::integers:
      return b_.constant(tensor_of(DType::i64, given.integers, given.kind == Kind::integer));
    default: fail("the attribute '{}' must hold numbers", name);
  }
}

const Body& Call::body(std::string_view name) const {
  const auto found = std::ranges::find(node_.branches, name, &Body::attribute);
  if (found == node_.branches.end()) fail("'{}' is missing", name);
  return *found;
}

}  // namespace tw::onnx
