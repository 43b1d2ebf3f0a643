#include <algorithm>
#include <cmath>
#include <numeric>

#include "plan/routine_schedules.h"
#include "support/lists.h"
#include "tune/fault.h"
#include "tune/timing.h"

namespace tw {
namespace {

constexpr size_t kWarmStarts = 4;
// A search with less than this would hardly get past its default, so fewer variants are tuned.
constexpr double kLeastSeconds = 1.5;
constexpr int kLeastTrials = 8;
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

class RoutineTuner {
 public:
  RoutineTuner(const KernelSpec& spec, const Database& database, const TuneOptions& options,
               Checkpoints checkpoints)
      : parts_(spec),
        database_(database),
        options_(options),
        checkpoints_(checkpoints),
        records_(parts_.all().size()) {}

  RoutineTuning run() && {
    if (by_hand()) {
      queue_ = {parts_.general()};
    } else {
      records_ = find_records(parts_, database_, {});
      choose_parts();
    }
    while (!queue_.empty() && !result_.cancelled && (timed_ == 0 || has_budget())) {
      tune_part(queue_.front());
      queue_.erase(queue_.begin());
    }
    if (timed_ == 0 && failure_) std::rethrow_exception(failure_);
    result_.seconds = now() - start_;
    return std::move(result_);
  }

 private:
  bool by_hand() const { return options_.search.space != nullptr; }
  double weight(size_t part) const { return part == parts_.general() ? kGeneralWeight : 1; }

  bool has_budget() const {
    return (!options_.seconds || now() - start_ < *options_.seconds) &&
           (!options_.trials || result_.trials < *options_.trials);
  }

  /// Those that have had least, as many as the budget can serve; the largest sizes first.
  void choose_parts() {
    queue_.resize(records_.size());
    std::iota(queue_.rbegin(), queue_.rend(), 0);
    std::vector<double> spent(records_.size());
    for (size_t part = 0; part < spent.size() && spent.size() > 1; ++part) {
      const std::optional<Record>& record = records_[part];
      if (record && is_current(parts_, parts_.all()[part], *record)) {
        spent[part] = record->seconds / weight(part);
      }
    }
    std::ranges::stable_sort(queue_, {}, [&](size_t part) { return spent[part]; });
    auto count = static_cast<double>(queue_.size());
    if (options_.seconds) count = std::min(count, *options_.seconds / kLeastSeconds);
    if (options_.trials)
      count = std::min(count, static_cast<double>(*options_.trials) / kLeastTrials);
    queue_.resize(static_cast<size_t>(std::max(count, 1.0)));
    std::ranges::sort(queue_, std::greater());
  }

  /// A new packing would void what is stored for the other parts, unless they are tuned again.
  bool may_repack(size_t part) const {
    for (size_t other = 0; other < records_.size(); ++other) {
      if (records_[other] && !contains(queue_, other)) return false;
    }
    return part == parts_.general();
  }

  /// What the parts before it left of the budget goes to those after.
  TuneOptions options_for(size_t part) {
    TuneOptions options = options_;
    double weights = 0;
    for (const size_t waiting : queue_) weights += weight(waiting);
    const double share = weight(part) / weights;
    if (options.seconds)
      options.seconds = std::max(*options.seconds - (now() - start_), 0.0) * share;
    if (options.trials) {
      options.trials = static_cast<int>(std::ceil((*options.trials - result_.trials) * share));
    }
    options.probes = parts_.probes(parts_.all()[part], options.tensors);
    options.key = parts_.key(parts_.all()[part].box);
    if (!database_.path().empty()) options.reproducers = database_.path().string() + ".reproducers";
    checkpointed_.reset();
    if (checkpoints_ == Checkpoints::stored) {
      options.checkpoint = [this, part](const TuneResult& so_far) {
        store(variant_of(part, so_far, /*is_whole=*/false));
      };
    }
    if (options.progress) {
      options.progress = [this](TuneProgress progress) {
        progress.trials += result_.trials;
        progress.seconds = now() - start_;
        options_.progress(progress);
      };
    }
    if (by_hand()) return options;
    options.search.warm_start = database_.nearest(options.key, kWarmStarts);
    if (!result_.variants.empty()) {
      options.search.warm_start.insert(options.search.warm_start.begin(),
                                       result_.variants.back().record.trace);
    }
    if (records_[part]) options.stored = records_[part]->trace;
    return options;
  }

