#include "store/database_file.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "schedule/trace_json.h"
#include "store/record_json.h"
#include "support/error.h"
#include "support/hash.h"
#include "support/lists.h"

namespace tw {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kApplicationId = 0x54574442;  // "TWDB"
constexpr int kPageRows = 64;

/// The oldest format that was released. A new file starts as one, and is migrated as any other is.
/// Neither this nor a migration may ever change, and tests/data has a file of each version.
///
/// The hash keeps the kernel's long text out of the index; a match still compares the text.
constexpr int64_t kFirstVersion = 2;
constexpr const char* kFirstTables = R"(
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
      checked INTEGER NOT NULL DEFAULT 1,
      history TEXT NOT NULL DEFAULT '{}',
      UNIQUE (kernel_hash, constants, strict, target, threads, sizes)
    );
    CREATE TABLE profiles (
      name TEXT NOT NULL,
      sizes TEXT NOT NULL,
      target TEXT NOT NULL,
      threads INTEGER NOT NULL,
      profile TEXT NOT NULL,
      UNIQUE (name, sizes, target, threads)
    ))";

/// It is made when a machine is first fitted.
constexpr const char* kMachinesTable = R"(
    CREATE TABLE IF NOT EXISTS machines (
      target TEXT NOT NULL,
      threads INTEGER NOT NULL,
      near_bandwidth REAL NOT NULL,
      far_bandwidth REAL NOT NULL,
      team_cycles REAL NOT NULL,
      UNIQUE (target, threads)
    ))";

/// Version 2 had no approximate level, and kept such schedules at the standard one. Only this
/// primitive could need it then, so no other trace has to be parsed to tell its level.
constexpr const char* kFirstApproximation = "\"winograd\"";

enum Column : uint8_t {
  kId,
  kKernel,
  kConstants,
  kStrict,
  kTarget,
  kThreads,
  kSizes,
  kTrace,
  kBestUs,
  kDefaultUs,
  kTrials,
  kSeconds,
  kStoredAt,
  kChecked,
  kHistory,
  kDefaultHash,
  kIsJson,  ///< Whether the trace and the history are known to be.
};
constexpr const char* kFirstColumns =
    "kernel, constants, strict, target, threads, sizes, trace, best_us, default_us, trials, "
    "seconds, stored_at, checked, history";

/// As the column `checked` has it.
enum Provenance : uint8_t { kUnchecked, kTunedHere, kImportedAndChecked };

int64_t provenance_of(const Record& record) {
  if (!record.checked) return kUnchecked;
  return record.imported ? kImportedAndChecked : kTunedHere;
}

/// As the column `strict` has it.
int64_t strictness(Arithmetic level) {
  if (level == Arithmetic::standard) return 0;
  return level == Arithmetic::strict ? 1 : -1;
}

Arithmetic level_of(int64_t strictness) {
  if (strictness == 0) return Arithmetic::standard;
  return strictness > 0 ? Arithmetic::strict : Arithmetic::approximate;
}

/// Matches the values of `settings_of`, from the index alone.
constexpr const char* kSameSettings =
    "constants = ? AND strict IN (?, ?) AND target = ? AND threads = ?";

/// The key but for its kernel and its sizes. An approximate one takes in the standard level.
std::vector<SqlValue> settings_of(const RecordKey& key) {
  return {names_to_json(key.constants), strictness(key.arithmetic),
          strictness(std::min(key.arithmetic, Arithmetic::standard)), key.target,
          int64_t{key.threads}};
}

int64_t kernel_hash(const RecordKey& key) { return static_cast<int64_t>(hash_text(key.kernel)); }

/// A kernel's text up to its definitions. It is indexed.
constexpr const char* kSignature = "substr(kernel, 1, instr(kernel, '{'))";

template <class T>
const T& field(const SqlRow& row, size_t column) {
  const T* value = std::get_if<T>(&row.at(column));
  if (value == nullptr) fail("a record's field has the wrong type");
  return *value;
}

double time_in(const SqlRow& row, Column column) {
  const double time = field<double>(row, column);
  if (!std::isfinite(time) || time <= 0) fail("a record has the impossible time {}", time);
  return time;
}

/// An open size counts as the greatest that the record is for.
std::map<std::string, int64_t> greatest_sizes(RecordKey key) {
  for (const auto& [name, part] : key.ranges) key.sizes[name] = part.up_to;
  return key.sizes;
}

/// Sizes are as far apart as their ratios are from 1. Those that cannot be read are farthest.
double distance(const std::map<std::string, int64_t>& ours, const SqlRow& row, size_t column) {
  RecordKey other;
  try {
    sizes_from_json(field<std::string>(row, column), other);
  } catch (const Error&) {
    return std::numeric_limits<double>::infinity();
  }
  auto theirs = greatest_sizes(std::move(other));
  double sum = 0;
  for (const auto& [name, size] : ours) {
    sum += std::abs(std::log1p(static_cast<double>(size)) -
                    std::log1p(static_cast<double>(theirs[name])));
  }
  return sum;
}

}  // namespace

