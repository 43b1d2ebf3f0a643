// The commands that go through the stored records.
#include <fmt/chrono.h>

#include <set>

#include "api/progress_line.h"
#include "cli/commands.h"
#include "cli/flags.h"
#include "cli/interrupt.h"
#include "cli/outputs.h"
#include "cli/stored.h"
#include "report/page.h"
#include "store/record_json.h"
#include "support/files.h"
#include "support/lists.h"
#include "support/words.h"
#include "tune/check/stored_schedule.h"

namespace tw::cli {
namespace {

using Detail = Stored::Detail;

constexpr int64_t kUsualLimit = 300;

/// Prints records as they come: a table, or one JSON object each.
class Listing {
 public:
  Listing(const Stored& stored, bool json) : stored_(stored), as_json_(json) {}

  void flush() { lines_.flush(); }
  void print(const Entry& entry) {
    const auto& [key, record] = entry;
    if (as_json_) {
      lines_.print(json_line({{"kernel", stored_.name_of(key)},
                              {"sizes", Json::parse(sizes_to_json(key))},
                              {"constants", key.constants},
                              {"strict", key.arithmetic == Arithmetic::strict},
                              {"approximate", key.arithmetic == Arithmetic::approximate},
                              {"target", key.target},
                              {"threads", key.threads},
                              {"best_us", record.best_us},
                              {"default_us", record.default_us},
                              {"trials", record.trials},
                              {"seconds", record.seconds},
                              {"checked", record.checked},
                              {"stored_at", record.stored_at}}));
      return;
    }
    constexpr std::string_view kRow = "{:<19}  {:>9}  {:>6}  {:>6}  {:<38}  {:>7}  {}";
    if (std::exchange(is_first_, false)) {
      lines_.print(fmt::format(kRow, "stored (UTC)", "best", "gain", "trials", "target", "threads",
                               "kernel"));
    }
    std::vector<std::string> words = {stored_.name_of(key), describe_sizes(key)};
    for (const std::string& name : key.constants) words.push_back("const:" + name);
    if (key.arithmetic != Arithmetic::standard) words.emplace_back(name_of(key.arithmetic));
    if (!record.checked) words.emplace_back("(unchecked)");
    std::erase(words, "");
    lines_.print(fmt::format(kRow, printable(record.stored_at), format_time(record.best_us),
                             fmt::format("{:.2f}x", record.default_us / record.best_us),
                             record.trials, printable(key.target), key.threads,
                             printable(joined(words, " "))));
  }

