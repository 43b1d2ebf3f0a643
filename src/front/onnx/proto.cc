#include "front/onnx/proto.h"

#include <array>
#include <bit>
#include <charconv>
#include <utility>

#include "front/onnx/files.h"
#include "front/onnx/small_types.h"
#include "front/onnx/wire.h"
#include "runtime/tensor.h"
#include "support/error.h"
#include "support/integers.h"
#include "support/lists.h"
#include "support/source_text.h"

namespace tw::onnx {
namespace {

static_assert(std::endian::native == std::endian::little, "tensors are copied as they are stored");

struct ElementType {
  std::string_view name;
  std::optional<DType> dtype;
};

constexpr auto kTypes = std::to_array<ElementType>({
    {"undefined"},
    {"float", DType::f32},
    {"uint8", DType::u8},
    {"int8", DType::i8},
    {"uint16", DType::u16},
    {"int16", DType::i16},
    {"int32", DType::i32},
    {"int64", DType::i64},
    {"string"},
    {"bool", DType::boolean},
    {"float16", DType::f16},
    {"double", DType::f64},
    {"uint32", DType::u32},
    {"uint64", DType::u64},
    {"complex64"},
    {"complex128"},
    {"bfloat16", DType::bf16},
    {"float8e4m3fn"},
    {"float8e4m3fnuz"},
    {"float8e5m2"},
    {"float8e5m2fnuz"},
    {"uint4"},
    {"int4"},
    {"float4e2m1"},
    {"float8e8m0"},
    {"uint2"},
    {"int2"},
});

bool is_listed(int64_t code) { return code >= 0 && code < std::ssize(kTypes); }

/// Of graphs within attributes.
constexpr int kMostNesting = 32;

std::vector<Bytes> each_field(Bytes encoded, uint32_t number, Wire wire = Wire::length_delimited) {
  std::vector<Bytes> found;
  while (!encoded.empty()) {
    const WireField field = take_field(encoded);
    if (field.number == number && field.wire == wire) found.push_back(field.contents);
  }
  return found;
}

/// Of a field that is given twice, the last counts. It is empty if there is none.
Bytes last_field(Bytes encoded, uint32_t field) {
  const std::vector<Bytes> found = each_field(encoded, field);
  return found.empty() ? Bytes() : found.back();
}

std::optional<int64_t> integer_field(Bytes encoded, uint32_t field) {
  std::vector<Bytes> found = each_field(encoded, field, Wire::varint);
  if (found.empty()) return std::nullopt;
  return static_cast<int64_t>(take_varint(found.back()));
}

bool is_text(std::string_view rest) {
  while (!rest.empty()) {
    const size_t length = character_length(rest);
    if (length == 0 || rest[0] == '\0') return false;
    rest.remove_prefix(length);
  }
  return true;
}

std::string read_name(Bytes name) {
  if (!is_text(name)) fail("the model is damaged: a name is not UTF-8 text");
  return std::string(name);
}

/// No supported attribute takes other bytes, so they only have to be fit for a message.
std::string read_text(Bytes text) { return is_text(text) ? std::string(text) : "(not text)"; }

std::string read_domain(Bytes domain) { return domain == "ai.onnx" ? "" : read_name(domain); }

/// The numbers in those fields, as one packed field would hold them. Each may come packed, or one
/// at a time as `single`.
std::string packed_fields(Bytes encoded, std::initializer_list<uint32_t> fields, Wire single) {
  std::string packed;
  while (!encoded.empty()) {
    const auto [number, wire, contents] = take_field(encoded);
    if (contains(fields, number) && (wire == Wire::length_delimited || wire == single))
      packed += contents;
  }
  return packed;
}

std::vector<int64_t> integer_fields(Bytes encoded, std::initializer_list<uint32_t> fields) {
  const std::string packed = packed_fields(encoded, fields, Wire::varint);
  std::vector<int64_t> list;
  for (Bytes rest = packed; !rest.empty();) list.push_back(static_cast<int64_t>(take_varint(rest)));
  return list;
}

std::vector<float> float_fields(Bytes encoded, std::initializer_list<uint32_t> fields) {
  const std::string packed = packed_fields(encoded, fields, Wire::fixed32);
  if (packed.size() % sizeof(float) != 0) fail_as_malformed();
  std::vector<float> list(packed.size() / sizeof(float));
  packed.copy(reinterpret_cast<char*>(list.data()), packed.size());
  return list;
}

std::optional<uint64_t> external_number(const std::map<std::string, std::string>& entries,
                                        const std::string& key) {
  const auto found = entries.find(key);
  if (found == entries.end()) return std::nullopt;
  const std::string& digits = found->second;
  uint64_t value = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
  if (error != std::errc() || end != digits.data() + digits.size()) {
    fail("the {} of its data, '{}', is not a number of bytes", key, digits);
  }
  return value;
}

/// Of the message of a tensor.
Tensor read_elements(Bytes message, DType dtype, const Shape& shape, WeightFiles& files) {
  const auto needed = static_cast<uint64_t>(byte_size(dtype, shape));
  const auto require_size = [&](uint64_t size) {
    if (size != needed)
      fail("{} takes {} bytes, but it has {}", describe(dtype, shape), needed, size);
  };
  if (integer_field(message, 14) == 1) {
    std::map<std::string, std::string> external;
    for (const Bytes entry : each_field(message, 13))
      external[read_name(last_field(entry, 1))] = read_name(last_field(entry, 2));
    require_size(external_number(external, "length").value_or(needed));
    const uint64_t offset = external_number(external, "offset").value_or(0);
    return {dtype, shape, files.bytes(external["location"], offset, needed)};
  }
  std::string listed;
  if (dtype == DType::f32 || dtype == DType::f64) {
    listed =
        packed_fields(message, {4}, Wire::fixed32) + packed_fields(message, {10}, Wire::fixed64);
  } else {
    for (const int64_t value : integer_fields(message, {5, 7, 11}))
      listed.append(reinterpret_cast<const char*>(&value), size_of(dtype));
  }
  const std::vector<Bytes> raw = each_field(message, 9);
  const Bytes stored = raw.empty() ? listed : raw.back();
  require_size(stored.size());
  Tensor elements =
      Tensor::copy_of({const_cast<char*>(stored.data()), dtype, shape}, Placement::own_pages);
  for (const Bytes part : raw) files.spend(part);
  return elements;
}

DimensionProto read_dimension(Bytes message) {
  return {integer_field(message, 1), read_name(last_field(message, 2))};
}

ValueProto read_value(Bytes message) {
  constexpr std::pair<uint32_t, std::string_view> kOtherKinds[] = {
      {4, "a sequence"}, {5, "a map"}, {8, "a sparse tensor"}, {9, "an optional value"}};
  ValueProto value = {read_name(last_field(message, 1))};
  const Bytes type = last_field(message, 2);
  for (const auto& [field, kind] : kOtherKinds) {
    if (!each_field(type, field).empty()) value.other_kind = kind;
  }
  const Bytes tensor = last_field(type, 1);
  value.type = integer_field(tensor, 1).value_or(0);
  for (const Bytes shape : each_field(tensor, 2))
    value.shape = mapped(each_field(shape, 1), read_dimension);
  return value;
}

Opsets read_opsets(const std::vector<Bytes>& messages) {
  Opsets opsets;
  for (const Bytes each : messages)
    opsets[read_domain(last_field(each, 1))] = integer_field(each, 2).value_or(0);
  return opsets;
}

/// For a file that does not say.
AttributeProto::Kind apparent_kind(const AttributeProto& attribute) {
  using Kind = AttributeProto::Kind;
  if (attribute.graph) return Kind::graph;
  if (attribute.tensor.type != 0) return Kind::tensor;
  if (!attribute.texts.empty()) return Kind::texts;
  return attribute.reals.empty() ? Kind::integers : Kind::reals;
}

class Reader {
 public:
  explicit Reader(WeightFiles& files) : files_(files) {}

