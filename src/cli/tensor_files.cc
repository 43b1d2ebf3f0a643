#include "cli/tensor_files.h"

#include <filesystem>

#include "cli/flags.h"
#include "cli/npz.h"
#include "runtime/npy.h"
#include "support/error.h"
#include "support/files.h"
#include "support/lists.h"
#include "support/words.h"

namespace tw::cli {
namespace {

template <class Names>
std::string listed(const Names& names) {
  constexpr size_t kMostShown = 16;
  return names.empty() ? "none" : abridged({names.begin(), names.end()}, kMostShown);
}

size_t position_in(const Npz& archive, const std::string& name, const std::string& path) {
  const std::vector<std::string>& names = archive.names();
  if (names.size() == 1) return 0;
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) fail("{} has no array '{}'; it has {}", path, name, listed(names));
  return found - names.begin();
}

}  // namespace

TensorFiles::TensorFiles(std::string_view flag, const std::vector<std::string>& items,
                         bool file_optional) {
  std::vector<std::string> pairs;
  for (const std::string& item : items) {
    // A folder's name may hold "=" too.
    std::error_code ignored;
    const bool is_path =
        !contains(item, '=') ||
        std::filesystem::is_directory(std::filesystem::path(item).parent_path(), ignored);
    (is_path && names_npz(item) ? archives : pairs).push_back(item);
  }
  by_name = parse_pairs(flag, pairs, file_optional);
}

Tensors read_named(const std::map<std::string, std::string>& paths) {
  Tensors tensors;
  std::map<std::string, Npz> archives;
  for (const auto& [name, path] : paths) {
    if (!archives.contains(path)) {
      std::string bytes = read_file(path);
      if (!is_npz(bytes)) {
        tensors[name] = parse_npy(bytes, path);
        continue;
      }
      archives.try_emplace(path, std::move(bytes), path);
    }
    const Npz& archive = archives.at(path);
    tensors[name] = archive.read(position_in(archive, name, path));
  }
  return tensors;
}

Tensors read_archives(const std::vector<std::string>& paths,
                      const std::optional<std::set<std::string>>& wanted) {
  Tensors tensors;
  std::map<std::string, std::string> sources;
  for (const std::string& path : paths) {
    const Npz archive(read_file(path), path);
    const size_t before = tensors.size();
    for (size_t i = 0; i < archive.names().size(); ++i) {
      const std::string& name = archive.names()[i];
      if (wanted && !wanted->contains(name)) continue;
      const auto [source, is_new] = sources.emplace(name, path);
      if (!is_new) fail("both {} and {} have an array '{}'", source->second, path, name);
      tensors[name] = archive.read(i);
    }
    if (!wanted || tensors.size() > before) continue;
    fail(
        "no array of {} is named like an input that is still to be given: it has {}, and those are "
        "{}",
        path, listed(archive.names()), listed(*wanted));
  }
  return tensors;
}

}  // namespace tw::cli