int64_t DatabaseFile::Row::id() const { return field<int64_t>(columns_, kId); }

std::string DatabaseFile::Row::kernel() const {
  const auto* text = std::get_if<std::string>(&columns_.at(kKernel));
  return text != nullptr ? *text : "";  // `entry` tells of the damage.
}

Arithmetic DatabaseFile::Row::arithmetic() const {
  const Arithmetic stated = level_of(field<int64_t>(columns_, kStrict));
  try {
    const auto& trace = field<std::string>(columns_, kTrace);
    if (!field<std::string>(columns_, kDefaultHash).empty() ||
        trace.find(kFirstApproximation) == std::string::npos) {
      return stated;
    }
    return key_for({.arithmetic = stated}, Trace::from_json(trace)).arithmetic;
  } catch (const Error&) {
    return stated;  // `entry` tells of the damage.
  }
}

Entry DatabaseFile::Row::summary() const try {
  Entry entry{{.kernel = field<std::string>(columns_, kKernel),
               .constants = names_from_json(field<std::string>(columns_, kConstants)),
               .arithmetic = arithmetic(),
               .target = field<std::string>(columns_, kTarget),
               .threads = static_cast<int>(field<int64_t>(columns_, kThreads))},
              {.best_us = time_in(columns_, kBestUs),
               .default_us = time_in(columns_, kDefaultUs),
               .trials = static_cast<int>(field<int64_t>(columns_, kTrials)),
               .seconds = field<double>(columns_, kSeconds),
               .checked = field<int64_t>(columns_, kChecked) != kUnchecked,
               .stored_at = field<std::string>(columns_, kStoredAt),
               .default_hash = field<std::string>(columns_, kDefaultHash),
               .imported = field<int64_t>(columns_, kChecked) != kTunedHere}};
  sizes_from_json(field<std::string>(columns_, kSizes), entry.key);
  return entry;
} catch (const Error& error) {
  throw Damaged(error.what());
}

Entry DatabaseFile::Row::entry() const try {
  Entry entry = summary();
  entry.record.trace = Trace::from_json(field<std::string>(columns_, kTrace));
  entry.record.history = history_from_json(field<std::string>(columns_, kHistory));
  return entry;
} catch (const Error& error) {
  throw Damaged(error.what());
}

std::string DatabaseFile::Row::line(const Entry& summary) const {
  const auto* trace = std::get_if<std::string>(&columns_.at(kTrace));
  const auto* history = std::get_if<std::string>(&columns_.at(kHistory));
  const bool can_copy = columns_.at(kIsJson) == SqlValue(int64_t{1}) && trace != nullptr &&
                        has_trace_frame(*trace) && history != nullptr &&
                        history->starts_with(R"({"progress":)") &&
                        history->find('\n') == std::string::npos;
  return can_copy ? to_line(summary, *history, *trace) : to_line(entry());
}

DatabaseFile::DatabaseFile(fs::path path) : path_(std::move(path)) {
  if (!path_.empty() && fs::exists(path_)) file_.emplace(path_, Sqlite::Mode::existing);
}

/// 0 if the file holds nothing yet. It is asked each time, since another process may migrate it.
int64_t DatabaseFile::version() {
  if (!file_) return 0;
  const SqlRow header =
      file_
          ->query(
              "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master) "
              "FROM pragma_application_id, pragma_user_version")
          .at(0);
  const auto id = field<int64_t>(header, 0);
  const auto version = field<int64_t>(header, 1);
  if (id == 0 && field<int64_t>(header, 2) == 0) return 0;
  if (id != kApplicationId) fail("it is some other program's database");
  if (version < kFirstVersion) fail("its format, {}, is that of no release", version);
  if (version > kFormatVersion) {
    fail("its format, {}, is newer than this release's, {}", version, kFormatVersion);
  }
  return version;
}

std::vector<SqlRow> DatabaseFile::read(const std::string& sql,
                                       const std::vector<SqlValue>& values) {
  return version() == 0 ? std::vector<SqlRow>() : file_->query(sql, values);
}

std::vector<DatabaseFile::Row> DatabaseFile::select(std::string_view condition,
                                                    const std::vector<SqlValue>& values,
                                                    bool for_lines) {
  const int64_t found = version();
  if (found == 0) return {};
  std::vector<Row> rows;
  for (SqlRow& row : file_->query(
           fmt::format("SELECT rowid AS id, {}, {}, {} FROM records WHERE {}", kFirstColumns,
                       found == kFirstVersion ? "''" : "default_hash",
                       for_lines ? "json_valid(trace) AND json_valid(history)" : "0", condition),
           values)) {
    rows.emplace_back(std::move(row));
  }
  return rows;
}

