#include "cli/report.h"

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <nlohmann/json.hpp>

#include "api/progress_line.h"
#include "support/lists.h"

namespace tw::cli {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kJsonVersion = 1;

std::string first_values(const Tensor& tensor) {
  constexpr int64_t kShown = 8;
  std::string text;
  for (int64_t i = 0; i < std::min(tensor.size(), kShown); ++i) {
    text += fmt::format(" {:.{}g}", tensor.get(i), is_float(tensor.dtype()) ? 7 : 15);
  }
  return tensor.size() > kShown ? text + " ..." : text;
}

}  // namespace

struct Report::State {
  bool as_json;
  std::string title;
  std::string database;
  Json json;
  std::string text;
};

Report::Report(const Job& job, bool json) {
  const SizeValues sizes = job.known_sizes();
  const int threads = job.machine.target.threads;
  std::string title = job.signature.name();
  for (const auto& [name, value] : sizes) title += fmt::format(" {}={}", name, value);
  Json all_sizes = sizes;
  for (const auto& [name, range] : job.signature.ranges()) {
    title += fmt::format(" {}={}..{}", name, range.lo, range.hi);
    all_sizes[name] = Json::array({range.lo, range.hi});
  }
  const std::optional<Gpu>& gpu = job.machine.target.gpu;
  title +=
      gpu ? " on " + gpu->name : fmt::format(" on {} thread{}", threads, threads == 1 ? "" : "s");
  Json head = {{"version", kJsonVersion},
               {"kernel", job.signature.name()},
               {"sizes", all_sizes},
               {"threads", threads}};
  if (gpu) head["device"] = gpu->name;
  state_ = std::make_shared<State>(State{json, title, job.database.path().string(), head});
}

void Report::tuned(const Tuned& tuned) {
  const Tuning& tuning = tuned.report;
  Json& json = state_->json;
  json["trials"] = tuning.trials;
  json["seconds"] = tuning.seconds;
  json["default_us"] = tuning.default_us;
  json["best_us"] = tuning.best_us;
  json["rejected"] = tuning.rejected;
  json["intrinsics"] = tuning.intrinsics;
  json["db"] = tuned.stored ? Json(state_->database) : Json();

  std::string& text = state_->text;
  text += fmt::format("{}: {} trials in {:.1f} s\n", state_->title, tuning.trials, tuning.seconds);
  if (tuning.best_us > 0) {
    text +=
        fmt::format("  default   {}\n  best      {} ({:.2f}x)\n", format_time(tuning.default_us),
                    format_time(tuning.best_us), tuning.default_us / tuning.best_us);
  }
  for (const std::string& name : tuning.intrinsics) text += fmt::format("  uses      {}\n", name);
  for (const auto& [reason, count] : tuning.rejected) {
    text += fmt::format("  rejected  {}: {}\n", count, reason);
  }
  if (tuned.stored) text += fmt::format("  stored in {}\n", state_->database);
}

void Report::ran(const std::vector<Output>& outputs) {
  // An output may have gone to standard output, so only those with no file are spoken of.
  state_->text.clear();
  for (const auto& [name, tensor, path] : outputs) {
    state_->json["outputs"][name] = {{"dtype", name_of(tensor.dtype())},
                                     {"shape", tensor.shape()},
                                     {"file", path.empty() ? Json() : Json(path)}};
    if (!path.empty()) continue;
    state_->text += fmt::format("{}: {} ={}\n", name, describe(tensor.dtype(), tensor.shape()),
                                first_values(tensor));
  }
}

void Report::timed(const Timing& timing, const Work& work, const SizeValues& sizes) {
  const double microseconds = timing.median_seconds * 1e6;
  const double gflops = work.operations / timing.median_seconds / 1e9;
  const double gbytes = work.bytes / timing.median_seconds / 1e9;
  Json& json = state_->json;
  json["time_us"] = microseconds;
  json["calls"] = timing.calls;
  json["gflops"] = gflops;
  json["gbytes_per_second"] = gbytes;
  std::string title = state_->title;
  for (const auto& [name, value] : sizes) {
    if (!json["sizes"][name].is_array()) continue;
    json["timed_at"][name] = value;
    title += fmt::format(", at {}={}", name, value);
  }
  state_->text += fmt::format("{}: {}, {:.2f} GFLOP/s, {:.2f} GB/s\n", title,
                              format_time(microseconds), gflops, gbytes);
}

void Report::built(const std::string& library, const std::string& header) {
  state_->json["library"] = library;
  state_->json["header"] = header;
  state_->text += fmt::format("{}: wrote {} and {}\n", state_->title, library, header);
}

void Report::showed(const std::string& stage, const std::string& text) {
  state_->json["stage"] = stage;
  state_->json["source"] = text;
  state_->text = text.empty() || text.ends_with('\n') ? text : text + '\n';
}

void Report::print() const {
  const std::string text =
      state_->as_json ? state_->json.dump(-1, ' ', false, Json::error_handler_t::replace) + '\n'
                      : state_->text;
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    fail("cannot write to standard output: {}", std::strerror(errno));
  }
}

}  // namespace tw::cli
