#include "foreign/harness.h"

#include <gtest/gtest.h>

#include <cmath>
#include <cstring>

#include "codegen/object.h"
#include "interp/interpret.h"
#include "ir/evaluate.h"
#include "lower/lower.h"
#include "runtime/tensor.h"
#include "support/files.h"
#include "support/lists.h"
#include "support/random.h"

namespace tw::test {
namespace {

/// As a share of the largest output. Winograd's error is about a tenth of it.
constexpr double kTolerance = 1e-4;

void shell(const std::string& command) {
  // NOLINTNEXTLINE(bugprone-command-processor): the commands are the test's own.
  if (std::system(command.c_str()) != 0) internal_error("this failed: {}", command);
}

struct Emulated {
  std::string_view builtin;
  std::string_view mnemonic;
  int lanes;
  std::string_view sum;      ///< The type of a lane of the result.
  std::string_view operand;  ///< As LLVM takes it.
};

constexpr std::array<Emulated, 6> kEmulated = {{
    {"avx512.pmaddw.d.512", "vpmaddwd", 16, "i32", "<32 x i16>"},
    {"avx512.vpdpbusd.256", "vpdpbusd", 8, "i32", "<8 x i32>"},
    {"avx512.vpdpbusd.512", "vpdpbusd", 16, "i32", "<16 x i32>"},
    {"avx512.vpdpwssd.256", "vpdpwssd", 8, "i32", "<8 x i32>"},
    {"avx512.vpdpwssd.512", "vpdpwssd", 16, "i32", "<16 x i32>"},
    {"avx512bf16.dpbf16ps.512", "vdpbf16ps", 16, "float", "<32 x i16>"},
}};

/// A function of the builtin's type, which hands its registers to the emulation in memory.
std::string bridge(const Emulated& e) {
  const std::string sums = fmt::format("<{} x {}>", e.lanes, e.sum);
  const bool accumulates = e.mnemonic != "vpmaddwd";
  return fmt::format(
      "declare void @emulate_{0}(ptr, ptr, ptr, i64)\n"
      "define internal {1} @bridge({2}{3} %a, {3} %b) {{\n"
      "%d = alloca [64 x i8], align 64\n%x = alloca [64 x i8], align 64\n"
      "%y = alloca [64 x i8], align 64\n"
      "store {1} {4}, ptr %d\nstore {3} %a, ptr %x\nstore {3} %b, ptr %y\n"
      "call void @emulate_{0}(ptr %d, ptr %x, ptr %y, i64 {5})\n"
      "%r = load {1}, ptr %d\nret {1} %r\n}}\n",
      e.mnemonic, sums, accumulates ? sums + " %c, " : "", e.operand,
      accumulates ? "%c" : "zeroinitializer", e.lanes);
}

/// A module has at most one of the instructions.
std::string with_emulation(std::string text) {
  // Only the instruction takes these as floats, and this machine would convert them to move them.
  for (size_t at = text.find("x bfloat>"); at != std::string::npos; at = text.find("x bfloat>", at))
    text.replace(at, 9, "x i16>");
  for (const Emulated& e : kEmulated) {
    const std::string name = fmt::format("@llvm.x86.{}(", e.builtin);
    const size_t last = text.rfind(name);
    if (last == std::string::npos) continue;
    for (size_t at = text.find(name); at != std::string::npos; at = text.find(name, at + 1)) {
      const bool is_declaration = text.compare(text.rfind('\n', at) + 1, 7, "declare") == 0;
      if (!is_declaration) text.replace(at, name.size(), "@bridge(");
    }
    return text + bridge(e);
  }
  return text;
}

std::vector<Tensor> draw_tensors(const Func& func, const std::vector<int64_t>& sizes) {
  Random random(1);
  return mapped(func.params, [&](const Param& param) {
    const Buffer& buffer = param.buffer;
    Tensor tensor(buffer->dtype, mapped(buffer->shape, [&](const Expr& e) {
                    return evaluate_extent(e, func.sizes, sizes);
                  }));
    for (std::byte& byte : tensor.elements<std::byte>())
      byte = static_cast<std::byte>(random.bits());
    for (int64_t at = 0; is_float(tensor.dtype()) && at < tensor.size(); ++at)
      tensor.set(
          at, param.role == ParamRole::output ? NAN : static_cast<double>(random.between(-3, 3)));
    return tensor;
  });
}

void expect_equal(const Tensor& expected, const std::string& bytes) {
  const Tensor actual = Tensor::copy_of(expected.view());
  ASSERT_EQ(std::ssize(bytes), actual.bytes());
  if (bytes.empty()) return;
  std::memcpy(actual.data(), bytes.data(), bytes.size());
  double largest = 0;
  for (int64_t at = 0; at < expected.size(); ++at)
    largest = std::max(largest, std::abs(expected.get(at)));
  const double tolerance = is_float(expected.dtype()) ? kTolerance * largest : 0;
  for (int64_t at = 0; at < expected.size(); ++at) {
    if (std::isnan(expected.get(at)) && std::isnan(actual.get(at))) continue;
    ASSERT_NEAR(actual.get(at), expected.get(at), tolerance) << "element " << at;
  }
}

}  // namespace

ForeignMachine::ForeignMachine(Architecture architecture)
    : is_arm_(architecture == Architecture::aarch64),
      compiler_(is_arm_ ? "aarch64-linux-gnu-gcc" : "cc") {
  shell(fmt::format("{} -r -Isrc src/runtime/core/*.c tests/foreign/driver.c {} -o '{}'", compiler_,
                    is_arm_ ? "" : "tests/foreign/*_emulation.c", folder_ / "driver.o"));
}

void ForeignMachine::write_object(const LoweredKernel& module, const Target& target) const {
  if (is_arm_) {
    folder_.put("kernel.o", emit_object(module, target).bytes);
    return;
  }
  folder_.put("kernel.ll", with_emulation(emit_llvm(module, target)));
  shell(fmt::format(TW_LLC
                    " -O0 -mtriple=\"$(cc -dumpmachine)\" -mcpu=native -relocation-model=pic "
                    "-mattr=+amx-int8,+amx-bf16 "
                    "-filetype=obj '{}' -o '{}'",
                    folder_ / "kernel.ll", folder_ / "kernel.o"));
}

void ForeignMachine::expect_right(const Func& plain, const Schedule& scheduled,
                                  const std::vector<SizeValues>& calls,
                                  const std::function<void(const std::vector<Tensor>&)>& edit) {
  const LoweredKernel module = lower(scheduled.func(), scheduled.target());
  write_object(module, scheduled.target());
  shell(fmt::format("cd '{}' && {} driver.o kernel.o -lm -pthread -ldl -o run", folder_.path(),
                    compiler_));
  for (const SizeValues& call : calls) {
    SCOPED_TRACE(testing::PrintToString(call));
    const auto sizes =
        mapped(plain.sizes, [&](const Size& size) { return call.at(size.var->name); });
    const std::vector<Tensor> tensors = draw_tensors(plain, sizes);
    if (edit) edit(tensors);
    std::string files;
    for (size_t i = 0; i < module.run.params.size(); ++i) {
      const Buffer& buffer = module.run.params[i].buffer;
      const int64_t count = evaluate_extent(buffer->shape[0], module.run.sizes, sizes);
      // What a packed tensor leaves unwritten is NaN.
      std::string bytes(count * size_of(buffer->dtype), '\xff');
      if (i < tensors.size() && !bytes.empty())
        std::memcpy(bytes.data(), tensors[i].data(), bytes.size());
      folder_.put(std::to_string(i), bytes);
      files += " " + std::to_string(i);
    }
    folder_.put("sizes", std::string(reinterpret_cast<const char*>(sizes.data()),
                                     sizes.size() * sizeof(int64_t)));
    shell(fmt::format(
        "cd '{}' && {} ./run{} sizes", folder_.path(),
        is_arm_ ? "qemu-aarch64 -cpu max -L ${QEMU_LD_PREFIX:-/usr/aarch64-linux-gnu}" : "",
        files));

    interpret(plain, mapped(tensors, [](const Tensor& tensor) { return tensor.view(); }), sizes);
    for (size_t i = 0; i < tensors.size(); ++i)
      expect_equal(tensors[i], read_file(folder_ / std::to_string(i)));
  }
}

std::string assembly_of(const Schedule& schedule) {
  return emit_assembly(lower(schedule.func(), schedule.target()), schedule.target());
}

}  // namespace tw::test
