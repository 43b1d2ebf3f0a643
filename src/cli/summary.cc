#include "cli/summary.h"

#include <algorithm>
#include <set>

#include "api/progress_line.h"
#include "support/lists.h"
#include "support/words.h"

namespace tw::cli {
namespace {

std::string first_values(const Tensor& tensor) {
  constexpr int64_t kShown = 8;
  std::string text;
  for (int64_t i = 0; i < std::min(tensor.size(), kShown); ++i) {
    text += fmt::format(" {:.{}g}", tensor.get(i), is_float(tensor.dtype()) ? 7 : 15);
  }
  return tensor.size() > kShown ? text + " ..." : text;
}

std::string format_bytes(int64_t bytes) {
  const auto size = static_cast<double>(bytes);
  if (size < 1e3) return counted(bytes, "byte");
  if (size < 1e6) return fmt::format("{:.1f} KB", size / 1e3);
  return size < 1e9 ? fmt::format("{:.1f} MB", size / 1e6) : fmt::format("{:.2f} GB", size / 1e9);
}

std::string name_of_target(const Target& target) {
  const std::string text = identity(target);
  return text.substr(0, text.find(' '));
}

}  // namespace

Summary::Summary(const Compilation& compilation, bool json)
    : as_json_(json),
      program_(printable(compilation.interface().name)),
      database_(compilation.settings().database.path()) {
  const SizeValues sizes = compilation.known_sizes();
  const int threads = compilation.settings().machine.target.threads;
  for (const auto& [name, value] : sizes) program_ += fmt::format(" {}={}", printable(name), value);
  Json all_sizes = sizes;
  for (const auto& [name, range] : compilation.signature().ranges()) {
    program_ += fmt::format(" {}={}..{}", printable(name), range.lo, range.hi);
    all_sizes[name] = Json::array({range.lo, range.hi});
  }
  const std::optional<Gpu>& gpu = compilation.settings().machine.target.gpu;
  std::string place = gpu ? gpu->name : counted(threads, "thread");
  if (place.empty())
    place = name_of_target(compilation.settings().machine.target);  // There is no such device here.
  title_ = program_ + " on " + place;
  json_ = {{"kernel", compilation.interface().name}, {"sizes", all_sizes}, {"threads", threads}};
  if (gpu) json_["device"] = gpu->name;
}

void Summary::tuned(const Tuning& tuning, bool stored) {
  json_["trials"] = tuning.trials;
  json_["seconds"] = tuning.seconds;
  json_["default_us"] = tuning.default_us;
  json_["best_us"] = tuning.best_us;
  json_["rejected"] = tuning.rejected;
  json_["intrinsics"] = tuning.intrinsics;
  json_["db"] = stored ? Json(database_) : Json();

  text_ += fmt::format("{}: {} trials in {:.1f} s\n", title_, tuning.trials, tuning.seconds);
  if (tuning.best_us > 0) {
    text_ +=
        fmt::format("  default   {}\n  best      {} ({:.2f}x)\n", format_time(tuning.default_us),
                    format_time(tuning.best_us), tuning.default_us / tuning.best_us);
  }
  for (const std::string& name : tuning.intrinsics) text_ += fmt::format("  uses      {}\n", name);
  for (const auto& [reason, count] : tuning.rejected) {
    text_ += fmt::format("  rejected  {}: {}\n", count, reason);
  }
  if (stored) text_ += fmt::format("  stored in {}\n", database_);
}

void Summary::ran(const std::vector<Output>& outputs) {
  // An output may have gone to standard output, so only those with no file are spoken of.
  text_.clear();
  for (const auto& [name, tensor, path] : outputs) {
    json_["outputs"][name] = {{"dtype", name_of(tensor.dtype())},
                              {"shape", tensor.shape()},
                              {"file", path.empty() ? Json() : Json(path)}};
    if (!path.empty()) continue;
    text_ += fmt::format("{}: {} ={}\n", printable(name), describe(tensor.dtype(), tensor.shape()),
                         first_values(tensor));
  }
}

void Summary::timed(const Timing& timing, const Work& work, const SizeValues& sizes) {
  const double microseconds = timing.median_seconds * 1e6;
  const double gflops = work.operations / timing.median_seconds / 1e9;
  const double gbytes = work.bytes / timing.median_seconds / 1e9;
  json_["time_us"] = microseconds;
  json_["calls"] = timing.calls;
  json_["gflops"] = gflops;
  json_["gbytes_per_second"] = gbytes;
  std::string title = title_;
  for (const auto& [name, value] : sizes) {
    if (json_["sizes"].contains(name) && !json_["sizes"][name].is_array()) continue;
    json_["timed_at"][name] = value;
    title += fmt::format(", at {}={}", name, value);
  }
  text_ += fmt::format("{}: {}, {:.2f} GFLOP/s, {:.2f} GB/s\n", title, format_time(microseconds),
                       gflops, gbytes);
}

void Summary::bounded(const Timing& timing, const report::Roof& roof, int64_t scratch_bytes) {
  const double share =
      std::max(roof.arithmetic_seconds, roof.memory_seconds) / timing.median_seconds;
  const char* bound = roof.arithmetic_seconds > roof.memory_seconds ? "arithmetic" : "memory";
  json_["roofline_share"] = share;
  json_["bound_by"] = bound;
  json_["scratch_bytes"] = scratch_bytes;
  text_ += fmt::format("  roofline  {:.1f}% of the limit of {}\n  scratch   {}\n", 100 * share,
                       bound, format_bytes(scratch_bytes));
}

void Summary::staged(const Timing& timing, std::vector<StageShare> stages) {
  std::ranges::stable_sort(stages, std::greater(), &StageShare::share);
  json_["stages"] = Json::array();
  constexpr std::string_view kRow = "{:>7} {:>10}  {}\n";
  if (stages.size() > 1) text_ += fmt::format(kRow, "share", "time", "stage");
  for (const auto& [name, share] : stages) {
    const double microseconds = share * timing.median_seconds * 1e6;
    json_["stages"].push_back({{"name", name}, {"share", share}, {"time_us", microseconds}});
    if (stages.size() > 1)
      text_ += fmt::format(kRow, fmt::format("{:.1f}%", 100 * share), format_time(microseconds),
                           printable(name));
  }
}

void Summary::profiled(std::vector<KernelShare> kernels) {
  std::ranges::stable_sort(kernels, std::greater(), &KernelShare::seconds);
  double total = 0;
  for (const KernelShare& kernel : kernels) total += kernel.seconds;
  json_["kernels"] = Json::array();
  if (total == 0) return;
  constexpr std::string_view kRow = "{:>7} {:>10} {:>5} {:>8} {:>7}  {}\n";
  text_ += fmt::format(kRow, "share", "time", "runs", "GFLOP/s", "GB/s", "kernel");
  for (const auto& [label, runs, work, seconds] : kernels) {
    const double rate = seconds > 0 ? runs / seconds / 1e9 : 0;
    json_["kernels"].push_back({{"label", label},
                                {"runs", runs},
                                {"time_us", seconds * 1e6},
                                {"gflops", work.operations * rate},
                                {"gbytes_per_second", work.bytes * rate}});
    text_ +=
        fmt::format(kRow, fmt::format("{:.1f}%", 100 * seconds / total), format_time(seconds * 1e6),
                    runs, fmt::format("{:.1f}", work.operations * rate),
                    fmt::format("{:.1f}", work.bytes * rate), printable(label));
  }
}

void Summary::exported(const Plan& plan) {
  std::set<const Routine*> kernels;
  for (const PlanStep& step : plan.steps) kernels.insert(step.routine.get());
  const auto tuned = std::ranges::count_if(kernels, &Routine::is_tuned);
  const Target& target = plan.target;
  json_["targets"].push_back({{"name", name_of_target(target)},
                              {"threads", target.threads},
                              {"kernels", kernels.size()},
                              {"tuned_kernels", tuned}});
  targets_.push_back(fmt::format("  {}{}: {} of {} tuned\n", name_of_target(target),
                                 target.gpu ? "" : " on " + counted(target.threads, "thread"),
                                 tuned, counted(kernels.size(), "kernel")));
}

void Summary::built(const std::string& library, const std::string& header) {
  json_["library"] = library;
  json_["header"] = header;
  text_ += fmt::format("{}: wrote {} and {}\n{}", program_, library, header, joined(targets_, ""));
}

void Summary::showed(const std::string& stage, const std::string& text) {
  json_["stage"] = stage;
  json_["source"] = text;
  text_ = text.empty() || text.ends_with('\n') ? text : text + '\n';
}

}  // namespace tw::cli
