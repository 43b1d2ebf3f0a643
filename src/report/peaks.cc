#include "report/peaks.h"

#include <algorithm>
#include <cstring>

#include "api/compiled_kernel.h"
#include "report/work.h"
#include "runtime/device.h"
#include "tune/check/inputs.h"
#include "tune/timing.h"

namespace tw::report {
namespace {

constexpr const char* kProduct = R"(kernel product(a: f32[N, N], b: f32[N, N]) -> (c: f32[N, N]) {
  c[i, j] = sum(a[i, k] * b[k, j] for k < N);
})";
constexpr const char* kTotal = R"(kernel total(x: f32[N]) -> (y: f32) {
  y = sum(x[i] for i < N);
})";

constexpr double kSecondsEach = 0.15;
/// A longer call is past the cost of starting one, so a larger kernel would show no more.
constexpr double kLongEnough = 5e-3;
/// A shorter sum shows only the cost of a call.
constexpr double kLeastTimedBytes = 16 << 10;
constexpr int64_t kLeastMemoryBytes = int64_t{256} << 20;
constexpr int64_t kMostMemoryBytes = int64_t{2} << 30;

struct Measured {
  Work work;
  double seconds = 0;
};

Tensor zeros(const Buffer& buffer) {
  Tensor tensor(buffer->dtype, fixed_shape(buffer));
  std::memset(tensor.data(), 0, tensor.bytes());
  return tensor;
}

Measured measure(const Machine& machine, const char* text, int64_t size, double seconds,
                 const std::set<std::string>& constants = {}) {
  Compilation compilation(Program::parse(text), {.sizes = {{"N", size}}}, {.constants = constants},
                          {machine});
  const Func plain =
      plain_schedule(compilation.blueprint(compilation.partial_binding()).kernels.front()).func();
  std::map<std::string, Tensor> named;
  std::vector<DeviceTensor> on_device;
  std::vector<TensorView> views;
  for (const auto& [buffer, role] : plain.params) {
    const Tensor& tensor = named[buffer->name] = zeros(buffer);
    if (role == ParamRole::constant) continue;
    TensorView& view = views.emplace_back(tensor.view());
    if (!is_host(machine.device))
      view = on_device.emplace_back(DeviceTensor::copy_of(view, machine.device)).view();
  }
  compilation.fill_constants(named);
  const CompiledKernel kernel(std::move(compilation));
  const auto call = [&] { kernel.run({{views.data(), views.size() - 1}, {&views.back(), 1}}); };
  call();
  const Timing timing = time_calls(machine.device, call, seconds);
  return {count_work(plain), timing.best_seconds};
}

double bandwidth(const Machine& machine, int64_t bytes, double seconds) {
  const Measured sum = measure(machine, kTotal, bytes / size_of(DType::f32), seconds);
  return sum.work.bytes / sum.seconds;
}

double peak_flops(const Machine& machine, double seconds_each) {
  double flops = 0;
  for (int64_t size = 384; size <= 6144; size *= 2) {
    const auto [work, seconds] = measure(machine, kProduct, size, seconds_each, {"b"});
    flops = std::max(flops, work.operations / seconds);
    if (seconds > kLongEnough) break;
  }
  return flops;
}

/// So many bytes that no cache helps.
int64_t memory_bytes(const Target& target) {
  return std::clamp(4 * target.l3_bytes, kLeastMemoryBytes, kMostMemoryBytes);
}

}  // namespace

Peaks measure_peaks(const Machine& machine) {
  const Target& target = machine.target;
  Peaks peaks = {peak_flops(machine, kSecondsEach),
                 bandwidth(machine, memory_bytes(target), kSecondsEach)};
  if (!target.gpu)
    peaks.cache = bandwidth(machine, target.threads * target.l2_bytes / 2, kSecondsEach);
  return peaks;
}

Roof measure_roof(const Machine& machine, const Work& work, double seconds) {
  const double each = std::min(kSecondsEach, seconds / 4);
  const double bytes =
      std::clamp(work.bytes, kLeastTimedBytes, static_cast<double>(memory_bytes(machine.target)));
  return {work.needed_operations / peak_flops(machine, each),
          work.bytes / bandwidth(machine, static_cast<int64_t>(bytes), each)};
}

std::string describe(const Peaks& peaks) {
  return fmt::format(
      "{:.0f} GFLOP/s, {:.0f} GB/s from memory{}", peaks.flops / 1e9, peaks.memory / 1e9,
      peaks.cache > 0 ? fmt::format(", {:.0f} GB/s from L2", peaks.cache / 1e9) : "");
}

}  // namespace tw::report