 private:
  const Stored& stored_;
  Lines lines_;
  bool as_json_;
  bool is_first_ = true;
};

/// In the form of `Record::stored_at`.
std::string time_ago(double seconds) {
  const auto now = static_cast<double>(std::time(nullptr));
  return fmt::format("{:%Y-%m-%d %H:%M:%S}",
                     fmt::gmtime(static_cast<std::time_t>(std::max(now - seconds, 0.0))));
}

/// A record for a machine that is unknown here cannot be judged, and is taken to apply.
bool still_applies(const Entry& entry, Stored& stored) {
  const Machine* machine = stored.machine_of(entry.key.target, entry.key.threads);
  if (machine == nullptr || names_foreign_intrinsic(entry.record.trace)) return true;
  try {
    replay_entry(entry, machine->target);
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

void list_records(const Arguments& args) {
  Stored stored(args);
  Listing listing(stored, args.json);
  stored.each_entry(Detail::summary, [&](int64_t, const Entry& entry) { listing.print(entry); });
  listing.flush();
}

void export_records(const Arguments& args) {
  Stored stored(args);
  Lines lines;
  bool is_empty = stored.profiles().empty();
  stored.each_line([&](std::string_view line) {
    lines.print(line);
    is_empty = false;
  });
  if (is_empty) {
    stored.database().warn(fmt::format(
        "'{}' has no records{}, so the export is empty", stored.database().path().string(),
        args.kernel ? fmt::format(" of '{}'", printable(*args.kernel)) : ""));
  }
  for (const auto& [id, profile] : stored.profiles()) lines.print(to_line(profile));
  lines.flush();
}

void prune_records(const Arguments& args) {
  const std::string cutoff =
      args.older_than ? time_ago(parse_duration("--older-than", *args.older_than)) : "";
  const bool by_flags = args.kernel || args.older_than || args.other_machines;
  Stored stored(args);
  const auto is_selected = [&](const RecordKey& key, const std::string& stored_at) {
    return (!args.older_than || stored_at < cutoff) &&
           (!args.other_machines || stored.present_machine_of(key) == nullptr);
  };

  Listing listing(stored, args.json);
  std::vector<int64_t> records;
  std::set<RecordKey> in_profiles;
  for (const auto& [id, profile] : stored.profiles()) {
    for (const ModelProfile::Kernel& kernel : profile.kernels) in_profiles.insert(kernel.key);
  }
  std::set<RecordKey> lost;
  const std::vector<int64_t> damaged = stored.each_entry(
      by_flags ? Detail::summary : Detail::whole, [&](int64_t id, const Entry& entry) {
        if (by_flags ? !is_selected(entry.key, entry.record.stored_at)
                     : still_applies(entry, stored))
          return;
        records.push_back(id);
        if (in_profiles.contains(entry.key)) lost.insert(entry.key);
        if (args.dry_run) listing.print(entry);
      });
  listing.flush();
  if (!by_flags) append(records, damaged);

  // A profile has no date, and is out of date once one of its records has gone. But without its
  // graph decisions, the model would no longer have the kernels of the others.
  std::vector<int64_t> profiles = by_flags ? std::vector<int64_t>() : stored.damaged_profiles();
  for (const auto& [id, profile] : stored.profiles()) {
    const RecordKey machine = {.target = profile.target, .threads = profile.threads};
    const auto is_lost = [&](const auto& kernel) { return lost.contains(kernel.key); };
    if ((by_flags && is_selected(machine, cutoff)) ||
        (profile.decisions.empty() && any_of(profile.kernels, is_lost))) {
      profiles.push_back(id);
    }
  }
  if (!args.dry_run) stored.use([&](DatabaseFile& file) { file.remove(records, profiles); });
  print_result(
      args.json,
      {{"records", records.size()}, {"profiles", profiles.size()}, {"removed", !args.dry_run}},
      fmt::format("{} {} and {}\n", args.dry_run ? "would remove" : "removed",
                  counted(records.size(), "record"), counted(profiles.size(), "profile")));
}

void write_report(const Arguments& args) {
  const int64_t limit = args.limit ? parse_integer("--limit", *args.limit, 1, 100000) : kUsualLimit;
  Stored stored(args);
  ProtectedFiles kept;
  kept.add(stored.database().path(), "the tuning database");
  check_report_path(args.output, kept);
  report::Contents contents = {.source = stored.database().path().filename()};
  const auto add = [&](int64_t, const Entry& entry) {
    contents.is_cut = std::ssize(contents.kernels) == limit;
    if (!contents.is_cut) contents.kernels.push_back({stored.name_of(entry.key), entry});
  };
  stored.each_entry(Detail::whole, add, limit + 1);
  for (const auto& [id, profile] : stored.profiles()) {
    if (std::ssize(contents.models) < limit) contents.models.push_back(profile);
  }
  for (const report::TunedKernel& kernel : contents.kernels) {
    const RecordKey& key = kernel.entry.key;
    const auto [peaks, is_new] = contents.peaks.try_emplace({key.target, key.threads});
    const Machine* machine = stored.present_machine_of(key);
    if (is_new && machine != nullptr) peaks->second = report::measure_peaks(*machine);
  }

  const DeferInterrupt until_written;
  write_files({{args.output, report::render_page(contents)}});
  const size_t kernels = contents.kernels.size();
  const size_t models = contents.models.size();
  std::error_code ignored;
  if (args.json) {
    print_json({{"file", args.output}, {"records", kernels}, {"profiles", models}});
  } else if (std::filesystem::is_regular_file(args.output, ignored)) {
    print_text(fmt::format("wrote {}: {} and {}\n", args.output, counted(kernels, "kernel"),
                           counted(models, "model")));
  }
}

}  // namespace tw::cli
