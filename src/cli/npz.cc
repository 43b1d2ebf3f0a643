#include "cli/npz.h"

#include <strings.h>
#include <zip.h>

#include <array>
#include <filesystem>

#include "runtime/npy.h"
#include "support/error.h"
#include "support/lists.h"

namespace tw::cli {
namespace {

constexpr std::string_view kSuffix = ".npy";

using Source = std::unique_ptr<zip_source_t, decltype(&zip_source_free)>;

Source source_of(std::string_view bytes) {
  Source source(zip_source_buffer_create(bytes.data(), bytes.size(), 0, nullptr), zip_source_free);
  if (source == nullptr) throw std::bad_alloc();
  return source;
}

/// The archive shares the source. Where it cannot be opened, `fault` starts the message.
zip_t* open_archive(const Source& source, int flags, std::string_view fault) {
  zip_error_t error;
  zip_error_init(&error);
  zip_t* archive = zip_open_from_source(source.get(), flags, &error);
  const std::string reason = zip_error_strerror(&error);
  zip_error_fini(&error);
  if (archive == nullptr) fail("{}: {}", fault, reason);
  zip_source_keep(source.get());
  return archive;
}

/// It grows with what is really there, whatever size the archive claims. Nothing after a failure.
std::optional<std::string> read_all(const auto& read) {
  std::string bytes;
  std::array<char, 1 << 16> chunk{};
  while (const int64_t count = read(chunk.data(), chunk.size())) {
    if (count < 0) return std::nullopt;
    bytes.append(chunk.data(), count);
  }
  return bytes;
}

}  // namespace

bool names_npz(const std::string& path) {
  return strcasecmp(std::filesystem::path(path).extension().c_str(), ".npz") == 0;
}

bool is_npz(std::string_view bytes) { return bytes.starts_with("PK"); }

Npz::Npz(std::string bytes, std::string path) : bytes_(std::move(bytes)), path_(std::move(path)) {
  if (!is_npz(bytes_)) fail("{}: this is not a .npz file", path_);
  archive_ =
      open_archive(source_of(bytes_), ZIP_RDONLY, path_ + ": the archive is truncated or damaged");
  for (int64_t i = 0; i < zip_get_num_entries(archive_, 0); ++i) {
    const char* stored = zip_get_name(archive_, i, 0);
    std::string_view name = stored != nullptr ? stored : "";
    if (name.ends_with(kSuffix)) name.remove_suffix(kSuffix.size());
    names_.emplace_back(name);
  }
}

Npz::~Npz() { zip_discard(archive_); }

Tensor Npz::read(size_t position) const {
  const std::string place = fmt::format("{}, array '{}'", path_, names_[position]);
  const std::unique_ptr<zip_file_t, decltype(&zip_fclose)> file(
      zip_fopen_index(archive_, position, 0), zip_fclose);
  if (file == nullptr) fail("{}: {}", place, zip_strerror(archive_));
  const auto bytes =
      read_all([&](char* to, size_t most) { return zip_fread(file.get(), to, most); });
  if (!bytes) fail("{}: it is damaged: {}", place, zip_file_strerror(file.get()));
  return parse_npy(*bytes, place);
}

std::string encode_npz(const std::vector<std::pair<std::string, TensorView>>& arrays) {
  constexpr std::string_view kFault = "cannot make a .npz file";
  const auto members = mapped(arrays, [](const auto& array) { return encode_npy(array.second); });
  const Source whole = source_of({});
  std::unique_ptr<zip_t, decltype(&zip_discard)> archive(open_archive(whole, ZIP_TRUNCATE, kFault),
                                                         zip_discard);
  const auto check = [&](int64_t status) {
    if (status < 0) fail("{}: {}", kFault, zip_strerror(archive.get()));
  };
  for (size_t i = 0; i < arrays.size(); ++i) {
    Source member = source_of(members[i]);
    const std::string name = arrays[i].first + std::string(kSuffix);
    check(zip_file_add(archive.get(), name.c_str(), member.get(), 0));
    std::ignore = member.release();
    check(zip_set_file_compression(archive.get(), i, ZIP_CM_STORE, 0));
  }
  check(zip_close(archive.get()));
  std::ignore = archive.release();

  TW_CHECK(zip_source_open(whole.get()) == 0);
  auto bytes =
      read_all([&](char* to, size_t most) { return zip_source_read(whole.get(), to, most); });
  TW_CHECK(bytes.has_value());
  return *std::move(bytes);
}

}  // namespace tw::cli
