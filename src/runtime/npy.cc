#include "runtime/npy.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cstring>
#include <utility>

#include "support/error.h"
#include "support/integers.h"
#include "support/lists.h"

namespace tw {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr size_t kMaxRank = 64;  // NumPy's own limit.

constexpr std::array<std::pair<std::string_view, DType>, 12> kTypeCodes = {{
    {"b1", DType::boolean},
    {"i1", DType::i8},
    {"i2", DType::i16},
    {"i4", DType::i32},
    {"i8", DType::i64},
    {"u1", DType::u8},
    {"u2", DType::u16},
    {"u4", DType::u32},
    {"u8", DType::u64},
    {"f2", DType::f16},
    {"f4", DType::f32},
    {"f8", DType::f64},
}};

struct Header {
  DType dtype = DType::f32;
  bool big_endian = false;
  bool fortran_order = false;
  Shape shape;
};

/// Reads the Python literal `{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }`.
class HeaderParser {
 public:
  explicit HeaderParser(std::string_view text) : rest_(text) {}

  Header parse() {
    std::vector<std::string_view> missing = {"descr", "fortran_order", "shape"};
    expect("{");
    items_until("}", [&] {
      const std::string_view key = quoted();
      if (std::erase(missing, key) == 0)
        fail("the header has an unknown or repeated key '{}'", key);
      expect(":");
      if (key == "descr") {
        element_type();
      } else if (key == "shape") {
        expect("(");
        items_until(")", [&] { extent(); });
      } else {
        header_.fortran_order = accept("True");
        if (!header_.fortran_order && !accept("False")) damaged("True or False");
      }
    });
    if (!missing.empty()) fail("the header lacks '{}'", missing.front());
    skip_space();
    if (!rest_.empty()) damaged("its end");
    return header_;
  }

 private:
  [[noreturn]] static void damaged(std::string_view expected) {
    fail("the header is damaged: expected {}", expected);
  }

  void skip_space() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
  }

  bool accept(std::string_view token) {
    skip_space();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) damaged("'" + std::string(token) + "'");
  }

  template <class Item>
  void items_until(std::string_view closer, const Item& item) {
    while (!accept(closer)) {
      item();
      if (accept(",")) continue;
      expect(closer);
      return;
    }
  }

  /// Only short, printable text passes, so an error may quote it.
  std::string_view quoted() {
    const char quote = accept("\"") ? '"' : '\'';
    if (quote == '\'') expect("'");
    const size_t length = rest_.find(quote);
    const std::string_view text = rest_.substr(0, length);
    if (length > 32 || any_of(text, [](char c) { return c < ' ' || c > '~'; })) damaged("a name");
    rest_.remove_prefix(length + 1);
    return text;
  }

  void element_type() {
    if (accept("[")) fail("structured arrays are not supported");
    const std::string_view written = quoted();
    const std::string_view code = written.substr(written.find_first_of("<>|=") == 0 ? 1 : 0);
    const auto* const known =
        std::ranges::find_if(kTypeCodes, [&](const auto& entry) { return entry.first == code; });
    if (known == kTypeCodes.end()) {
      fail(
          "the element type '{}' is not supported; use bool, an integer, or a float of 16 to 64 "
          "bits",
          written);
    }
    header_.dtype = known->second;
    header_.big_endian = written.starts_with('>');
  }

  void extent() {
    if (header_.shape.size() == kMaxRank) fail("the shape has over {} axes", kMaxRank);
    int64_t value = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
    if (error != std::errc()) damaged("an extent that fits in 64 bits");
    rest_.remove_prefix(end - rest_.data());
    accept("L");  // As Python 2 wrote it.
    header_.shape.push_back(value);
  }

  std::string_view rest_;
  Header header_;
};

