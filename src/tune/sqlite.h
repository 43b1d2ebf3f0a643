// The little of SQLite that the database needs, with errors as exceptions.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <variant>
#include <vector>

struct sqlite3;

namespace tw {

using SqlValue = std::variant<int64_t, double, std::string>;
using SqlRow = std::vector<SqlValue>;

/// A connection. A transaction that is still open when it ends is rolled back.
class Sqlite {
 public:
  enum class Mode : uint8_t { existing, create };

  Sqlite(const std::filesystem::path& path, Mode mode);

  /// Runs one statement, with `values` bound to its parameters. It waits for other writers.
  std::vector<SqlRow> query(const std::string& sql, const std::vector<SqlValue>& values = {});

 private:
  void check(int code) const;

  std::unique_ptr<sqlite3, int (*)(sqlite3*)> connection_;
};

}  // namespace tw
