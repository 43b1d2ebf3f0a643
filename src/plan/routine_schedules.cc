#include "plan/routine_schedules.h"

#include <algorithm>

#include "runtime/parallel.h"
#include "support/hash.h"
#include "support/lists.h"

namespace tw {
namespace {

/// A better default, or the drift of a machine, may be worth this much.
constexpr double kClearWin = 1.1;
/// Any code takes fewer iterations in a few microseconds.
constexpr double kLeastNoticedPoints = 1 << 18;

std::string describe(const SizeBox& box, const Func& general) {
  std::vector<std::string> sizes;
  for (size_t i = 0; i < box.lo.size(); ++i) {
    const std::string& name = general.sizes[i].var->name;
    sizes.push_back(box.lo[i] == box.hi[i]
                        ? fmt::format("{} = {}", name, box.lo[i])
                        : fmt::format("{} = {}..{}", name, box.lo[i], box.hi[i]));
  }
  return joined(sizes);
}

/// The record's schedule, if a compile takes it and `accept` does.
std::optional<Schedule> replay_record(const Parts& parts, const Part& part, Schedule plain,
                                      const std::optional<Record>& record, Acceptance accept,
                                      const Database::Warn& warn) {
  if (!record || !is_current(parts, part, *record)) return std::nullopt;
  const auto failure = failure_of([&] {
    plain.replay(record->trace);
    accept(plain);
  });
  if (!failure) return plain;
  const bool is_general = part.box == parts.all().back().box;
  warn(fmt::format(
      "the stored schedule of '{}'{} no longer applies, so the default is used; tune it again\n{}",
      parts.func().name, is_general ? "" : " for " + describe(part.box, parts.func()), *failure));
  return std::nullopt;
}

}  // namespace

std::vector<std::optional<Record>> find_records(const Parts& parts, const Database& database,
                                                const TunedVariants& tuned) {
  return mapped(parts.all(), [&](const Part& part) -> std::optional<Record> {
    const auto found = std::ranges::find(tuned, part.box, &TunedVariant::box);
    if (found != tuned.end()) return found->record;
    if (!parts.spec().strided.empty()) return std::nullopt;
    RecordKey key = parts.key(part.box);
    std::optional<Record> record = database.find(key);
    if (record || key.arithmetic != Arithmetic::approximate) return record;
    key.arithmetic = Arithmetic::standard;
    record = database.find(key);
    if (record) record->borrowed = true;
    return record;
  });
}

std::string default_hash(const Parts& parts, const Part& part) {
  // Whoever compiles this default warns of its fallbacks.
  // It is that of the built-in rates, so that a record outlasts a fit, and counts on other
  // machines.
  const Schedule schedule =
      default_schedule(parts.plain(part, built_in_rates(parts.spec().target)), {});
  return fmt::format("{:016x}", hash_text(schedule.trace().to_json()));
}

bool depends_on_default(const Record& record) {
  if (record.by_hand) return false;
  const bool is_narrow = record.default_us < kClearWin * record.best_us;
  // A record with no hash was raced against an old default, which could use approximate steps.
  if (record.default_hash.empty()) return is_narrow;
  return record.borrowed || (is_narrow && !record.from_afar);
}

bool is_current(const Parts& parts, const Part& part, const Record& record) {
  return !depends_on_default(record) ||
         (!record.default_hash.empty() && record.default_hash == default_hash(parts, part));
}

std::string lost_variant(const Func& general, const SizeBox& box, std::string_view cause) {
  return fmt::format("'{}' may be slow for {}, where it runs the code for a wider range: {}",
                     general.name, describe(box, general), cause);
}

Schedule schedule_general(const Parts& parts, const std::optional<Record>& record,
                          const Database::Warn& warn, Fallbacks& fallbacks, Acceptance accept) {
  const Part& whole = parts.all().back();
  const Schedule plain = parts.plain(whole);
  if (auto stored = replay_record(parts, whole, plain, record, accept, warn)) return *stored;
  return default_point(plain, fallbacks, accept).schedule;
}

std::optional<Schedule> schedule_part(const Parts& parts, const Part& part,
                                      const std::optional<Record>& record,
                                      const SharedPacking& packing, const Database::Warn& warn,
                                      Fallbacks& fallbacks) {
  std::optional<Schedule> plain;
  try {
    plain = parts.plain(part);
  } catch (const Error&) {
    return std::nullopt;
  }
  auto stored = replay_record(parts, part, *plain, record, [](const Schedule&) {}, warn);
  // A record that was found under another packing stays, for when that one is in use again.
  if (stored && packed_form(stored->func()) == packing.form) return stored;
  std::optional<Schedule> schedule = default_schedule(*plain, packing, fallbacks);
  if (!schedule && iterations_at(parts.func(), part.aim.hi) >= kLeastNoticedPoints) {
    fallbacks.push_back(lost_variant(
        parts.func(), part.box, "no schedule for those sizes packs the constants in that way"));
  }
  return schedule;
}

std::vector<ScheduledVariant> schedule_parts(const Parts& parts,
                                             const std::vector<std::optional<Record>>& records,
                                             const Schedule& general, const Database::Warn& warn,
                                             Fallbacks& fallbacks) {
  // A user's own space leaves one schedule, which must then serve every size.
  const bool stands_alone = parts.general() == 0 || (records.back() && records.back()->by_hand);
  std::vector<std::optional<Schedule>> schedules(stands_alone ? 0 : parts.general());
  const SharedPacking packing = stands_alone ? SharedPacking() : packing_of(general);
  std::vector<Fallbacks> lost(schedules.size());
  std::vector<std::vector<std::string>> warnings(schedules.size());
  in_parallel(schedules.size(), [&](size_t i) {
    const auto note = [&](const std::string& message) { warnings[i].push_back(message); };
    schedules[i] = schedule_part(parts, parts.all()[i], records[i], packing, note, lost[i]);
  });
  std::vector<ScheduledVariant> variants;
  for (size_t i = 0; i < schedules.size(); ++i) {
    std::ranges::for_each(warnings[i], warn);
    append(fallbacks, lost[i]);
    if (schedules[i]) variants.push_back({parts.all()[i].box, *schedules[i]});
  }
  variants.push_back({parts.all().back().box, general});
  return variants;
}

Schedule plain_schedule(const KernelSpec& spec) {
  const Parts parts(spec);
  return parts.plain(parts.all().back());
}

RecordKey record_key(const KernelSpec& spec) {
  const Parts parts(spec);
  return parts.key(parts.all().back().box);
}

std::vector<ScheduledVariant> schedule_routine(const KernelSpec& spec, const Database& database,
                                               const TunedVariants& tuned,
                                               const Database::Warn& warn) {
  const Parts parts(spec);
  const std::vector<std::optional<Record>> records = find_records(parts, database, tuned);
  const Database::Warn tell = warn ? warn : database.warner();
  Fallbacks fallbacks;
  const Schedule general = schedule_general(parts, records.back(), tell, fallbacks);
  std::vector<ScheduledVariant> variants = schedule_parts(parts, records, general, tell, fallbacks);
  report_fallbacks(fallbacks, tell);
  return variants;
}

std::vector<ScheduledVariant> schedules_of(const KernelSpec& spec, const Routine& routine) {
  const Parts parts(spec);
  return mapped(routine.variants, [&](const Routine::Variant& variant) {
    const auto part = std::ranges::find(parts.all(), variant.box, &Part::box);
    TW_CHECK(part != parts.all().end());
    return ScheduledVariant{variant.box,
                            replayed(parts.plain(*part), Trace::from_json(variant.trace))};
  });
}

std::vector<ScheduledVariant> only_variant(const Schedule& schedule) {
  return {{box_of(schedule.func()), schedule}};
}

std::string text_of_variants(std::span<const ScheduledVariant> variants, std::string_view comment,
                             FunctionRef<std::string(const Schedule&)> text) {
  if (variants.size() == 1) return text(variants[0].schedule);
  std::vector<std::string> texts;
  for (const ScheduledVariant& variant : variants) {
    texts.push_back(fmt::format("{} {} {}\n{}", comment, texts.empty() ? "If" : "Else if",
                                describe(variant.box, variants.back().schedule.func()),
                                text(variant.schedule)));
  }
  return joined(texts, "\n");
}

}  // namespace tw