  ModelProto model(Bytes message) {
    ModelProto result = {graph(last_field(message, 7)), read_opsets(each_field(message, 8))};
    for (const Bytes each : each_field(message, 25)) result.functions.push_back(function(each));
    const bool has_graph = !each_field(message, 7).empty();
    if (!has_graph || result.opsets.empty()) {
      fail("this is not an ONNX model, or it is truncated: it has no {}",
           has_graph ? "opset" : "graph");
    }
    return result;
  }

 private:
  TensorProto tensor(Bytes message) {
    TensorProto result = {read_name(last_field(message, 8)), integer_field(message, 2).value_or(0)};
    const std::optional<DType> dtype = dtype_of(result.type);
    const SmallType* small = small_type(result.type);
    if (!dtype && small == nullptr) return result;
    result.elements = about("the tensor '" + result.name + "'", [&] {
      const Shape shape = integer_fields(message, {1});
      if (dtype) return read_elements(message, *dtype, shape, files_);
      result.small_shape = shape;
      const int64_t bytes = ceil_div(byte_size(DType::u8, shape), 8 / small->bits);
      return read_elements(message, DType::u8, {bytes}, files_);
    });
    return result;
  }

  AttributeProto attribute(Bytes message) {
    using Kind = AttributeProto::Kind;
    AttributeProto result = {.name = read_name(last_field(message, 1)),
                             .reals = float_fields(message, {2, 7}),
                             .integers = integer_fields(message, {3, 8}),
                             .texts = mapped(each_field(message, 4), read_text),
                             .tensor = tensor(last_field(message, 5)),
                             .reference = read_name(last_field(message, 21))};
    append(result.texts, mapped(each_field(message, 9), read_text));
    for (const Bytes each : each_field(message, 6))
      result.graph = std::make_shared<GraphProto>(graph(each));
    const int64_t kind = integer_field(message, 20).value_or(0);
    if (kind == 0) result.kind = apparent_kind(result);
    if (kind > 0 && kind <= static_cast<int64_t>(Kind::texts))
      result.kind = static_cast<Kind>(kind);
    // A writer may leave out a value that is 0 or empty.
    if (result.kind == Kind::real) result.reals.resize(1);
    if (result.kind == Kind::integer) result.integers.resize(1);
    if (result.kind == Kind::text) result.texts.resize(1);
    return result;
  }

