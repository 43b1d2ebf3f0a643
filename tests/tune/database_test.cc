#include "store/database.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <thread>

#include "store/sqlite.h"
#include "support/files.h"
#include "support/random.h"

namespace tw {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

/// A trace that can be told from others by `name`.
Trace trace_named(const std::string& name) {
  return Trace{{{"block", {name, TraceValue()}, BlockRef{.slot = 0}}}};
}

std::string name_in(const Trace& trace) {
  return *trace.steps.at(0).operands.at(0).as<std::string>();
}

Record record_named(const std::string& name, double best_us = 10) {
  return {trace_named(name), best_us, 20, 7, 1.5};
}

RecordKey key_at(int64_t m) {
  return {"kernel k(); '); DROP TABLE records; --",
          {{"M", m}, {"N", 4}},
          {"w"},
          Arithmetic::standard,
          "cpu:a",
          2};
}

class DatabaseTest : public ::testing::Test {
 protected:
  void TearDown() override { fs::remove_all(folder); }

  void expect_left_alone(const std::string& cause) {
    const std::string before = read_file(path);
    EXPECT_FALSE(database.find(key_at(8)).has_value());
    EXPECT_FALSE(database.store(key_at(8), record_named("new", 1)));
    EXPECT_THAT(warnings, ElementsAre(HasSubstr(cause), HasSubstr(cause)));
    EXPECT_EQ(read_file(path), before);
  }

