#include "api/machine.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <optional>
#include <ranges>

#include "codegen/host.h"
#include "export/export.h"
#include "runtime/device.h"
#include "support/error.h"
#include "support/lists.h"

namespace tw {
namespace {

/// What "cuda" stands for where there is no device to ask.
constexpr int kUsualCapability = 90;

/// The number in `name`, if that is `prefix` followed by one.
std::optional<int> number_after(std::string_view prefix, std::string_view name) {
  if (!name.starts_with(prefix)) return {};
  int number = 0;
  const char* end = name.data() + name.size();
  const auto [rest, error] = std::from_chars(name.data() + prefix.size(), end, number);
  if (error != std::errc() || rest != end || number < 0) return {};
  return number;
}

Gpu describe_gpu(Device device) {
  const tw_gpu_info& info = *tw_gpu_describe(open_gpu(device));
  Gpu gpu = device.kind == Device::Kind::cuda ? cuda_gpu(static_cast<int>(info.capability)) : Gpu();
  const auto take = []<class T>(T& figure, int64_t reported) {
    if (reported > 0) figure = static_cast<T>(reported);
  };
  gpu.name = info.name;
  take(gpu.max_threads, info.max_threads);
  std::ranges::copy(info.max_block, gpu.max_block.begin());
  std::ranges::copy(info.max_grid, gpu.max_grid.begin());
  take(gpu.shared_bytes, info.shared_bytes);
  take(gpu.warp_size, info.warp_size);
  take(gpu.multiprocessors, info.multiprocessors);
  take(gpu.multiprocessor_threads, info.multiprocessor_threads);
  take(gpu.multiprocessor_registers, info.multiprocessor_registers);
  take(gpu.multiprocessor_shared_bytes, info.multiprocessor_shared_bytes);
  gpu.has_f64 = info.has_f64;
  return gpu;
}

/// `stand_in` is compiled for if the device is absent.
Machine gpu_machine(Device device, const Gpu& stand_in) {
  try {
    return {.target = gpu_target(describe_gpu(device)), .device = device};
  } catch (const Error& error) {
    return {.target = gpu_target(stand_in), .device = device, .obstacle = error.what()};
  }
}

Machine cuda_machine(std::optional<int> capability) {
  const Gpu named = cuda_gpu(capability.value_or(kUsualCapability));
  Machine machine = gpu_machine({Device::Kind::cuda}, named);
  const Gpu& found = *machine.target.gpu;
  machine.is_named = found.name.empty();
  if (!capability || found.capability == capability) return machine;
  if (found.capability < capability) {
    machine.obstacle = fmt::format("{} is sm_{}, and cannot run code for sm_{}", found.name,
                                   found.capability, *capability);
  }
  machine.target = gpu_target(named);
  machine.is_named = true;
  return machine;
}

Machine named_cpu(const std::string& cpu, int threads) {
  const Target target = named_target(cpu, threads);
  // Whether the code uses tile registers is known only once it is loaded.
  return {
      .target = target, .obstacle = obstacle_to(target, /*with_tiles=*/false), .is_named = true};
}

/// Takes the last run of digits, and all after it, off `text`. What cannot be a machine's figure
/// gives 1.
int take_last_number(std::string_view& text) {
  constexpr std::string_view kDigits = "0123456789";
  constexpr int kMost = 1 << 20;
  text = text.substr(0, text.find_last_of(kDigits) + 1);
  const size_t start = text.find_last_not_of(kDigits) + 1;
  const int number = number_after("", text.substr(start)).value_or(1);
  text = text.substr(0, start);
  return std::clamp(number, 1, kMost);
}

}  // namespace

void Machine::require_present() const {
  if (!obstacle.empty()) fail("{}", obstacle);
}

void Machine::require_native(std::string_view done) const {
  if (interpreted) fail("the target 'interp' cannot be {}; use 'cpu'", done);
}

Machine find_machine(const std::string& name, int threads) {
  if (threads < 0 || threads > kMaxThreads) {
    fail("the number of threads must be from 1 to {}, not {}", kMaxThreads, threads);
  }
  if (name == "cpu" || name == "interp") return {host_target(threads), name == "interp"};
  if (name.starts_with("cpu:")) return named_cpu(name.substr(name.find(':') + 1), threads);
  if (const auto index = name == "opencl" ? 0 : number_after("opencl:", name)) {
    return gpu_machine({Device::Kind::opencl, *index}, Gpu());
  }
  if (const auto capability = number_after("cuda:sm_", name); capability || name == "cuda") {
    return cuda_machine(capability);
  }
  fail(
      "there is no target named '{}'; the targets are cpu, cpu:NAME, opencl, opencl:N, cuda, "
      "cuda:sm_NN and interp",
      name);
}

std::vector<Machine> find_machines(const std::string& names, int threads) {
  std::vector<std::string> each;
  for (const auto part : std::views::split(names, ',')) {
    std::string name(part.begin(), part.end());
    std::erase(name, ' ');
    add_once(each, name);
  }
  if (each.size() <= 1) return {find_machine(each.empty() ? names : each[0], threads)};
  const auto in_full = mapped(each, [](const std::string& name) {
    const bool is_whole =
        contains(name, ':') || contains(std::array{"", "cpu", "cuda", "opencl", "interp"}, name);
    return is_whole ? name : "cpu:" + name;
  });
  if (in_full != each)
    fail("in '{}', each processor needs its own 'cpu:'; write '{}'", names, joined(in_full, ","));

  std::vector<Machine> machines;
  for (const std::string& name : each) {
    const Machine& machine = machines.emplace_back(find_machine(name, threads));
    if (machine.interpreted || machine.target.gpu)
      fail("only processors can be among several targets, and '{}' is none", name);
    if (machine.target.architecture != machines[0].target.architecture) {
      fail("'{}' and '{}' are of different architectures, so each needs a library of its own",
           each[0], name);
    }
  }
  std::ranges::sort(machines, is_preferred, &Machine::target);
  return machines;
}

std::optional<Target> with_identity(Target named, const std::string& wanted, int threads) {
  if (threads < 1 || threads > kMaxThreads) return {};
  if (!named.gpu) named = named_target(named.cpu, threads);
  std::string_view rest = wanted;
  if (std::optional<Gpu>& gpu = named.gpu) {
    gpu->shared_bytes = int64_t{take_last_number(rest)} << 10;
    gpu->max_threads = take_last_number(rest);
    gpu->multiprocessors = take_last_number(rest);
    rest = rest.substr(rest.find(' ') + 1);
    gpu->name = rest.substr(0, rest.rfind(' '));
  } else {
    named.l2_bytes = int64_t{take_last_number(rest)} << 10;
    rest = rest.substr(0, rest.rfind(' '));
    named.l1_bytes = int64_t{take_last_number(rest)} << 10;
  }
  return identity(named) == wanted ? std::optional(named) : std::nullopt;
}

std::vector<std::string> present_targets() {
  std::vector<std::string> names = {"cpu"};
  const auto add = [&](const std::string& name) {
    const bool is_present = find_machine(name, 0).obstacle.empty();
    if (is_present) names.push_back(name);
    return is_present;
  };
  add("cuda");
  int index = 0;
  while (add(fmt::format("opencl:{}", index))) ++index;
  return names;
}

std::optional<Machine> machine_with_identity(const std::string& wanted, int threads) {
  std::vector<std::string> names =
      wanted.starts_with("cpu") ? std::vector<std::string>{"cpu"} : present_targets();
  names.push_back(wanted.substr(0, wanted.find(' ')));
  for (const std::string& name : names) {
    try {
      Machine machine = find_machine(name, threads);
      if (identity(machine.target) == wanted) return machine;
    } catch (const Error&) {
      return {};  // Such as a processor that is newer than LLVM.
    }
  }
  return {};
}

}  // namespace tw