/// Removes everything before the elements from `bytes`.
Header take_header(std::string_view& bytes) {
  const auto take = [&](size_t count) {
    if (bytes.size() < count) fail("the file is truncated: it ends inside its header");
    return std::exchange(bytes, bytes.substr(count)).substr(0, count);
  };
  if (bytes.empty()) fail("the file is empty");
  if (bytes.starts_with("PK")) fail("this is an archive (.npz), not a .npy file");
  if (!kMagic.starts_with(bytes.substr(0, kMagic.size()))) fail("this is not a .npy file");
  take(kMagic.size());
  const int version = static_cast<uint8_t>(take(2)[0]);
  if (version < 1 || version > 3) fail("the .npy version is {}; 1 to 3 are supported", version);
  const std::string_view length_bytes = take(version == 1 ? 2 : 4);
  uint32_t length = 0;
  std::memcpy(&length, length_bytes.data(), length_bytes.size());
  return HeaderParser(take(length)).parse();
}

/// Fills `tensor` from elements whose first axis varies fastest.
void copy_column_major(std::string_view source, const Tensor& tensor) {
  const Shape& shape = tensor.shape();
  const int64_t width = size_of(tensor.dtype());
  Shape strides(shape.size(), width);
  for (size_t axis = shape.size(); axis > 1; --axis) {
    strides[axis - 2] = strides[axis - 1] * shape[axis - 1];
  }
  std::array<int64_t, kMaxRank> index{};
  int64_t offset = 0;
  for (int64_t read = 0; read < tensor.bytes(); read += width) {
    std::memcpy(tensor.data() + offset, &source[read], width);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      offset += strides[axis];
      if (++index[axis] < shape[axis]) break;
      offset -= strides[axis] * std::exchange(index[axis], 0);
    }
  }
}

}  // namespace

Tensor parse_npy(std::string_view bytes, const std::string& name) try {
  const Header header = take_header(bytes);
  const int64_t needed = byte_size(header.dtype, header.shape);
  if (std::cmp_not_equal(bytes.size(), needed)) {
    fail("the file is {}: {} takes {} bytes, but {} follow the header",
         std::cmp_less(bytes.size(), needed) ? "truncated" : "too long",
         describe(header.dtype, header.shape), needed, bytes.size());
  }

  Tensor tensor(header.dtype, header.shape);
  if (needed == 0) return tensor;
  if (header.fortran_order) {
    copy_column_major(bytes, tensor);
  } else {
    std::memcpy(tensor.data(), bytes.data(), needed);
  }
  if (header.big_endian) {
    const int width = size_of(header.dtype);
    for (int64_t at = 0; at < needed; at += width) {
      std::reverse(tensor.data() + at, tensor.data() + at + width);
    }
  }
  return tensor;
} catch (const Error& error) {
  fail("{}: {}", name, error.what());
}

std::string encode_npy(const TensorView& tensor) {
  const auto* const known = std::ranges::find_if(
      kTypeCodes, [&](const auto& entry) { return entry.second == tensor.dtype; });
  if (known == kTypeCodes.end()) {
    fail("a .npy file cannot hold {}; declare the output as f32", name_of(tensor.dtype));
  }
  if (tensor.shape.size() > kMaxRank) fail("a .npy file cannot hold over {} axes", kMaxRank);

  const auto extents = mapped(tensor.shape, [](int64_t extent) { return std::to_string(extent); });
  std::string header = fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                                   size_of(tensor.dtype) == 1 ? '|' : '<', known->first,
                                   joined(extents), extents.size() == 1 ? "," : "");
  // Spaces and a newline bring the elements to a multiple of 64 bytes.
  const int64_t before = std::ssize(kMagic) + 4;
  header.resize(round_up(before + std::ssize(header) + 1, 64) - before, ' ');
  header.back() = '\n';

  std::string bytes(kMagic);
  bytes += {1, 0, static_cast<char>(header.size() % 256), static_cast<char>(header.size() / 256)};
  bytes += header;
  bytes += std::string_view(static_cast<const char*>(tensor.data),
                            byte_size(tensor.dtype, tensor.shape));
  return bytes;
}

}  // namespace tw
