#include "tune/database.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <nlohmann/json.hpp>

#include "support/error.h"
#include "support/hash.h"
#include "tune/sqlite.h"

namespace tw {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;
using Sizes = std::map<std::string, int64_t>;

constexpr int64_t kApplicationId = 0x54574442;  // "TWDB"
constexpr int64_t kFormatVersion = 1;

// The hash keeps the kernel's long text out of the index; a match still compares the text.
constexpr const char* kSchema = R"(
  CREATE TABLE records (
    kernel_hash INTEGER NOT NULL,
    kernel TEXT NOT NULL,
    constants TEXT NOT NULL,
    strict INTEGER NOT NULL,
    target TEXT NOT NULL,
    threads INTEGER NOT NULL,
    sizes TEXT NOT NULL,
    trace TEXT NOT NULL,
    best_us REAL NOT NULL,
    default_us REAL NOT NULL,
    trials INTEGER NOT NULL,
    seconds REAL NOT NULL,
    stored_at TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP,
    UNIQUE (kernel_hash, constants, strict, target, threads, sizes)
  ))";

/// Matches the values of `family_of`.
constexpr const char* kSameFamily =
    "kernel_hash = ? AND kernel = ? AND constants = ? AND strict = ? "
    "AND target = ? AND threads = ?";

/// The key but for its sizes.
std::vector<SqlValue> family_of(const RecordKey& key) {
  return {static_cast<int64_t>(hash_text(key.kernel)),
          key.kernel,
          Json(key.constants).dump(),
          int64_t{key.strict},
          key.target,
          int64_t{key.threads}};
}

Json sizes_of(const RecordKey& key) {
  Json sizes = key.sizes;
  for (const auto& [name, part] : key.ranges) {
    sizes[name] = {{"range", {part.lo, part.hi}}, {"up_to", part.up_to}};
  }
  return sizes;
}

/// An open size counts as the greatest that the record is for.
Sizes greatest(const Json& sizes) {
  Sizes values;
  for (const auto& [name, size] : sizes.get<Json::object_t>()) {
    values[name] = (size.is_object() ? size.at("up_to") : size).get<int64_t>();
  }
  return values;
}

std::vector<SqlValue> values_of(const RecordKey& key) {
  std::vector<SqlValue> values = family_of(key);
  values.emplace_back(sizes_of(key).dump());
  return values;
}

fs::path from_environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

fs::path default_path() {
  if (fs::path chosen = from_environment("TILEWRIGHT_DB"); !chosen.empty()) return chosen;
  fs::path data = from_environment("XDG_DATA_HOME");
  if (!data.is_absolute()) {
    if (from_environment("HOME").empty()) return {};
    data = from_environment("HOME") / ".local" / "share";
  }
  return data / "tilewright" / "tuning.db";
}

/// Whether the file holds our table; false if it holds nothing yet. Anything else is an `Error`.
bool has_schema(Sqlite& file) {
  const SqlRow header =
      file.query(
              "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master) "
              "FROM pragma_application_id, pragma_user_version")
          .at(0);
  const auto id = std::get<int64_t>(header[0]);
  const auto version = std::get<int64_t>(header[1]);
  if (id == 0 && std::get<int64_t>(header[2]) == 0) return false;
  if (id != kApplicationId) fail("it is some other program's database");
  if (version > kFormatVersion) {
    fail("its format, {}, is newer than this release's, {}", version, kFormatVersion);
  }
  return true;
}

void create_schema(Sqlite& file) {
  file.query(kSchema);
  file.query(fmt::format("PRAGMA application_id = {}", kApplicationId));
  file.query(fmt::format("PRAGMA user_version = {}", kFormatVersion));
}

/// Empty if there is no file yet.
std::vector<SqlRow> read_rows(const fs::path& path, const std::string& sql,
                              const std::vector<SqlValue>& values) {
  if (path.empty() || !fs::exists(path)) return {};
  Sqlite file(path, Sqlite::Mode::existing);
  return has_schema(file) ? file.query(sql, values) : std::vector<SqlRow>();
}

