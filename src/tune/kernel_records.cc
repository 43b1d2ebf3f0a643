#include "tune/kernel_records.h"

#include <algorithm>
#include <numeric>

#include "plan/routine_schedules.h"
#include "support/lists.h"

namespace tw {
namespace {

constexpr size_t kWarmStarts = 4;
/// The general variant has the slowest calls, and chooses the packing for all.
constexpr double kGeneralWeight = 2;

/// Adds what went into the stored record, so that searches of one kernel read as one.
void carry_on(Record& record, const Record& stored) {
  std::vector<History::Point> progress = stored.history.progress;
  const std::vector<History::Point>& added = record.history.progress;
  for (const History::Point& point : added) {
    // Each search begins with the default schedule again, which is no step back.
    if (point.best_us >= stored.best_us && &point != &added.back()) continue;
    progress.push_back({stored.seconds + point.seconds, point.best_us});
  }
  record.history.progress = std::move(progress);
  for (const auto& [reason, count] : stored.history.rejected) {
    record.history.rejected[reason] += count;
  }
  record.trials += stored.trials;
  record.seconds += stored.seconds;
}

/// A user's space may hold nothing as fast as the default, and must not slow later compiles.
bool is_worth_storing(const Record& record) {
  return record.best_us > 0 && (!record.by_hand || record.best_us < record.default_us);
}

}  // namespace

KernelRecords::KernelRecords(const KernelSpec& spec, const Database& database, bool by_hand)
    : parts_(spec), database_(database), by_hand_(by_hand), records_(parts_.all().size()) {
  restart({});
}

void KernelRecords::restart(const TunedVariants& kept) {
  if (!by_hand_) records_ = find_records(parts_, database_, kept);
  packing_.reset();
  found_.clear();
}

double KernelRecords::weight(size_t part) const {
  return part == parts_.general() ? kGeneralWeight : 1;
}

std::vector<size_t> KernelRecords::parts_by_need() const {
  if (by_hand_ || records_.size() == 1) return {parts_.general()};
  std::vector<double> spent(records_.size());
  for (size_t part = 0; part < spent.size(); ++part) {
    const std::optional<Record>& record = records_[part];
    if (record && is_current(parts_, parts_.all()[part], *record)) {
      spent[part] = record->seconds / weight(part);
    }
  }
  std::vector<size_t> order(records_.size());
  std::iota(order.rbegin(), order.rend(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t part) { return spent[part]; });
  return order;
}

/// A new packing would void what is stored for the other parts, unless they are tuned again.
bool KernelRecords::may_repack(size_t part, const std::vector<size_t>& queued) const {
  for (size_t other = 0; other < records_.size(); ++other) {
    if (records_[other] && !contains(queued, other)) return false;
  }
  return part == parts_.general();
}

std::optional<Task> KernelRecords::begin(size_t part, const std::vector<size_t>& queued,
                                         const std::map<std::string, TensorView>& samples) {
  const bool is_bound = !may_repack(part, queued);
  if (is_bound) {
    Fallbacks told_by_compiling;
    if (!packing_) {
      packing_ = packing_of(
          schedule_general(parts_, records_.back(), database_.warner(), told_by_compiling));
    }
    if (!schedule_part(parts_, parts_.all()[part], std::nullopt, *packing_, {}, told_by_compiling))
      return std::nullopt;
  }
  Task task = make_task(parts_, parts_.all()[part], samples);
  if (is_bound) task.packing = packing_;
  if (records_[part]) task.stored = records_[part]->trace;
  if (!found_.empty()) task.warm_start = {found_.back().record.trace};
  if (!by_hand_) append(task.warm_start, database_.nearest(task.key, kWarmStarts));
  if (!database_.path().empty()) task.reproducers = database_.path().string() + ".reproducers";
  checkpointed_.reset();
  return task;
}

TunedVariant KernelRecords::variant_of(size_t part, Record record, bool is_whole) const {
  TunedVariant variant{parts_.all()[part].box, std::move(record), checkpointed_};
  variant.record.default_hash = default_hash(parts_, parts_.all()[part]);
  if (const std::optional<Record>& stored = records_[part]) {
    if (is_whole && !variant.rival) variant.rival = stored->trace;
    carry_on(variant.record, *stored);
  }
  return variant;
}

void KernelRecords::checkpoint(size_t part, const Record& so_far) {
  const auto [box, record, rival] = variant_of(part, so_far, /*is_whole=*/false);
  const RecordKey key = key_for(parts_.key(box), record.trace);
  if (!is_worth_storing(record) || !database_.store(key, record, rival)) return;
  // A later result must replace this one, even if its time was luckier.
  const std::optional<Record> kept = database_.find(key);
  if (kept && kept->trace.to_json() == record.trace.to_json()) checkpointed_ = record.trace;
}

void KernelRecords::finish(size_t part, const Record& record, bool is_whole) {
  records_[part] = found_.emplace_back(variant_of(part, record, is_whole)).record;
  if (part == parts_.general()) packing_.reset();
}

bool store_variants(const KernelSpec& spec, const Database& database,
                    const TunedVariants& variants) {
  const Parts parts(spec);
  bool stored = true;
  for (const auto& [box, record, rival] : variants)
    stored &= is_worth_storing(record) && database.store(parts.key(box), record, rival);
  return stored;
}

TunedVariants back_to_defaults(const KernelSpec& spec, const Database& database,
                               const TunedVariants& tuned) {
  const Parts parts(spec);
  const std::vector<std::optional<Record>> records = find_records(parts, database, tuned);
  TunedVariants defaults;
  for (const auto& [box, schedule] : schedule_routine(spec, Database::none())) {
    const auto part = std::ranges::find(parts.all(), box, &Part::box);
    const std::optional<Record>& stored = records[part - parts.all().begin()];
    if (!stored || stored->trace.to_json() == schedule.trace().to_json()) continue;
    Record record{schedule.trace(), stored->default_us, stored->default_us};
    record.history = {.progress = {{0, record.best_us}}, .timed_at = stored->history.timed_at};
    record.default_hash = default_hash(parts, *part);
    carry_on(record, *stored);
    defaults.push_back({box, std::move(record), stored->trace});
  }
  return defaults;
}

}  // namespace tw
