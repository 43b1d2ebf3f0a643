#include "api/probes.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <ctime>
#include <memory>
#include <new>
#include <thread>

#include "api/compiled_kernel.h"
#include "codegen/host.h"
#include "runtime/core/core.h"
#include "runtime/device.h"
#include "tune/check/inputs.h"
#include "tune/timing.h"

namespace tw {
namespace {

constexpr const char* kProduct = R"(kernel product(a: f32[N, N], b: f32[N, N]) -> (c: f32[N, N]) {
  c[i, j] = sum(a[i, k] * b[k, j] for k < N);
})";
constexpr const char* kTotal = R"(kernel total(x: f32[N]) -> (y: f32) {
  y = sum(x[i] for i < N);
})";

/// A longer call is past the cost of starting one, so a larger kernel would show no more.
constexpr double kLongEnough = 5e-3;
constexpr int64_t kLeastMemoryBytes = int64_t{256} << 20;
constexpr int64_t kMostMemoryBytes = int64_t{2} << 30;

constexpr double kLeastFittingBudget = 20;
constexpr double kFitSeconds = 0.2;
constexpr double kFitStep = 1.4;

Tensor zeros(const Buffer& buffer) {
  Tensor tensor(buffer->dtype, fixed_shape(buffer));
  std::memset(tensor.data(), 0, tensor.bytes());
  return tensor;
}

double best_seconds(const Machine& machine, const char* text, int64_t size, double seconds,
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
  return time_calls(machine.device, call, seconds).best_seconds;
}

/// Few virtual machines let a program count cycles. But an addition or an exclusive or that waits
/// for the one before takes just one on every processor.
double cycle_seconds() {
  constexpr int kPairs = 100'000;
  const auto chain = [] {
    uint64_t value = 0;
    uint64_t operand = 1;
    for (int pair = 0; pair < kPairs; ++pair) {
      asm volatile("" : "+r"(value), "+r"(operand));
      value = (value ^ operand) + operand;
    }
  };
  return time_calls({}, chain, kFitSeconds).best_seconds / (2 * kPairs);
}

/// Of a team in which each thread waits until all have come, as it would for their work.
double team_seconds(int threads) {
  const std::unique_ptr<tw_context, void (*)(tw_context*)> team(tw_context_create(threads),
                                                                tw_context_destroy);
  if (team == nullptr) throw std::bad_alloc();
  constexpr double kWork = 2e-6;
  const tw_task wait = [](tw_context*, tw_worker* worker, const void*) -> int32_t {
    for (std::array<int64_t, 2> range; tw_claim(worker, range.data()) != 0;) {
      const double end = now() + kWork * static_cast<double>(range[1] - range[0]);
      while (now() < end) {
      }
    }
    return TW_OK;
  };
  const auto run = [&] { tw_parallel(team.get(), wait, nullptr, threads); };
  return time_calls({}, run, kFitSeconds).median_seconds - kWork;
}

}  // namespace

double peak_flops(const Machine& machine, double seconds) {
  double flops = 0;
  for (int64_t size = 384; size <= 6144; size *= 2) {
    const double call = best_seconds(machine, kProduct, size, seconds, {"b"});
    flops = std::max(flops, 2 * std::pow(size, 3) / call);
    if (call > kLongEnough) break;
  }
  return flops;
}

double bandwidth(const Machine& machine, int64_t bytes, double seconds) {
  return static_cast<double>(bytes) /
         best_seconds(machine, kTotal, bytes / size_of(DType::f32), seconds);
}

int64_t memory_bytes(const Target& target) {
  return std::clamp(4 * target.team_l3_bytes(), kLeastMemoryBytes, kMostMemoryBytes);
}

double fitted(double built_in, double measured) {
  constexpr double kMostSteps = 5;
  const double steps = std::log(std::max(measured / built_in, 1e-9)) / std::log(kFitStep);
  return built_in * std::pow(kFitStep, std::clamp(std::trunc(steps), -kMostSteps, kMostSteps));
}

Rates fit_rates(const Machine& machine) {
  const Target& target = machine.target;
  Machine one_core = machine;
  one_core.target.threads = 1;
  const Rates built_in = built_in_rates(target);
  const double cycle = cycle_seconds();
  const double near = bandwidth(one_core, target.l2_bytes / 2, kFitSeconds) * cycle;
  // What misses the second cache comes from the third about as often as from memory.
  const double far =
      std::sqrt(bandwidth(machine, 4 * target.l2_bytes * target.threads, kFitSeconds) *
                bandwidth(machine, memory_bytes(target), kFitSeconds)) *
      cycle / target.threads;
  const double team =
      target.threads > 1 ? team_seconds(target.threads) / cycle : built_in.team_cycles;
  return {fitted(built_in.near_bandwidth, near), fitted(built_in.far_bandwidth, far),
          fitted(built_in.team_cycles, team)};
}

bool has_cores_to_itself(const Machine& machine) {
  constexpr double kProbeSeconds = 0.1;
  constexpr double kLeastShare = 0.85;
  const int threads = machine.target.threads;
  const std::clock_t before = std::clock();
  const double end = now() + kProbeSeconds;
  const auto spin = [end] {
    while (now() < end) continue;
  };
  {
    std::vector<std::jthread> others;
    for (int i = 1; i < threads; ++i) others.emplace_back(spin);
    spin();
  }
  const double used = static_cast<double>(std::clock() - before) / CLOCKS_PER_SEC;
  return used >= kLeastShare * kProbeSeconds * threads;
}

Rates rates_for_search(const Machine& machine, const Database& database, double seconds,
                       bool (*is_quiet)(const Machine&)) {
  Target target = machine.target;
  const Target host = host_target();
  if (seconds < kLeastFittingBudget || identity(target) != identity(host) ||
      target.threads > host.threads || database.without_warnings().rates(target)) {
    return target.rates;
  }
  if (!is_quiet(machine)) return target.rates;
  target.rates = fit_rates(machine);
  if (!is_quiet(machine)) return machine.target.rates;
  // Rates that are not stored would give this search other defaults than later compiles have.
  return database.store_rates(target) ? target.rates : machine.target.rates;
}

}  // namespace tw