std::string select_record() {
  return fmt::format(
      "SELECT trace, best_us, default_us, trials, seconds FROM records WHERE {} AND sizes = ?",
      kSameFamily);
}

template <class T>
const T& field(const SqlRow& row, size_t column) {
  const T* value = std::get_if<T>(&row.at(column));
  if (value == nullptr) fail("a record's field has the wrong type");
  return *value;
}

Record record_of(const SqlRow& row) {
  return {Trace::from_json(field<std::string>(row, 0)), field<double>(row, 1),
          field<double>(row, 2), static_cast<int>(field<int64_t>(row, 3)), field<double>(row, 4)};
}

bool outranks(const Record& record, const std::optional<Trace>& rival, const SqlRow& stored) {
  try {
    const Record old = record_of(stored);
    return record.best_us < old.best_us || (rival && rival->to_json() == old.trace.to_json());
  } catch (const Error&) {
    return true;  // What cannot be read is of no use to anyone who shares this format.
  }
}

/// Sizes are as far apart as their ratios are from 1.
double distance(const Sizes& a, const Sizes& b) {
  double sum = 0;
  for (const auto& [name, size] : a) {
    const auto other = b.find(name);
    const int64_t other_size = other != b.end() ? std::max<int64_t>(other->second, 0) : 0;
    sum += std::abs(std::log1p(static_cast<double>(size)) -
                    std::log1p(static_cast<double>(other_size)));
  }
  return sum;
}

}  // namespace

Database::Database(fs::path path, Warn warn)
    : path_(path.empty() ? default_path() : std::move(path)), warn_(std::move(warn)) {}

Database Database::none() {
  Database database({}, {});
  database.path_.clear();
  return database;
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
    for (const SqlRow& row : read_rows(path_, select_record(), values_of(key)))
      record = record_of(row);
  });
  return record;
}

std::vector<Trace> Database::nearest(const RecordKey& key, size_t count) const {
  std::vector<SqlRow> rows;
  attempt("read", [&] {
    rows = read_rows(
        path_,
        fmt::format("SELECT sizes, trace FROM records WHERE {} AND sizes != ? ORDER BY sizes",
                    kSameFamily),
        values_of(key));
  });
  std::multimap<double, const SqlRow*> by_distance;
  for (const SqlRow& row : rows) {
    attempt("use a record of", [&] {
      by_distance.emplace(
          distance(greatest(sizes_of(key)), greatest(Json::parse(field<std::string>(row, 0)))),
          &row);
    });
  }
  std::vector<Trace> traces;
  for (const auto& entry : by_distance) {
    if (traces.size() == count) break;
    attempt("use a record of",
            [&] { traces.push_back(Trace::from_json(field<std::string>(*entry.second, 1))); });
  }
  return traces;
}

bool Database::store(const RecordKey& key, const Record& record,
                     const std::optional<Trace>& rival) const {
  return attempt("write", [&] {
    if (path_.empty()) fail("there is no home folder; set TILEWRIGHT_DB");
    if (path_.has_parent_path()) fs::create_directories(path_.parent_path());
    Sqlite file(path_, Sqlite::Mode::create);
    // The write lock is taken first, so that what is read below still holds at the commit.
    file.query("BEGIN IMMEDIATE");
    if (!has_schema(file)) create_schema(file);
    std::vector<SqlValue> values = values_of(key);
    const std::vector<SqlRow> stored = file.query(select_record(), values);
    if (!stored.empty() && !outranks(record, rival, stored[0])) return;
    values.insert(values.end(), {record.trace.to_json(), record.best_us, record.default_us,
                                 int64_t{record.trials}, record.seconds});
    file.query(
        "INSERT OR REPLACE INTO records (kernel_hash, kernel, constants, strict, "
        "target, threads, sizes, trace, best_us, default_us, trials, seconds) "
        "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        values);
    file.query("COMMIT");
  });
}

}  // namespace tw
