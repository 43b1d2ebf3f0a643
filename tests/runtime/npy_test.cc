#include "runtime/npy.h"

#include <gmock/gmock.h>

#include <numeric>

#include "support/error.h"

namespace tw {
namespace {

using namespace std::string_literals;
using testing::ElementsAre;

std::string npy(const std::string& header, const std::string& data = "", char version = 1) {
  std::string length(version == 1 ? 2 : 4, '\0');
  length[0] = static_cast<char>(header.size() % 256);
  length[1] = static_cast<char>(header.size() / 256);
  return "\x93NUMPY"s + version + '\0' + length + header + data;
}

std::string header(const std::string& type, const std::string& shape,
                   const std::string& fortran = "False") {
  return "{'descr': " + type + ", 'fortran_order': " + fortran + ", 'shape': " + shape + ", }\n";
}

TEST(Npy, EncodesAsTheFormatSays) {
  const Tensor tensor(DType::i16, {2});
  tensor.set(0, 1);
  tensor.set(1, -2);
  std::string text = "{'descr': '<i2', 'fortran_order': False, 'shape': (2,), }";
  text.resize(117, ' ');
  EXPECT_EQ(encode_npy(tensor.view()), npy(text + "\n", "\x01\x00\xfe\xff"s));
  EXPECT_THROW(encode_npy(Tensor(DType::bf16, {0}).view()), Error);
}

TEST(Npy, EveryTypeAndRankRoundTrips) {
  for (int code = 0; code <= static_cast<int>(DType::f64); ++code) {
    const auto type = static_cast<DType>(code);
    if (type == DType::bf16) continue;
    for (const Shape& shape : {Shape{}, Shape{0}, Shape{5}, Shape{3, 0, 2}, Shape{2, 3, 4}}) {
      const Tensor tensor(type, shape);
      std::ranges::generate(tensor.elements<uint8_t>(), [n = 0]() mutable { return n++; });
      const Tensor back = parse_npy(encode_npy(tensor.view()), "x");
      EXPECT_EQ(describe(back.dtype(), back.shape()), describe(type, shape));
      EXPECT_TRUE(std::ranges::equal(back.elements<uint8_t>(), tensor.elements<uint8_t>()));
    }
  }
}

TEST(Npy, ReadsEveryVersionAndByteOrder) {
  for (const char version : {'\1', '\2', '\3'}) {
    const Tensor tensor = parse_npy(npy(header("'>i2'", "(2,)"), "\1\2\xff\xfe", version), "x");
    EXPECT_THAT(tensor.elements<int16_t>(), ElementsAre(258, -2));
  }
  const std::string terse = R"({"shape":(1L,),"fortran_order":False,"descr":"u1"})";
  EXPECT_EQ(parse_npy(npy(terse, "\7"), "x").get(0), 7);
}

TEST(Npy, ReadsFortranOrder) {
  std::string data(24, '\0');
  std::iota(data.begin(), data.end(), 0);
  const Tensor tensor = parse_npy(npy(header("'|u1'", "(2, 3, 4)", "True"), data), "x");
  for (int at = 0; at < 24; ++at) EXPECT_EQ(tensor.get(at), at / 12 + at / 4 % 3 * 2 + at % 4 * 6);
  EXPECT_EQ(parse_npy(npy(header("'|u1'", "()", "True"), "\7"), "x").get(0), 7);
}

void expect_error(const std::string& bytes, const std::string& text) {
  EXPECT_THAT([&] { parse_npy(bytes, "x.npy"); },
              testing::ThrowsMessage<Error>(
                  testing::AllOf(testing::StartsWith("x.npy: "), testing::HasSubstr(text))));
}

TEST(Npy, EveryTruncationIsCalledOne) {
  const std::string whole = npy(header("'<f4'", "(2,)"), "12345678");
  for (size_t size = 1; size < whole.size(); ++size)
    expect_error(whole.substr(0, size), "truncated");
}

TEST(Npy, BadFilesSayWhatIsWrong) {
  expect_error("", "empty");
  expect_error("1,2,3\n", "not a .npy file");
  expect_error("PK\3\4", ".npz");
  expect_error(npy("{}", "", 4), "version is 4");
  expect_error(npy("{}"), "lacks 'descr'");
  expect_error(npy("{'descr"), "damaged");
  expect_error(npy("{'shape': (), 'shape': ()}"), "repeated key 'shape'");
  expect_error(npy(header("'<c8'", "()")), "'<c8' is not supported");
  expect_error(npy(header("'|O'", "()")), "'|O' is not supported");
  expect_error(npy(header("[('a', '<f4')]", "()")), "structured");
  expect_error(npy(header("'<f4'", "(-1,)")), "negative");
  expect_error(npy(header("'<f4'", "(1000000, 1000000)")), "truncated");
  expect_error(npy(header("'<f4'", "(4294967296, 4294967296)")), "too large");
  expect_error(npy(header("'<f4'", "(99999999999999999999,)")), "64 bits");
  expect_error(npy(header("'<f4'", "()"), "12345678"), "too long");
}

}  // namespace
}  // namespace tw