  fs::path folder =
      fs::path(::testing::TempDir()) / ("tilewright-database-" + std::to_string(getpid()));
  fs::path path = folder / "deeper" / "tuning.db";
  std::vector<std::string> warnings;
  Database database{path, [this](const std::string& message) { warnings.push_back(message); }};
};

TEST_F(DatabaseTest, ALookupCreatesNothing) {
  EXPECT_FALSE(database.find(key_at(8)).has_value());
  EXPECT_TRUE(database.nearest(key_at(8), 3).empty());
  EXPECT_FALSE(fs::exists(folder));
  EXPECT_TRUE(warnings.empty());
}

TEST_F(DatabaseTest, ARecordIsFoundOnlyByItsWholeKey) {
  ASSERT_TRUE(database.store(key_at(8), record_named("a")));
  const auto found = Database(path, {}).find(key_at(8));
  ASSERT_TRUE(found.has_value());
  EXPECT_EQ(name_in(found->trace), "a");
  EXPECT_EQ(std::tie(found->best_us, found->default_us, found->trials, found->seconds),
            std::tuple(10, 20, 7, 1.5));

  std::vector<RecordKey> others(7, key_at(8));
  others[0].kernel += " ";
  others[2].sizes["N"] = 5;
  others[3].constants.clear();
  others[4].arithmetic = Arithmetic::strict;
  others[6].arithmetic = Arithmetic::approximate;
  others[5].target = "cpu:b";
  others[1].threads = 1;
  for (const RecordKey& other : others) EXPECT_FALSE(database.find(other).has_value());
  EXPECT_TRUE(warnings.empty());
}

TEST_F(DatabaseTest, ASlowerRecordReplacesOnlyOneThatItWasRacedAgainst) {
  const auto after_storing = [&](const Record& record, const std::optional<Trace>& rival) {
    EXPECT_TRUE(database.store(key_at(8), record, rival));
    return name_in(database.find(key_at(8)).value().trace);
  };
  EXPECT_EQ(after_storing(record_named("a", 10), {}), "a");
  EXPECT_EQ(after_storing(record_named("b", 11), {}), "a");
  EXPECT_EQ(after_storing(record_named("c", 11), trace_named("b")), "a");
  EXPECT_EQ(after_storing(record_named("d", 11), trace_named("a")), "d");
  EXPECT_EQ(after_storing(record_named("e", 9), {}), "e");
}

TEST_F(DatabaseTest, NearestSizesGoByRatio) {
  for (const int m : {10, 40, 100, 170, 5000})
    database.store(key_at(m), record_named(std::to_string(m)));
  std::vector<std::string> names;
  for (const Trace& trace : database.nearest(key_at(100), 3)) names.push_back(name_in(trace));
  EXPECT_THAT(names, ElementsAre("170", "40", "10"));
}

TEST_F(DatabaseTest, ConcurrentWritersLoseNothing) {
  {
    std::vector<std::jthread> writers(4);
    for (int first = 0; std::jthread& writer : writers) {
      writer = std::jthread([this, first] {
        const Database own(path, [](const std::string& message) { ADD_FAILURE() << message; });
        for (int m = first; m < 24; m += 4) own.store(key_at(m), record_named("a"));
      });
      ++first;
    }
  }
  for (int m = 0; m < 24; ++m) EXPECT_TRUE(database.find(key_at(m)).has_value()) << m;
}

/// Stores records from `first` on in a child, which reports each one through a pipe, until `stop`
/// has been called with the child's id and the child has ended. Returns the first that is not
/// reported.
int64_t store_in_a_child(const fs::path& path, int64_t first, rlim_t disk,
                         FunctionRef<void(pid_t)> stop) {
  std::array<int, 2> ends{};
  EXPECT_EQ(pipe(ends.data()), 0);
  const pid_t child = fork();
  if (child == 0) {
    static_cast<void>(std::signal(SIGXFSZ, SIG_IGN));
    const rlimit limit = {disk, disk};
    setrlimit(RLIMIT_FSIZE, &limit);
    const Database own(path, {});
    for (int64_t m = first; own.store(key_at(m), record_named(std::string(3000, 'a'))); ++m) {
      if (write(ends[1], "", 1) != 1) break;
    }
    _exit(0);
  }
  close(ends[1]);
  stop(child);
  for (char mark = 0; read(ends[0], &mark, 1) == 1;) ++first;
  close(ends[0]);
  waitpid(child, nullptr, 0);
  return first;
}

TEST_F(DatabaseTest, KillsAndAFullDiskLoseNothingThatWasReported) {
  int64_t reported = store_in_a_child(path, 0, 100'000, [](pid_t) {});
  EXPECT_GT(reported, 5);
  EXPECT_LT(reported, 35);
  Random random(1);
  for (int kills = 0; kills < 50; ++kills) {
    reported = store_in_a_child(path, reported, RLIM_INFINITY, [&](pid_t child) {
      std::this_thread::sleep_for(std::chrono::duration<double>(0.02 * random.real()));
      kill(child, SIGKILL);
    });
  }
  for (int64_t m = 0; m < reported; ++m) EXPECT_TRUE(database.find(key_at(m)).has_value()) << m;
  EXPECT_THAT(warnings, ElementsAre());
  EXPECT_EQ(Sqlite(path, Sqlite::Mode::existing).query("PRAGMA integrity_check").at(0).at(0),
            SqlValue("ok"));
}

TEST_F(DatabaseTest, ADamagedRecordIsSkippedAndCanBeTunedAgain) {
  for (const int m : {8, 9}) database.store(key_at(m), record_named("a"));
  Sqlite(path, Sqlite::Mode::existing)
      .query("UPDATE records SET trace = '{' WHERE sizes LIKE '%8%'");
  EXPECT_FALSE(database.find(key_at(8)).has_value());
  EXPECT_EQ(database.nearest(key_at(7), 5).size(), 1);
  EXPECT_EQ(warnings.size(), 2);
  database.store(key_at(8), record_named("b", 99));
  EXPECT_TRUE(database.find(key_at(8)).has_value());
}

TEST_F(DatabaseTest, ADamagedFileIsLeftAlone) {
  fs::create_directories(path.parent_path());
  write_files({{path, std::string(5000, 'x')}});
  expect_left_alone("not a database");
}

TEST_F(DatabaseTest, ANewerFileIsLeftAlone) {
  database.store(key_at(8), record_named("a"));
  Sqlite(path, Sqlite::Mode::existing).query("PRAGMA user_version = 99");
  expect_left_alone("newer");
}

TEST_F(DatabaseTest, AnotherProgramsFileIsLeftAlone) {
  fs::create_directories(path.parent_path());
  Sqlite(path, Sqlite::Mode::create).query("CREATE TABLE notes (body TEXT)");
  expect_left_alone("other program");
}

TEST_F(DatabaseTest, AReadOnlyFileIsStillRead) {
  if (geteuid() == 0) GTEST_SKIP() << "root may write any file";
  database.store(key_at(8), record_named("a"));
  fs::permissions(path, fs::perms::owner_read);
  EXPECT_FALSE(database.store(key_at(9), record_named("b")));
  EXPECT_TRUE(database.find(key_at(8)).has_value());
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("readonly")));
}

TEST(DatabasePath, ComesFromTheArgumentThenTheEnvironment) {
  const auto paths_are_right = [] {
    setenv("HOME", "/home/u", 1);
    unsetenv("XDG_DATA_HOME");
    unsetenv("TILEWRIGHT_DB");
    bool right = Database({}, {}).path() == "/home/u/.local/share/tilewright/tuning.db";
    setenv("XDG_DATA_HOME", "/data", 1);
    right &= Database({}, {}).path() == "/data/tilewright/tuning.db";
    setenv("TILEWRIGHT_DB", "chosen.db", 1);
    return right && Database({}, {}).path() == "chosen.db" &&
           Database("given.db", {}).path() == "given.db";
  };
  // In a child, so that the changed environment reaches no other test.
  EXPECT_EXIT(_exit(paths_are_right() ? 0 : 1), ::testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace tw
