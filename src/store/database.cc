#include "store/database.h"

#include "store/database_file.h"
#include "store/environment.h"
#include "support/error.h"

namespace tw {

Database::Database(std::filesystem::path path, Warn warn)
    : path_(std::move(path)), warn_(std::move(warn)) {
  if (path_.empty())
    path_ = user_path("TILEWRIGHT_DB", "XDG_DATA_HOME", ".local/share", "tilewright/tuning.db");
}

Database Database::none() {
  Database database({}, {});
  database.path_.clear();
  return database;
}

Database Database::without_warnings() const {
  Database quiet = *this;
  quiet.warn_ = nullptr;
  return quiet;
}

Database Database::from_afar(bool takes_unchecked) const {
  Database other = *this;
  other.is_from_afar_ = true;
  other.takes_unchecked_ = takes_unchecked;
  return other;
}

void Database::warn(const std::string& message) const {
  if (warn_) warn_(message);
}

bool Database::attempt(std::string_view action, FunctionRef<void()> work) const {
  try {
    work();
    return true;
  } catch (const InternalError&) {
    throw;
  } catch (const std::exception& error) {
    warn(fmt::format("cannot {} the tuning database '{}': {}", action, path_.string(),
                     error.what()));
    return false;
  }
}

std::optional<Record> Database::find(const RecordKey& key) const {
  std::optional<Record> record;
  attempt("read", [&] {
    if (const auto row = DatabaseFile(path_).find(key)) record = row->entry().record;
  });
  if (record) record->from_afar = is_from_afar_ && record->imported;
  if (!record || record->checked || takes_unchecked_) return record;
  warn(
      fmt::format("a schedule of '{}' was imported, and is not used until 'tilewright db check' "
                  "has run it",
                  kernel_name(key)));
  return {};
}

std::vector<Trace> Database::nearest(const RecordKey& key, size_t count) const {
  std::vector<Trace> traces;
  attempt("read", [&] {
    DatabaseFile file(path_);
    for (const int64_t id : file.neighbours(key)) {
      if (traces.size() == count) break;
      attempt("use a record of", [&] {
        const auto row = file.at(id);
        if (row && row->arithmetic() <= key.arithmetic) traces.push_back(row->entry().record.trace);
      });
    }
  });
  return traces;
}

std::map<std::string, int64_t> Database::graph_decisions(const Target& target) const {
  std::map<std::string, int64_t> decisions;
  attempt("read", [&] {
    decisions = DatabaseFile(path_).graph_decisions(identity(target), target.threads);
  });
  return decisions;
}

std::vector<std::pair<std::string, int>> Database::machines_like(const Target& target) const {
  const std::string own = identity(target);
  std::vector<std::pair<std::string, int>> machines;
  // Whoever looks for a record tells of a fault of the file.
  without_warnings().attempt("read", [&] {
    machines = DatabaseFile(path_).machines(own.substr(0, own.find(' ') + 1), target.threads);
  });
  return machines;
}

std::optional<Rates> Database::rates(const Target& target) const {
  std::optional<Rates> rates;
  attempt("read", [&] { rates = DatabaseFile(path_).rates(identity(target), target.threads); });
  return rates;
}

bool Database::store_rates(const Target& target) const {
  return attempt("write",
                 [&] { DatabaseFile(path_).put(identity(target), target.threads, target.rates); });
}

bool Database::store(const RecordKey& key, const Record& record,
                     const std::optional<Trace>& rival) const {
  const Entry entry{key, record};
  return attempt("write", [&] { DatabaseFile(path_).put({&entry, 1}, rival); });
}

bool Database::store_profile(const ModelProfile& profile) const {
  return attempt("write", [&] { DatabaseFile(path_).put(profile); });
}

}  // namespace tw