std::optional<DatabaseFile::Row> DatabaseFile::find(const RecordKey& key) {
  const auto rows_where = [&](std::string_view column, SqlValue value) {
    std::vector<SqlValue> values = settings_of(key);
    values.insert(values.end(), {sizes_to_json(key), std::move(value)});
    return filtered(
        select(fmt::format("{} AND sizes = ? AND {} = ? ORDER BY id DESC", kSameSettings, column),
               values),
        [&](const Row& row) { return row.arithmetic() == key.arithmetic; });
  };
  for (Row& row : rows_where("kernel_hash", kernel_hash(key))) {
    if (row.kernel() == key.kernel) return std::move(row);
  }
  for (Row& row : rows_where(kSignature, key.kernel.substr(0, key.kernel.find('{') + 1))) {
    if (is_same_program(row.kernel(), key.kernel)) return std::move(row);
  }
  return {};
}

std::vector<int64_t> DatabaseFile::neighbours(const RecordKey& key) {
  std::vector<SqlValue> values = settings_of(key);
  values.insert(values.end(), {kernel_hash(key), sizes_to_json(key)});
  const auto ours = greatest_sizes(key);
  auto ranked = mapped(
      read(fmt::format(
               "SELECT rowid, sizes FROM records WHERE {} AND kernel_hash = ? AND sizes != ?",
               kSameSettings),
           values),
      [&](const SqlRow& row) { return std::pair(distance(ours, row, 1), field<int64_t>(row, 0)); });
  std::ranges::sort(ranked);
  return mapped(ranked, [](const auto& neighbour) { return neighbour.second; });
}

std::optional<DatabaseFile::Row> DatabaseFile::at(int64_t id) {
  std::vector<Row> rows = select("id = ?", {id});
  return rows.empty() ? std::nullopt : std::optional(std::move(rows[0]));
}

std::vector<DatabaseFile::Row> DatabaseFile::page(std::optional<int64_t> before, bool for_lines) {
  return select("id < ? ORDER BY id DESC LIMIT ?",
                {before.value_or(std::numeric_limits<int64_t>::max()), int64_t{kPageRows}},
                for_lines);
}

std::vector<std::pair<int64_t, std::string>> DatabaseFile::profiles() {
  return mapped(read("SELECT rowid, profile FROM profiles ORDER BY rowid DESC"),
                [](const SqlRow& row) {
                  return std::pair(field<int64_t>(row, 0), field<std::string>(row, 1));
                });
}

std::map<std::string, int64_t> DatabaseFile::graph_decisions(const std::string& target,
                                                             int threads) {
  std::map<std::string, int64_t> decisions;
  for (const SqlRow& row :
       read("SELECT key, value FROM profiles, "
            "json_each(iif(json_valid(profile), profile, '{}'), '$.decisions') "
            "WHERE target = ? AND threads = ? AND typeof(key) = 'text' AND type = 'integer' "
            // Of searches that disagree, the one that found the fastest model counts.
            "ORDER BY iif(json_valid(profile), json_extract(profile, '$.best_us'), 0) DESC, "
            "profiles.rowid",
            {target, int64_t{threads}})) {
    decisions[field<std::string>(row, 0)] = field<int64_t>(row, 1);
  }
  return decisions;
}

std::vector<std::pair<std::string, int>> DatabaseFile::machines(const std::string& prefix,
                                                                int threads) {
  // The inner query reads only the index.
  return mapped(read("SELECT target, threads FROM records WHERE rowid IN "
                     "(SELECT rowid FROM records WHERE instr(target, ?1) = 1) "
                     "AND (threads = ?2 OR checked != ?3) UNION "
                     "SELECT target, threads FROM profiles WHERE instr(target, ?1) = 1 "
                     "ORDER BY threads DESC, target",
                     {prefix, int64_t{threads}, int64_t{kTunedHere}}),
                [](const SqlRow& row) {
                  return std::pair(field<std::string>(row, 0),
                                   static_cast<int>(field<int64_t>(row, 1)));
                });
}

std::optional<Rates> DatabaseFile::rates(const std::string& target, int threads) {
  if (read("SELECT 1 FROM sqlite_master WHERE name = ?", {"machines"}).empty()) return std::nullopt;
  const std::vector<SqlRow> rows = file_->query(
      "SELECT near_bandwidth, far_bandwidth, team_cycles FROM machines "
      "WHERE target = ? AND threads = ?",
      {target, int64_t{threads}});
  if (rows.empty()) return std::nullopt;
  const auto rate = [&](size_t column) {
    const double value = field<double>(rows[0], column);
    if (!std::isfinite(value) || value <= 0) fail("a machine has the impossible rate {}", value);
    return value;
  };
  return Rates{rate(0), rate(1), rate(2)};
}

