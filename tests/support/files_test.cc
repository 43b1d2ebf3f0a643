#include "support/files.h"

#include <fcntl.h>
#include <gmock/gmock.h>
#include <sys/stat.h>
#include <unistd.h>

#include "scratch_folder.h"

namespace tw {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

auto fails_with(const std::string& text) { return testing::ThrowsMessage<Error>(HasSubstr(text)); }

auto count_files(const ScratchFolder& folder) {
  return std::distance(fs::directory_iterator(folder.path()), {});
}

TEST(Files, RoundTripAnyBytes) {
  const ScratchFolder folder;
  const std::string bytes = std::string(200000, '\0') + "\r\n\xff";
  write_files({{folder / "a", bytes}, {folder / "b", ""}});
  EXPECT_EQ(read_file(folder / "a"), bytes);
  EXPECT_EQ(read_file(folder / "b"), "");
  EXPECT_EQ(count_files(folder), 2);
}

TEST(Files, ReadErrorsNameThePathAndTheCause) {
  const ScratchFolder folder;
  EXPECT_THAT([&] { read_file(folder / "gone"); }, fails_with("gone': No such file"));
  EXPECT_THAT([&] { read_file(folder.path()); }, fails_with("it is a folder"));
  EXPECT_THAT([&] { read_file("/dev/zero"); }, fails_with("it is a device"));
}

TEST(Files, OneFailureChangesNothing) {
  const ScratchFolder folder;
  folder.put("old", "before");
  for (const std::string& bad : {folder / "no/such", folder.path(), folder / "./old", {}}) {
    const auto write = [&] {
      write_files({{folder / "old", "after"}, {folder / "new", "x"}, {bad, "y"}});
    };
    EXPECT_THAT(write, fails_with("cannot write '" + bad + "'"));
    EXPECT_EQ(read_file(folder / "old"), "before");
    EXPECT_EQ(count_files(folder), 1);
  }
}

TEST(Files, LinksAreFollowedAndPermissionsKept) {
  const ScratchFolder folder;
  folder.put("real", "before");
  fs::permissions(folder / "real", fs::perms::owner_all);
  fs::create_symlink("real", folder / "link");
  fs::create_symlink("unborn", folder / "dangling");
  fs::create_symlink("cycle", folder / "cycle");
  write_files({{folder / "link", "after"}, {folder / "dangling", "born"}});
  EXPECT_TRUE(fs::is_symlink(folder / "link"));
  EXPECT_EQ(read_file(folder / "real"), "after");
  EXPECT_EQ(fs::status(folder / "real").permissions(), fs::perms::owner_all);
  EXPECT_EQ(read_file(folder / "unborn"), "born");
  EXPECT_THROW(write_files({{folder / "cycle", ""}}), Error);
}

TEST(Files, APipeIsWrittenInPlace) {
  const ScratchFolder folder;
  ASSERT_EQ(mkfifo((folder / "pipe").c_str(), 0600), 0);
  const int reader = open((folder / "pipe").c_str(), O_RDONLY | O_NONBLOCK);
  write_files({{folder / "pipe", "abc"}});
  std::string got(3, ' ');
  EXPECT_EQ(read(reader, got.data(), got.size()), 3);
  EXPECT_EQ(got, "abc");
  EXPECT_TRUE(fs::is_fifo(folder / "pipe"));
  close(reader);
}

TEST(Files, ARedirectedDescriptorIsAppendedTo) {
  const ScratchFolder folder;
  folder.put("log", "first ");
  const int log = open((folder / "log").c_str(), O_WRONLY | O_APPEND);
  write_files({{"/dev/fd/" + std::to_string(log), "second"}});
  close(log);
  EXPECT_EQ(read_file(folder / "log"), "first second");
}

}  // namespace
}  // namespace tw
