// The tuning database as its commands see it: a fault of the file is an error, not a warning.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "api/machine.h"
#include "cli/console.h"
#include "store/database.h"
#include "store/database_file.h"

namespace tw::cli {

class Stored {
 public:
  /// `--kernel` selects the records of that kernel, and the profile and records of that model.
  explicit Stored(const Arguments& args);

  const Database& database() const { return database_; }
  /// Names the file in the `Error` of what `work` does with it.
  void use(FunctionRef<void(DatabaseFile&)> work);

  using Profile = std::pair<int64_t, ModelProfile>;  ///< With its id.
  /// The selected ones that can be read.
  const std::vector<Profile>& profiles() const { return profiles_; }
  const std::vector<int64_t>& damaged_profiles() const { return damaged_profiles_; }

  enum class Detail : uint8_t { summary, whole };
  /// Visits the selected records, the latest first, and no more than `most`. It warns of each
  /// that is damaged, and returns their ids.
  std::vector<int64_t> each_entry(Detail detail, FunctionRef<void(int64_t id, const Entry&)> visit,
                                  int64_t most = INT64_MAX);

  /// The same for their lines of an export.
  void each_line(FunctionRef<void(std::string_view)> visit);

  /// For a model's kernel it is the model's name and the kernel's label.
  std::string name_of(const RecordKey& key) const;
  /// Null if the target cannot be described from this computer.
  const Machine* machine_of(const std::string& target, int threads);
  /// Null unless this computer can run the key's target.
  const Machine* present_machine_of(const RecordKey& key);

 private:
  /// It is given each row's summary.
  using RowVisit = FunctionRef<void(const DatabaseFile::Row&, const Entry&)>;
  std::vector<int64_t> each_row(RowVisit visit, int64_t most, bool for_lines);

  Database database_;
  std::optional<std::string> selected_;
  std::optional<DatabaseFile> file_;
  std::vector<Profile> profiles_;
  std::vector<int64_t> damaged_profiles_;
  std::map<std::string, std::string> labels_;  ///< By a kernel's text.
  std::map<std::pair<std::string, int>, std::optional<Machine>> machines_;
};

}  // namespace tw::cli
