#include "store/cache.h"

#include <gtest/gtest.h>

#include <thread>

#include "scratch_folder.h"

namespace tw {
namespace {

namespace fs = std::filesystem;

class Cache : public ::testing::Test {
 protected:
  void SetUp() override {
    setenv("TILEWRIGHT_CACHE", folder.path().c_str(), 1);
    setenv("TILEWRIGHT_CACHE_MB", "1", 1);
  }
  void TearDown() override { setenv("TILEWRIGHT_CACHE_MB", "0", 1); }

  /// Asks for 20 KB that depend on `number`, and says whether they were there.
  static bool hits(int number) {
    const std::string right(20000, static_cast<char>(number));
    bool hit = true;
    const auto make = [&] {
      hit = false;
      return std::string(right);
    };
    EXPECT_EQ(cached(std::to_string(number), make), right);
    return hit;
  }

  ScratchFolder folder;
};

TEST_F(Cache, StaysWithinItsBoundAndKeepsWhatIsUsed) {
  folder.put("0/notes.txt", "not the cache's");
  EXPECT_FALSE(hits(0));
  for (int number = 1; number < 200; ++number) {
    // File times move only with the kernel's tick.
    for (const auto& entry : fs::recursive_directory_iterator(folder.path())) {
      fs::last_write_time(entry, fs::last_write_time(entry) - std::chrono::seconds(1));
    }
    ASSERT_TRUE(hits(0));
    EXPECT_FALSE(hits(number));
  }
  uintmax_t bytes = 0;
  for (const auto& entry : fs::recursive_directory_iterator(folder.path())) {
    if (entry.is_regular_file()) bytes += entry.file_size();
  }
  EXPECT_LE(bytes, 1U << 20);
  EXPECT_GE(bytes, 1U << 19);
  EXPECT_TRUE(fs::exists(folder / "0/notes.txt"));
}

TEST_F(Cache, ServesManyThreadsWhileItEvicts) {
  std::vector<std::jthread> users;
  users.reserve(4);
  for (int user = 0; user < 4; ++user) {
    users.emplace_back([] {
      for (int i = 0; i < 200; ++i) hits(i % 80);
    });
  }
}

}  // namespace
}  // namespace tw
