#include "store/sqlite.h"

#include <sqlite3.h>

#include "support/error.h"

namespace tw {
namespace {

constexpr int kLockWaitMilliseconds = 10'000;

int bind_value(sqlite3_stmt* statement, int position, const SqlValue& value) {
  if (const auto* whole = std::get_if<int64_t>(&value))
    return sqlite3_bind_int64(statement, position, *whole);
  if (const auto* real = std::get_if<double>(&value))
    return sqlite3_bind_double(statement, position, *real);
  const auto& text = std::get<std::string>(value);
  return sqlite3_bind_text64(statement, position, text.data(), text.size(), SQLITE_STATIC,
                             SQLITE_UTF8);
}

SqlValue column_of(sqlite3_stmt* statement, int column) {
  const int type = sqlite3_column_type(statement, column);
  if (type == SQLITE_INTEGER) return int64_t{sqlite3_column_int64(statement, column)};
  if (type == SQLITE_FLOAT) return sqlite3_column_double(statement, column);
  const auto* text = reinterpret_cast<const char*>(sqlite3_column_text(statement, column));
  return text != nullptr ? std::string(text, sqlite3_column_bytes(statement, column)) : "";
}

}  // namespace

Sqlite::Sqlite(const std::filesystem::path& path, Mode mode) : connection_(nullptr, sqlite3_close) {
  // Even a reader may have to roll back what a killed writer left. SQLite falls back to reading
  // alone where the file is protected. An absolute path is never taken for ":memory:" or a URI.
  const int flags =
      SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX | (mode == Mode::create ? SQLITE_OPEN_CREATE : 0);
  if (std::filesystem::exists(path) && !std::filesystem::is_regular_file(path))
    fail("it is not a regular file");
  sqlite3* connection = nullptr;
  const int code =
      sqlite3_open_v2(std::filesystem::absolute(path).c_str(), &connection, flags, nullptr);
  connection_.reset(connection);
  check(code);
  check(sqlite3_busy_timeout(connection, kLockWaitMilliseconds));
}

std::vector<SqlRow> Sqlite::query(const std::string& sql, const std::vector<SqlValue>& values) {
  if (!prepared_.contains(sql)) {
    sqlite3_stmt* made = nullptr;
    check(sqlite3_prepare_v2(connection_.get(), sql.c_str(), -1, &made, nullptr));
    prepared_.emplace(sql, Statement(made, sqlite3_finalize));
  }
  sqlite3_stmt* statement = prepared_.at(sql).get();
  const Statement in_use(statement, sqlite3_reset);  // Until then it holds a lock on the file.
  for (int position = 0; const SqlValue& value : values)
    check(bind_value(statement, ++position, value));

  std::vector<SqlRow> rows;
  int code = SQLITE_OK;
  while ((code = sqlite3_step(statement)) == SQLITE_ROW) {
    SqlRow& row = rows.emplace_back(sqlite3_column_count(statement));
    for (int i = 0; i < std::ssize(row); ++i) row[i] = column_of(statement, i);
  }
  if (code != SQLITE_DONE) check(code);
  return rows;
}

void Sqlite::run(const std::string& sql) {
  check(sqlite3_exec(connection_.get(), sql.c_str(), nullptr, nullptr, nullptr));
}

void Sqlite::transaction(FunctionRef<void()> work) {
  run("BEGIN IMMEDIATE");
  try {
    work();
    run("COMMIT");
  } catch (...) {
    // After some faults SQLite has already rolled back, and refuses this.
    sqlite3_exec(connection_.get(), "ROLLBACK", nullptr, nullptr, nullptr);
    throw;
  }
}

void Sqlite::check(int code) const {
  if (code != SQLITE_OK) fail("{}", sqlite3_errmsg(connection_.get()));
}

}  // namespace tw