  NodeProto node(Bytes message) {
    return {
        .name = read_name(last_field(message, 3)),
        .domain = read_domain(last_field(message, 7)),
        .op_type = read_name(last_field(message, 4)),
        .overload = read_name(last_field(message, 8)),
        .inputs = mapped(each_field(message, 1), read_name),
        .outputs = mapped(each_field(message, 2), read_name),
        .attributes = mapped(each_field(message, 5), [&](Bytes each) { return attribute(each); })};
  }

  GraphProto graph(Bytes message) {
    if (++nesting_ > kMostNesting) fail("graphs are nested more than {} deep", kMostNesting);
    GraphProto result = {.name = read_name(last_field(message, 2))};
    for (const Bytes each : each_field(message, 1)) result.nodes.push_back(node(each));
    for (const Bytes each : each_field(message, 5)) result.initializers.push_back(tensor(each));
    result.inputs = mapped(each_field(message, 11), read_value);
    result.outputs = mapped(each_field(message, 12), read_value);
    if (!each_field(message, 15).empty()) fail("sparse initializers are not supported");
    --nesting_;
    return result;
  }

  FunctionProto function(Bytes message) {
    GraphProto body = {.name = read_name(last_field(message, 1))};
    for (const Bytes each : each_field(message, 4)) body.inputs.push_back({read_name(each)});
    for (const Bytes each : each_field(message, 5)) body.outputs.push_back({read_name(each)});
    for (const Bytes each : each_field(message, 7)) body.nodes.push_back(node(each));
    return {
        .domain = read_domain(last_field(message, 10)),
        .overload = read_name(last_field(message, 13)),
        .body = std::move(body),
        .defaults = mapped(each_field(message, 11), [&](Bytes each) { return attribute(each); }),
        .opsets = read_opsets(each_field(message, 9))};
  }

  WeightFiles& files_;
  int nesting_ = 0;
};

}  // namespace

std::optional<DType> dtype_of(int64_t code) {
  return is_listed(code) ? kTypes[code].dtype : std::nullopt;
}

std::string type_name(int64_t code) {
  return is_listed(code) ? std::string(kTypes[code].name) : fmt::format("number {}", code);
}

ModelProto read_model(std::string_view bytes, WeightFiles& files) {
  return Reader(files).model(bytes);
}

}  // namespace tw::onnx
