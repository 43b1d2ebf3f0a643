#include <unistd.h>

#include "api/probes.h"
#include "cli/commands.h"
#include "cli/flags.h"
#include "cli/request.h"
#include "cli/stored.h"
#include "codegen/nvrtc.h"
#include "report/peaks.h"
#include "runtime/process.h"
#include "schedule/intrinsics.h"
#include "store/cache.h"
#include "support/lists.h"
#include "support/words.h"

namespace tw::cli {
namespace {

namespace fs = std::filesystem;

/// Text is printed as it is found, since measuring takes a while and a driver may hang.
class Findings {
 public:
  explicit Findings(bool json) : as_json_(json) {}

  Json& json() { return json_; }
  void line(std::string_view topic, const std::string& text) const {
    if (!as_json_) print_text(fmt::format("{:<11} {}\n", topic, text));
  }

  /// `look` gives a description, or throws an `Error` that says what is wrong.
  void add(const std::string& topic, FunctionRef<std::string()> look) {
    try {
      const std::string found = look();
      json_[topic] = {{"ok", true}, {"detail", found}};
      line(topic, found);
    } catch (const Error& error) {
      json_[topic] = {{"ok", false}, {"detail", error.what()}};
      line(topic, fmt::format("not usable: {}", error.what()));
    }
  }

 private:
  bool as_json_;
  Json json_;
};

std::string describe_target(const Target& target) {
  if (const auto& gpu = target.gpu) {
    return fmt::format("{}; {}, {} KB of shared memory", gpu->name,
                       counted(gpu->multiprocessors, "multiprocessor"), gpu->shared_bytes >> 10);
  }
  return fmt::format("{}; {}, {} vectors of {} bits; L1 {} KB, L2 {} KB, L3 {}{} MB", target.cpu,
                     counted(target.threads, "thread"), target.vector_registers,
                     8 * target.vector_bytes, target.l1_bytes >> 10, target.l2_bytes >> 10,
                     target.cache_domains > 1 ? fmt::format("{} x ", target.cache_domains) : "",
                     target.l3_bytes >> 20);
}

void examine_target(const std::string& name, Findings& findings) {
  const Machine machine = find_machine(name, 0);
  const auto intrinsics =
      mapped(intrinsics_for(machine.target), [](const auto& intrinsic) { return intrinsic->name; });
  Json& json = findings.json()["targets"][name];
  json = {{"identity", identity(machine.target)},
          {"threads", machine.target.threads},
          {"intrinsics", intrinsics}};
  findings.line(name, describe_target(machine.target));
  if (!intrinsics.empty()) findings.line("", "intrinsics: " + joined(intrinsics));
  try {
    const report::Peaks peaks = report::measure_peaks(machine);
    json.update({{"gflops", peaks.flops / 1e9},
                 {"memory_gbytes_per_second", peaks.memory / 1e9},
                 {"cache_gbytes_per_second", peaks.cache / 1e9}});
    findings.line("", "peaks: " + report::describe(peaks));
  } catch (const Error& error) {
    json["error"] = error.what();
    findings.line("", fmt::format("not usable: {}", error.what()));
  }
}

/// Of the file, or of the nearest folder above it that exists.
bool is_writable(fs::path path) {
  std::error_code ignored;
  path = fs::absolute(path, ignored);
  while (!fs::exists(path, ignored) && path.has_relative_path()) path = path.parent_path();
  return access(path.c_str(), W_OK) == 0;
}

std::string describe_place(const fs::path& path, const char* variable) {
  if (path.empty()) fail("there is no home folder; set {}", variable);
  return path.string() + (is_writable(path) ? "" : " (read-only)");
}

std::string describe_database(const Arguments& args) {
  Stored stored(args);
  int64_t count = 0;
  const auto tally = [&](int64_t, const Entry&) { ++count; };
  const size_t damaged = stored.each_entry(Stored::Detail::summary, tally).size();
  return fmt::format("{}; {}{}", describe_place(stored.database().path(), "TILEWRIGHT_DB"),
                     counted(count, "record"),
                     damaged > 0 ? fmt::format(", and {} damaged", damaged) : "");
}

std::string describe_rates(const Arguments& args, int threads) {
  Stored stored(args);
  const Machine machine = find_machine("cpu", threads);
  const Target& target = machine.target;
  if (args.fit) {
    const Rates rates = fit_rates(machine);
    stored.use([&](DatabaseFile& file) { file.put(identity(target), target.threads, rates); });
  }
  const std::optional<Rates> fit = stored.database().rates(target);
  const auto [near, far, team] = fit.value_or(built_in_rates(target));
  return fmt::format(
      "{}: {:.0f} bytes a cycle from L2, {:.0f} from beyond, {:.0f} cycles for a team",
      fit ? "fitted" : "built in", near, far, team);
}

}  // namespace

void describe_machine(const Arguments& args) {
  const int threads = threads_of(args);
  Findings findings(args.json);
  findings.add("tilewright", [] { return TW_VERSION; });
  findings.add("worker", [] { return find_worker().string(); });
  findings.add("database", [&] { return describe_database(args); });
  findings.add("cache", [] { return describe_place(cache_folder(), "TILEWRIGHT_CACHE"); });
  findings.add("nvrtc", [] {
    return nvrtc_path(find_machine("cuda", 0).target.gpu.value_or(Gpu()).capability).string();
  });
  for (const char* api : {"cuda", "opencl"}) {
    findings.add(api, [&] {
      find_machine(api, 0).require_present();
      return "its driver has a device";
    });
  }
  findings.add("rates", [&] { return describe_rates(args, threads); });
  for (const std::string& name : present_targets()) examine_target(name, findings);
  if (args.json) print_json(findings.json());
}

}  // namespace tw::cli
