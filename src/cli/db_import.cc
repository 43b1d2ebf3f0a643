// The commands that run stored schedules before they are trusted.
#include <cerrno>
#include <cstring>
#include <fstream>
#include <iostream>

#include "cli/commands.h"
#include "cli/stored.h"
#include "cli/tensor_files.h"
#include "runtime/process.h"
#include "store/record_json.h"
#include "support/words.h"
#include "tune/check/stored_schedule.h"

namespace tw::cli {
namespace {

/// Records that need no check are written so many at a time.
constexpr size_t kBatch = 2000;

struct Tally {
  size_t checked = 0;
  size_t unchecked = 0;  ///< They are for other machines.
  size_t outranked = 0;
  size_t refused = 0;
  size_t profiles = 0;
};

/// Visits each line that is not blank, with its place.
void each_line(const std::string& path,
               FunctionRef<void(const std::string&, std::string_view)> visit) {
  const bool is_piped = path.empty() || path == "-";
  const std::string name = is_piped ? "<stdin>" : path;
  std::ifstream file;
  if (!is_piped) file.open(path);
  std::istream& stream = is_piped ? std::cin : file;
  if (!stream) fail("cannot read '{}': {}", name, std::strerror(errno));
  std::string line;
  for (int64_t number = 1; std::getline(stream, line); ++number) {
    if (number == 1 && (line.starts_with("\xff\xfe") || line.starts_with("\xfe\xff"))) {
      fail("{}: it is UTF-16; save it as UTF-8", name);
    }
    if (number == 1 && line.starts_with("SQLite format 3"))
      fail("{}: it is a database; give what 'tilewright db export --db FILE' prints", name);
    if (line.find_first_not_of(" \t\r") != std::string::npos)
      visit(fmt::format("{}:{}", name, number), line);
  }
  if (stream.bad()) fail("cannot read '{}': {}", name, std::strerror(errno));
}

class Inspector {
 public:
  explicit Inspector(const Arguments& args) : args_(args), stored_(args) {
    const TensorFiles files("--in", args.inputs);
    inputs_ = read_named(files.by_name);
    inputs_.merge(read_archives(files.archives, std::nullopt));
  }

  /// Checks the records of the file. With `stores`, it also keeps them and the profiles.
  void read_file(bool stores) {
    each_line(args_.file, [&](const std::string& place, std::string_view line) {
      std::variant<Entry, ModelProfile> read;
      try {
        read = from_line(line);
      } catch (const Error& error) {
        refuse(place, error.what());
        return;
      }
      const auto* entry = std::get_if<Entry>(&read);
      if (!stores) {
        if (entry != nullptr) passes(place, *entry);
      } else if (entry != nullptr) {
        take(place, *entry);
      } else {
        stored_.use([&](DatabaseFile& file) {
          const bool is_kept = file.put(std::get<ModelProfile>(read), /*unless_slower=*/true);
          ++(is_kept ? tally_.profiles : tally_.outranked);
        });
      }
    });
    flush();
  }

  void check_stored() {
    stored_.each_entry(Stored::Detail::whole, [&](int64_t id, const Entry& entry) {
      if (!entry.record.checked && passes(fmt::format("record {}", id), entry)) trust(entry);
    });
  }

  /// Throws an `Error` at the end if anything was refused.
  void finish() const {
    const auto [checked, unchecked, outranked, refused, profiles] = tally_;
    std::string text = counted(checked, "record") + " passed the checks";
    if (unchecked > 0) text += fmt::format("; {} for other machines, not run", unchecked);
    if (outranked > 0) text += fmt::format("; {} no faster than what is stored", outranked);
    if (profiles > 0) text += "; " + counted(profiles, "profile");
    const Json json = {{"checked", checked},
                       {"unchecked", unchecked},
                       {"outranked", outranked},
                       {"refused", refused},
                       {"profiles", profiles}};
    print_result(args_.json, json, text + '\n');
    if (refused > 0)
      fail("{} refused; the first is {}", counted(refused, "record"), first_refusal_);
  }

 private:
  void take(const std::string& place, Entry entry) {
    if (stored_.present_machine_of(entry.key) == nullptr) {
      batch_.push_back(std::move(entry));
      if (batch_.size() == kBatch) flush();
      return;
    }
    entry.record.checked = true;
    bool is_wanted = false;
    stored_.use([&](DatabaseFile& file) { is_wanted = file.would_keep(entry.key, entry.record); });
    if (!is_wanted) {
      ++tally_.outranked;
    } else if (passes(place, entry)) {
      trust(std::move(entry));
    }
  }

  void flush() {
    if (batch_.empty()) return;
    stored_.use([&](DatabaseFile& file) {
      const size_t kept = file.put(batch_);
      tally_.unchecked += kept;
      tally_.outranked += batch_.size() - kept;
    });
    batch_.clear();
  }

  void trust(Entry entry) {
    entry.record.checked = true;
    stored_.use([&](DatabaseFile& file) { file.put({&entry, 1}); });
  }

  bool passes(const std::string& place, const Entry& entry) {
    const Machine* machine = stored_.present_machine_of(entry.key);
    if (machine == nullptr) {
      ++tally_.unchecked;
      return false;
    }
    TuneOptions options = {.worker = {find_worker().string()}, .device = machine->device};
    for (const auto& [name, tensor] : inputs_) options.tensors[name] = tensor.view();
    try {
      if (const auto fault = check_entry(entry, machine->target, options)) {
        fail("{}: {}", name_of(fault->kind), fault->detail);
      }
    } catch (const Error& error) {
      refuse(place, fmt::format("the schedule of '{}': {}", kernel_name(entry.key), error.what()));
      return false;
    }
    ++tally_.checked;
    return true;
  }

  void refuse(const std::string& place, const std::string& why) {
    const std::string message = fmt::format("{}: {}", place, printable(why));
    if (tally_.refused++ == 0) {
      first_refusal_ = message;
    } else {
      stored_.database().warn(message);
    }
  }

  const Arguments& args_;
  Stored stored_;
  std::map<std::string, Tensor> inputs_;
  std::vector<Entry> batch_;
  Tally tally_;
  std::string first_refusal_;
};

}  // namespace

void import_records(const Arguments& args) {
  Inspector inspector(args);
  inspector.read_file(/*stores=*/true);
  inspector.finish();
}

void check_records(const Arguments& args) {
  Inspector inspector(args);
  if (args.file.empty()) {
    inspector.check_stored();
  } else {
    inspector.read_file(/*stores=*/false);
  }
  inspector.finish();
}

}  // namespace tw::cli
