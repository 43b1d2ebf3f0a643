// Tuned schedules, kept in an SQLite file for the next compile.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "store/records.h"
#include "support/function_ref.h"
#include "target/target.h"

namespace tw {

/// Any number of threads and processes may use one file. No function throws for a fault of the
/// file: one that is damaged, read-only or from a newer release gives a warning and stays as it is.
class Database {
 public:
  using Warn = std::function<void(const std::string&)>;

  /// With an empty `path` it is `$TILEWRIGHT_DB`, else a file in the XDG data folder. Nothing is
  /// opened yet, and only `store` creates the file.
  Database(std::filesystem::path path, Warn warn);

  /// One that finds nothing and stores nothing, and has no file.
  static Database none();
  /// The same file.
  Database without_warnings() const;
  /// The same file, for a machine that is known only by its name. See `Record::from_afar`.
  Database from_afar(bool takes_unchecked) const;

  /// Empty if none was given and the user has no home folder.
  const std::filesystem::path& path() const { return path_; }

  /// Tells the user of a fault in what the file holds.
  void warn(const std::string& message) const;
  /// The same as a function, which must not outlive this.
  Warn warner() const {
    return [this](const std::string& message) { warn(message); };
  }

  /// It finds no record that is still to be checked, unless it was made to take those.
  std::optional<Record> find(const RecordKey& key) const;
  /// The traces of up to `count` records that differ from `key` in their sizes alone, nearest
  /// first.
  std::vector<Trace> nearest(const RecordKey& key, size_t count) const;
  /// By label, those that the searches of any model have settled for the target.
  std::map<std::string, int64_t> graph_decisions(const Target& target) const;
  /// The identity and the threads of each machine with the target's name that has a profile, an
  /// imported record, or any for the target's threads. Those with most threads come first.
  std::vector<std::pair<std::string, int>> machines_like(const Target& target) const;
  /// Those that were fitted to the target, if any were.
  std::optional<Rates> rates(const Target& target) const;

  /// A record that won a race against the stored one, `rival`, replaces it whatever their times.
  /// Any other replaces only a slower one. Returns false if the file could not be written.
  bool store(const RecordKey& key, const Record& record,
             const std::optional<Trace>& rival = {}) const;
  bool store_profile(const ModelProfile& profile) const;
  bool store_rates(const Target& target) const;

 private:
  /// Runs `work`, and turns its failure into a warning.
  bool attempt(std::string_view action, FunctionRef<void()> work) const;

  std::filesystem::path path_;
  Warn warn_;
  bool is_from_afar_ = false;
  bool takes_unchecked_ = false;
};

}  // namespace tw
