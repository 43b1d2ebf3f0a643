#include "front/onnx/proto.h"

#include <array>
#include <bit>
#include <charconv>
#include <cstring>
#include <protozero/pbf_reader.hpp>
#include <utility>

#include "front/onnx/files.h"
#include "runtime/tensor.h"
#include "support/error.h"
#include "support/lists.h"
#include "support/source_text.h"

namespace tw::onnx {
namespace {

static_assert(std::endian::native == std::endian::little, "tensors are copied as they are stored");

using Message = protozero::pbf_reader;
using Wire = protozero::pbf_wire_type;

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

/// Of graphs within attributes.
constexpr int kMostNesting = 32;

// The cases of a switch on a field's number and encoding. Any other field is skipped.
constexpr uint32_t number(uint32_t field) { return protozero::tag_and_type(field, Wire::varint); }
constexpr uint32_t word(uint32_t field) { return protozero::tag_and_type(field, Wire::fixed32); }
constexpr uint32_t wide(uint32_t field) { return protozero::tag_and_type(field, Wire::fixed64); }
constexpr uint32_t bytes(uint32_t field) {
  return protozero::tag_and_type(field, Wire::length_delimited);
}

std::string_view read_bytes(Message& message) {
  const protozero::data_view view = message.get_view();
  return {view.data(), view.size()};
}

bool is_text(std::string_view rest) {
  while (!rest.empty()) {
    const size_t length = character_length(rest);
    if (length == 0 || rest[0] == '\0') return false;
    rest.remove_prefix(length);
  }
  return true;
}

std::string read_name(Message& message) {
  const std::string_view name = read_bytes(message);
  if (!is_text(name)) fail("the model is damaged: a name is not UTF-8 text");
  return std::string(name);
}

/// No supported attribute takes other bytes, so they only have to be fit for a message.
std::string read_text(Message& message) {
  const std::string_view text = read_bytes(message);
  return is_text(text) ? std::string(text) : "(not text)";
}

std::string read_domain(Message& message) {
  std::string domain = read_name(message);
  return domain == "ai.onnx" ? "" : domain;
}

/// A repeated field may come packed or one at a time.
void read_integers(Message& message, std::vector<int64_t>& list) {
  if (message.wire_type() == Wire::varint) {
    list.push_back(message.get_int64());
    return;
  }
  for (const int64_t value : message.get_packed_int64()) list.push_back(value);
}

template <class T>
void append_bytes(std::string& to, T value) {
  to.append(reinterpret_cast<const char*>(&value), sizeof value);
}

/// The places where a tensor may keep its elements.
struct Payload {
  std::optional<std::string_view> raw;
  std::string floats;
  std::vector<int64_t> integers;
  std::map<std::string, std::string> external;
  bool is_external = false;
};

std::shared_ptr<const std::byte> aligned_copy(std::string_view source) {
  const auto copy = std::make_shared<Tensor>(DType::u8, Shape{std::ssize(source)});
  if (!source.empty()) std::memcpy(copy->data(), source.data(), source.size());
  return {copy, copy->data()};
}

std::optional<uint64_t> external_number(const Payload& payload, const std::string& key) {
  const auto found = payload.external.find(key);
  if (found == payload.external.end()) return std::nullopt;
  const std::string& digits = found->second;
  uint64_t value = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
  if (error != std::errc() || end != digits.data() + digits.size()) {
    fail("the {} of its data, '{}', is not a number of bytes", key, digits);
  }
  return value;
}

std::shared_ptr<const std::byte> data_of(DType dtype, const Shape& shape, Payload& payload,
                                         WeightFiles& files) {
  const auto needed = static_cast<uint64_t>(byte_size(dtype, shape));
  const auto require_size = [&](uint64_t size) {
    if (size != needed)
      fail("{} takes {} bytes, but it has {}", describe(dtype, shape), needed, size);
  };
  if (payload.is_external) {
    require_size(external_number(payload, "length").value_or(needed));
    const uint64_t offset = external_number(payload, "offset").value_or(0);
    return files.bytes(payload.external["location"], offset, needed);
  }
  std::string narrowed;
  for (const int64_t value : payload.integers) {
    narrowed.append(reinterpret_cast<const char*>(&value), size_of(dtype));
  }
  const bool has_floats = is_float(dtype) && !is_narrow_float(dtype);
  const std::string_view stored =
      payload.raw.value_or(std::string_view(has_floats ? payload.floats : narrowed));
  require_size(stored.size());
  return aligned_copy(stored);
}

DimensionProto read_dimension(Message message) {
  DimensionProto dimension;
  while (message.next()) {
    switch (message.tag_and_type()) {
      case number(1): dimension.extent = message.get_int64(); break;
      case bytes(2): dimension.name = read_name(message); break;
      default: message.skip();
    }
  }
  return dimension;
}

void read_tensor_type(Message message, ValueProto& value) {
  while (message.next()) {
    switch (message.tag_and_type()) {
      case number(1): value.type = message.get_int64(); break;
      case bytes(2):
        value.shape.emplace();
        for (Message shape = message.get_message(); shape.next(1, Wire::length_delimited);) {
          value.shape->push_back(read_dimension(shape.get_message()));
        }
        break;
      default: message.skip();
    }
  }
}

void read_type(Message message, ValueProto& value) {
  while (message.next()) {
    switch (message.tag_and_type()) {
      case bytes(1): read_tensor_type(message.get_message(), value); continue;
      case bytes(4): value.other_kind = "a sequence"; break;
      case bytes(5): value.other_kind = "a map"; break;
      case bytes(8): value.other_kind = "a sparse tensor"; break;
      case bytes(9): value.other_kind = "an optional value"; break;
      default: break;
    }
    message.skip();
  }
}

ValueProto read_value(Message message) {
  ValueProto value;
  while (message.next()) {
    switch (message.tag_and_type()) {
      case bytes(1): value.name = read_name(message); break;
      case bytes(2): read_type(message.get_message(), value); break;
      default: message.skip();
    }
  }
  return value;
}

void read_opset(Message message, Opsets& opsets) {
  std::string domain;
  int64_t version = 0;
  while (message.next()) {
    switch (message.tag_and_type()) {
      case bytes(1): domain = read_domain(message); break;
      case number(2): version = message.get_int64(); break;
      default: message.skip();
    }
  }
  opsets[domain] = version;
}

void read_entry(Message message, std::map<std::string, std::string>& entries) {
  std::string key;
  std::string value;
  while (message.next()) {
    switch (message.tag_and_type()) {
      case bytes(1): key = read_name(message); break;
      case bytes(2): value = read_name(message); break;
      default: message.skip();
    }
  }
  entries[key] = value;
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

  ModelProto model(Message message) {
    ModelProto result;
    bool has_graph = false;
    while (message.next()) {
      switch (message.tag_and_type()) {
        case bytes(7):
          result.graph = graph(message.get_message());
          has_graph = true;
          break;
        case bytes(8): read_opset(message.get_message(), result.opsets); break;
        case bytes(25): result.functions.push_back(function(message.get_message())); break;
        default: message.skip();
      }
    }
    if (!has_graph || result.opsets.empty()) {
      fail("this is not an ONNX model, or it is truncated: it has no {}",
           has_graph ? "opset" : "graph");
    }
    return result;
  }

 private:
  TensorProto tensor(Message message) {
    TensorProto result;
    Payload payload;
    while (message.next()) {
      switch (message.tag_and_type()) {
        case number(1):
        case bytes(1): read_integers(message, result.shape); break;
        case number(2): result.type = message.get_int64(); break;
        case word(4): append_bytes(payload.floats, message.get_fixed32()); break;
        case wide(10): append_bytes(payload.floats, message.get_fixed64()); break;
        case bytes(4):
        case bytes(10): payload.floats += read_bytes(message); break;
        case number(5):
        case bytes(5):
        case number(7):
        case bytes(7):
        case number(11):
        case bytes(11): read_integers(message, payload.integers); break;
        case bytes(8): result.name = read_name(message); break;
        case bytes(9): payload.raw = read_bytes(message); break;
        case bytes(13): read_entry(message.get_message(), payload.external); break;
        case number(14): payload.is_external = message.get_int64() == 1; break;
        default: message.skip();
      }
    }
    if (const std::optional<DType> dtype = dtype_of(result.type)) {
      try {
        result.data = data_of(*dtype, result.shape, payload, files_);
      } catch (const Error& error) {
        fail("the tensor '{}': {}", result.name, error.what());
      }
    }
    return result;
  }

  AttributeProto attribute(Message message) {
    using Kind = AttributeProto::Kind;
    AttributeProto result;
    int64_t kind = 0;
    while (message.next()) {
      switch (message.tag_and_type()) {
        case bytes(1): result.name = read_name(message); break;
        case word(2):
        case word(7): result.reals.push_back(message.get_float()); break;
        case bytes(7):
          for (const float value : message.get_packed_float()) result.reals.push_back(value);
          break;
        case number(3):
        case number(8):
        case bytes(8): read_integers(message, result.integers); break;
        case bytes(4):
        case bytes(9): result.texts.push_back(read_text(message)); break;
        case bytes(5): result.tensor = tensor(message.get_message()); break;
        case bytes(6):
          result.graph = std::make_shared<GraphProto>(graph(message.get_message()));
          break;
        case number(20): kind = message.get_int64(); break;
        case bytes(21): result.reference = read_name(message); break;
        default: message.skip();
      }
    }
    if (kind == 0) result.kind = apparent_kind(result);
    if (kind > 0 && kind <= static_cast<int64_t>(Kind::texts))
      result.kind = static_cast<Kind>(kind);
    // A writer may leave out a value that is 0 or empty.
    if (result.kind == Kind::real) result.reals.resize(1);
    if (result.kind == Kind::integer) result.integers.resize(1);
    if (result.kind == Kind::text) result.texts.resize(1);
    return result;
  }

  NodeProto node(Message message) {
    NodeProto result;
    while (message.next()) {
      switch (message.tag_and_type()) {
        case bytes(1): result.inputs.push_back(read_name(message)); break;
        case bytes(2): result.outputs.push_back(read_name(message)); break;
        case bytes(3): result.name = read_name(message); break;
        case bytes(4): result.op_type = read_name(message); break;
        case bytes(5): result.attributes.push_back(attribute(message.get_message())); break;
        case bytes(7): result.domain = read_domain(message); break;
        case bytes(8): result.overload = read_name(message); break;
        default: message.skip();
      }
    }
    return result;
  }

  GraphProto graph(Message message) {
    if (++nesting_ > kMostNesting) fail("graphs are nested more than {} deep", kMostNesting);
    GraphProto result;
    while (message.next()) {
      switch (message.tag_and_type()) {
        case bytes(1): result.nodes.push_back(node(message.get_message())); break;
        case bytes(2): result.name = read_name(message); break;
        case bytes(5): result.initializers.push_back(tensor(message.get_message())); break;
        case bytes(11): result.inputs.push_back(read_value(message.get_message())); break;
        case bytes(12): result.outputs.push_back(read_value(message.get_message())); break;
        case bytes(15): fail("sparse initializers are not supported");
        default: message.skip();
      }
    }
    --nesting_;
    return result;
  }

  FunctionProto function(Message message) {
    FunctionProto result;
    while (message.next()) {
      switch (message.tag_and_type()) {
        case bytes(1): result.body.name = read_name(message); break;
        case bytes(4): result.body.inputs.push_back({read_name(message)}); break;
        case bytes(5): result.body.outputs.push_back({read_name(message)}); break;
        case bytes(7): result.body.nodes.push_back(node(message.get_message())); break;
        case bytes(9): read_opset(message.get_message(), result.opsets); break;
        case bytes(10): result.domain = read_domain(message); break;
        case bytes(11): result.defaults.push_back(attribute(message.get_message())); break;
        case bytes(13): result.overload = read_name(message); break;
        default: message.skip();
      }
    }
    return result;
  }

  WeightFiles& files_;
  int nesting_ = 0;
};

bool is_listed(int64_t code) { return code >= 0 && code < std::ssize(kTypes); }

}  // namespace

std::optional<DType> dtype_of(int64_t code) {
  return is_listed(code) ? kTypes[code].dtype : std::nullopt;
}

std::string type_name(int64_t code) {
  return is_listed(code) ? std::string(kTypes[code].name) : fmt::format("number {}", code);
}

ModelProto read_model(std::string_view bytes, WeightFiles& files) {
  try {
    return Reader(files).model(Message(bytes.data(), bytes.size()));
  } catch (const protozero::end_of_buffer_exception&) {
    fail("this is not an ONNX model, or it is truncated: a field runs past the end");
  } catch (const protozero::exception&) {
    fail("this is not an ONNX model, or it is damaged: it is not a protocol buffer");
  }
}

}  // namespace tw::onnx