void DatabaseFile::migrate(int64_t from) {
  if (from == 0) file_->run(kFirstTables);
  file_->run("ALTER TABLE records ADD COLUMN default_hash TEXT NOT NULL DEFAULT ''");
  file_->run(fmt::format("PRAGMA application_id = {}; PRAGMA user_version = {}", kApplicationId,
                         kFormatVersion));
  for (const Row& row : select("instr(trace, ?) > 0", {kFirstApproximation})) {
    file_->query("UPDATE records SET strict = ? WHERE rowid = ?",
                 {strictness(row.arithmetic()), row.id()});
  }
  file_->run(fmt::format("CREATE INDEX spellings ON records ({}, sizes)", kSignature));
}

void DatabaseFile::write(FunctionRef<void()> work) {
  if (path_.empty()) fail("there is no home folder; set TILEWRIGHT_DB");
  if (!file_) {
    if (path_.has_parent_path()) fs::create_directories(path_.parent_path());
    file_.emplace(path_, Sqlite::Mode::create);
  }
  file_->transaction([&] {
    if (const int64_t found = version(); found < kFormatVersion) migrate(found);
    work();
  });
}

bool DatabaseFile::would_keep(const RecordKey& key, const Record& record,
                              const std::optional<Trace>& rival) {
  const std::optional<Row> stored = find(key);
  if (!stored) return true;
  try {
    const Record old = stored->entry().record;
    if (record.checked != old.checked) return record.checked;
    return record.best_us < old.best_us || (rival && rival->to_json() == old.trace.to_json());
  } catch (const Damaged&) {
    return true;  // What cannot be read is of no use to anyone who shares this format.
  }
}

size_t DatabaseFile::put(std::span<const Entry> entries, const std::optional<Trace>& rival) {
  size_t count = 0;
  write([&] {
    for (const auto& [given, record] : entries) {
      const RecordKey key = key_for(given, record.trace);
      if (!would_keep(key, record, rival)) continue;
      // The new row gets its id before the old one goes, so `remove` cannot mistake it for that.
      file_->query(
          fmt::format("INSERT OR REPLACE INTO records (kernel_hash, {}, default_hash) VALUES "
                      "(?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, "
                      "coalesce(nullif(?, ''), CURRENT_TIMESTAMP), ?, ?, ?)",
                      kFirstColumns),
          {kernel_hash(key), key.kernel, names_to_json(key.constants), strictness(key.arithmetic),
           key.target, int64_t{key.threads}, sizes_to_json(key), record.trace.to_json(),
           record.best_us, record.default_us, int64_t{record.trials}, record.seconds,
           record.stored_at, provenance_of(record), history_to_json(record.history),
           record.default_hash});
      ++count;
    }
  });
  return count;
}

bool DatabaseFile::put(const ModelProfile& profile, bool unless_slower) {
  // Many models have one name, so their kernels tell them apart.
  uint64_t kernels = 0;
  for (const ModelProfile::Kernel& kernel : profile.kernels) {
    kernels += hash_text(fmt::format("{} {} {}", kernel.key.kernel, sizes_to_json(kernel.key),
                                     strictness(kernel.key.arithmetic)));
  }
  const std::string name = fmt::format("{} {:016x}", profile.name, kernels);
  const std::string sizes = sizes_to_json({.sizes = profile.sizes});
  const int64_t threads = profile.threads;
  bool is_kept = true;
  write([&] {
    is_kept = !unless_slower ||
              file_
                  ->query(
                      "SELECT 1 FROM profiles WHERE name = ? AND sizes = ? AND target = ? AND "
                      "threads = ? AND iif(json_valid(profile), json_extract(profile, "
                      "'$.best_us'), NULL) < ?",
                      {name, sizes, profile.target, threads, profile.best_us})
                  .empty();
    if (!is_kept) return;
    file_->query("INSERT OR REPLACE INTO profiles VALUES (?, ?, ?, ?, ?)",
                 {name, sizes, profile.target, threads, to_line(profile)});
  });
  return is_kept;
}

void DatabaseFile::put(const std::string& target, int threads, const Rates& rates) {
  write([&] {
    file_->run(kMachinesTable);
    file_->query(
        "INSERT OR REPLACE INTO machines VALUES (?, ?, ?, ?, ?)",
        {target, int64_t{threads}, rates.near_bandwidth, rates.far_bandwidth, rates.team_cycles});
  });
}

void DatabaseFile::remove(std::span<const int64_t> records, std::span<const int64_t> profiles) {
  if (records.empty() && profiles.empty()) return;
  write([&] {
    for (const int64_t id : records) file_->query("DELETE FROM records WHERE rowid = ?", {id});
    for (const int64_t id : profiles) file_->query("DELETE FROM profiles WHERE rowid = ?", {id});
  });
}

}  // namespace tw
