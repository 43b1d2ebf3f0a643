// The little of SQLite that the database needs, with errors as exceptions.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "support/function_ref.h"

struct sqlite3;
struct sqlite3_stmt;

namespace tw {

using SqlValue = std::variant<int64_t, double, std::string>;
using SqlRow = std::vector<SqlValue>;

/// A connection, for one thread at a time.
class Sqlite {
 public:
  enum class Mode : uint8_t { existing, create };

  Sqlite(const std::filesystem::path& path, Mode mode);

  /// Runs one statement, with `values` bound to its parameters. It waits for other writers.
  std::vector<SqlRow> query(const std::string& sql, const std::vector<SqlValue>& values = {});

  /// Runs any number of statements.
  void run(const std::string& sql);
  /// Keeps all that `work` writes or, if it throws, none. No other writer comes between what it
  /// reads and the commit.
  void transaction(FunctionRef<void()> work);

 private:
  void check(int code) const;

  using Statement = std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)>;

  std::unique_ptr<sqlite3, int (*)(sqlite3*)> connection_;
  std::map<std::string, Statement> prepared_;  ///< By their text.
};

}  // namespace tw