  void tune_part(size_t index) {
    const Part& part = parts_.all()[index];
    TuneOptions options = options_for(index);
    options.search.warn = options.warn;
    if (!may_repack(index)) {
      Fallbacks told_by_compiling;
      if (!packing_)
        packing_ =
            packing_of(schedule_general(parts_, records_.back(), database_, told_by_compiling));
      if (!schedule_part(parts_, part, std::nullopt, *packing_, told_by_compiling)) return;
      options.search.packing = packing_;
    }
    try {
      if (!part.box.lo.empty() && options.probes.empty()) {
        throw NotTunable(fmt::format("'{}' has no meaning at any of the sizes that would be tuned",
                                     parts_.func().name));
      }
      keep(index, tune(parts_.plain(part), options));
    } catch (const NotTunable&) {
      // Inputs that suit only some sizes still let the parts that hold those be tuned.
      if (!failure_) failure_ = std::current_exception();
    }
  }

  TunedVariant variant_of(size_t index, const TuneResult& found, bool is_whole) const {
    TunedVariant variant{parts_.all()[index].box,
                         {found.best, found.best_us, found.default_us, found.trials, found.seconds,
                          by_hand(), found.history},
                         checkpointed_};
    variant.record.default_hash = default_hash(parts_, parts_.all()[index]);
    if (const std::optional<Record>& stored = records_[index]) {
      // Only a whole search has raced the stored schedule to the end.
      if (is_whole && !variant.rival) variant.rival = stored->trace;
      carry_on(variant.record, *stored);
    }
    return variant;
  }

  /// A later result must replace this one, even if its time was luckier.
  void store(const TunedVariant& variant) {
    const Record& record = variant.record;
    const RecordKey key = key_for(parts_.key(variant.box), record.trace);
    if (!is_worth_storing(record) || !database_.store(key, record, variant.rival)) return;
    const std::optional<Record> kept = database_.find(key);
    if (kept && kept->trace.to_json() == record.trace.to_json()) checkpointed_ = record.trace;
  }

  void keep(size_t index, const TuneResult& found) {
    result_.trials += found.trials;
    result_.cancelled = found.cancelled;
    for (const auto& [reason, count] : found.history.rejected) result_.rejected[reason] += count;
    if (found.is_settled) {
      TunedVariant variant = variant_of(index, found, /*is_whole=*/!found.cancelled);
      if (checkpoints_ == Checkpoints::stored && queue_.size() > 1) store(variant);
      records_[index] = variant.record;
      if (index == parts_.general()) packing_.reset();
      result_.variants.push_back(std::move(variant));
    }
    if (found.best_us == 0) return;
    const auto count = static_cast<double>(++timed_);
    const auto add_to = [&](double& mean, double time) {
      mean = timed_ == 1 ? time : std::pow(mean, (count - 1) / count) * std::pow(time, 1 / count);
    };
    add_to(result_.default_us, found.default_us);
    add_to(result_.best_us, found.best_us);
  }

  const double start_ = now();
  const Parts parts_;
  const Database& database_;
  const TuneOptions& options_;
  const Checkpoints checkpoints_;
  std::vector<std::optional<Record>> records_;
  std::vector<size_t> queue_;  ///< The parts that are still to be tuned, the present one first.
  std::optional<SharedPacking> packing_;
  std::optional<Trace> checkpointed_;  ///< What the present part has put in the database.
  std::exception_ptr failure_;
  int timed_ = 0;
  RoutineTuning result_;
};

}  // namespace

RoutineTuning tune_routine(const KernelSpec& spec, const Database& database,
                           const TuneOptions& options, Checkpoints checkpoints) {
  return RoutineTuner(spec, database, options, checkpoints).run();
}

RoutineTuning back_to_defaults(const KernelSpec& spec, const Database& database) {
  const Parts parts(spec);
  const std::vector<std::optional<Record>> records = find_records(parts, database, {});
  RoutineTuning tuning;
  for (const auto& [box, schedule] : schedule_routine(spec, Database::none())) {
    const auto part = std::ranges::find(parts.all(), box, &Part::box);
    const std::optional<Record>& stored = records[part - parts.all().begin()];
    if (!stored || stored->trace.to_json() == schedule.trace().to_json()) continue;
    Record record{schedule.trace(), stored->default_us, stored->default_us};
    record.history = {.progress = {{0, record.best_us}}, .timed_at = stored->history.timed_at};
    record.default_hash = default_hash(parts, *part);
    carry_on(record, *stored);
    tuning.variants.push_back({box, std::move(record), stored->trace});
  }
  return tuning;
}

RecordKey record_key(const KernelSpec& spec) {
  const Parts parts(spec);
  return parts.key(parts.all().back().box);
}

bool store_tuning(const KernelSpec& spec, const Database& database, const RoutineTuning& tuning) {
  const Parts parts(spec);
  bool stored = false;
  for (const auto& [box, record, rival] : tuning.variants) {
    if (!is_worth_storing(record)) continue;
    if (!database.store(parts.key(box), record, rival)) return false;
    stored = true;
  }
  return stored;
}

}  // namespace tw
