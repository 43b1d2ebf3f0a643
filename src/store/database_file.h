// The tuning database's SQLite file, in each version of its format.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "store/records.h"
#include "store/sqlite.h"
#include "support/error.h"
#include "support/function_ref.h"
#include "target/target.h"

namespace tw {

/// Every method throws an `Error` for a fault of the file. Reading never changes it; the first
/// write brings an older format up to date, in the same transaction.
class DatabaseFile {
 public:
  static constexpr int64_t kFormatVersion = 3;

  /// One record cannot be read.
  class Damaged : public Error {
   public:
    using Error::Error;
  };

  /// A record that has not been decoded yet, so that a damaged one spoils no other.
  class Row {
   public:
    explicit Row(SqlRow columns) : columns_(std::move(columns)) {}

    int64_t id() const;
    std::string kernel() const;
    Arithmetic arithmetic() const;
    /// Without the trace and the history, which take most of the time. Both throw `Damaged`.
    Entry summary() const;
    Entry entry() const;
    /// What `to_line` gives for its entry. From a page `for_lines`, a trace that is sound JSON is
    /// only copied, and its steps are left for whoever reads the line to judge.
    std::string line(const Entry& summary) const;

   private:
    SqlRow columns_;
  };

  /// One that does not exist reads as empty, and is only created by a write.
  explicit DatabaseFile(std::filesystem::path path);

  std::optional<Row> find(const RecordKey& key);
  /// The ids of the records that differ from `key` in their sizes alone, nearest first.
  std::vector<int64_t> neighbours(const RecordKey& key);
  std::optional<Row> at(int64_t id);
  /// Some of the records that were written before the one with that id, the latest first.
  std::vector<Row> page(std::optional<int64_t> before, bool for_lines = false);
  /// As `from_line` reads them, the latest first, each with its id.
  std::vector<std::pair<int64_t, std::string>> profiles();
  /// Those of all the profiles for that target. Of two for one label, the later counts.
  std::map<std::string, int64_t> graph_decisions(const std::string& target, int threads);
  /// As `Database::machines_like`, for the targets that begin with `prefix`.
  std::vector<std::pair<std::string, int>> machines(const std::string& prefix, int threads);
  std::optional<Rates> rates(const std::string& target, int threads);

  /// Whether the record outranks what its key has. A checked one outranks an unchecked one, and
  /// otherwise the faster wins. But times from different runs cannot be compared closely, so a
  /// record always outranks `rival`, which it has raced.
  bool would_keep(const RecordKey& key, const Record& record,
                  const std::optional<Trace>& rival = {});
  /// Writes those that it would keep, all or none, and returns their number.
  size_t put(std::span<const Entry> entries, const std::optional<Trace>& rival = {});
  /// It replaces the profile of the same model, sizes, target and threads. Returns whether it did.
  bool put(const ModelProfile& profile, bool unless_slower = false);
  void put(const std::string& target, int threads, const Rates& rates);
  /// Removes all or none, by their ids. Later records take their room in the file.
  void remove(std::span<const int64_t> records, std::span<const int64_t> profiles);

 private:
  int64_t version();
  /// No rows if the file holds nothing yet.
  std::vector<SqlRow> read(const std::string& sql, const std::vector<SqlValue>& values = {});
  std::vector<Row> select(std::string_view condition, const std::vector<SqlValue>& values,
                          bool for_lines = false);
  void migrate(int64_t from);
  void write(FunctionRef<void()> work);

  std::filesystem::path path_;
  std::optional<Sqlite> file_;
};

}  // namespace tw
