#include "cli/stored.h"

#include "store/record_json.h"

namespace tw::cli {

void Stored::use(FunctionRef<void(DatabaseFile&)> work) try {
  if (!file_) file_.emplace(database_.path());
  work(*file_);
} catch (const std::runtime_error& error) {
  fail("cannot use the tuning database '{}': {}", database_.path().string(), error.what());
}

Stored::Stored(const Arguments& args)
    : database_(args.options.db, warner(args)), selected_(args.kernel) {
  std::vector<std::pair<int64_t, std::string>> lines;
  use([&](DatabaseFile& file) { lines = file.profiles(); });
  for (const auto& [id, line] : lines) {
    try {
      const auto read = from_line(line);
      const auto* profile = std::get_if<ModelProfile>(&read);
      if (profile == nullptr) fail("it is a record");
      if (selected_ && profile->name != selected_) continue;
      profiles_.emplace_back(id, *profile);
      for (const ModelProfile::Kernel& kernel : profile->kernels) {
        labels_.emplace(kernel.key.kernel, fmt::format("{}: {}", profile->name, kernel.label));
      }
    } catch (const Error& error) {
      database_.warn(fmt::format("profile {} is damaged: {}", id, error.what()));
      damaged_profiles_.push_back(id);
    }
  }
}

std::vector<int64_t> Stored::each_entry(Detail detail,
                                        FunctionRef<void(int64_t, const Entry&)> visit,
                                        int64_t most) {
  const auto visit_entry = [&](const DatabaseFile::Row& row, const Entry& summary) {
    visit(row.id(), detail == Detail::whole ? row.entry() : summary);
  };
  return each_row(visit_entry, most, /*for_lines=*/false);
}

void Stored::each_line(FunctionRef<void(std::string_view)> visit) {
  each_row([&](const auto& row, const Entry& summary) { visit(row.line(summary)); }, INT64_MAX,
           /*for_lines=*/true);
}

std::vector<int64_t> Stored::each_row(RowVisit visit, int64_t most, bool for_lines) {
  std::vector<int64_t> damaged;
  std::vector<DatabaseFile::Row> page;
  do {
    const auto before = page.empty() ? std::nullopt : std::optional(page.back().id());
    use([&](DatabaseFile& file) { page = file.page(before, for_lines); });
    for (const DatabaseFile::Row& row : page) {
      try {
        const Entry entry = row.summary();
        const RecordKey& key = entry.key;
        if (selected_ && kernel_name(key) != selected_ && !labels_.contains(key.kernel)) continue;
        visit(row, entry);
        if (--most == 0) return damaged;
      } catch (const DatabaseFile::Damaged& error) {
        database_.warn(fmt::format("record {} is damaged: {}", row.id(), error.what()));
        damaged.push_back(row.id());
      }
    }
  } while (!page.empty());
  return damaged;
}

std::string Stored::name_of(const RecordKey& key) const {
  const auto label = labels_.find(key.kernel);
  return label != labels_.end() ? label->second : kernel_name(key);
}

const Machine* Stored::machine_of(const std::string& target, int threads) {
  const auto [entry, is_new] = machines_.try_emplace({target, threads});
  std::optional<Machine>& machine = entry->second;
  if (is_new) machine = machine_with_identity(target, threads);
  return machine ? &*machine : nullptr;
}

const Machine* Stored::present_machine_of(const RecordKey& key) {
  const Machine* machine = machine_of(key.target, key.threads);
  return machine != nullptr && machine->obstacle.empty() ? machine : nullptr;
}

}  // namespace tw::cli
