// One kernel, compiled for fixed sizes or for ranges of them. It holds no constant's value.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "codegen/object.h"
#include "front/lang/source.h"
#include "schedule/schedule.h"
#include "store/database.h"

namespace tw {

struct KernelSpec {
  KernelSource source;
  /// A size whose ends are equal is compiled in, and so is one that is left out but has a default.
  /// The others are open: each call gives their values. One that is left out may take any.
  SizeRanges sizes;
  std::set<std::string> constants;  ///< The inputs that are the same in every call.
  Target target;
  Arithmetic arithmetic = Arithmetic::standard;
  bool is_divided = true;             ///< If not, one variant serves the whole range.
  std::vector<StridedParam> strided;  ///< No record is for a kernel that has any.
};

/// The least and the greatest value of each open size, in the order of `Routine::sizes`.
struct SizeBox {
  std::vector<int64_t> lo;
  std::vector<int64_t> hi;
  TW_FIELDS(lo, hi)

  bool operator==(const SizeBox&) const = default;
};

/// It has no IR, so it can be stored as it is.
///
/// A call runs the first variant whose box holds its sizes; the last one's box is the whole range.
/// Every variant's entries take all the open sizes, and the kernel's parameters followed by the
/// packed ones. All have the same packed parameters, which `tw_prepare` of the last one fills.
struct Routine {
  struct Parameter {
    std::string name;
    ParamRole role = ParamRole::input;
    bool used_by_run = true;  ///< False for a constant that only `prepare` reads.
    TW_FIELDS(name, role, used_by_run)
  };

  struct Variant {
    SizeBox box;
    ObjectCode code;
    std::string trace;  ///< Its schedule, as JSON.
    TW_FIELDS(box, code, trace)
  };

  std::string name;
  std::vector<std::string> sizes;  ///< The open ones.
  std::vector<Parameter> params;   ///< The kernel's own, in the order of its signature.
  std::vector<Variant> variants;
  bool is_tuned = false;  ///< A search found the schedule of some variant.
  TW_FIELDS(name, sizes, params, variants, is_tuned)

  const Variant& general() const { return variants.back(); }
};

/// The plain loop nests for the whole range. Throws an `Error` if `spec` does not fit its kernel.
Schedule plain_schedule(const KernelSpec& spec);

inline Schedule replayed(Schedule plain, const Trace& trace) {
  plain.replay(trace);
  return plain;
}

/// What a search found for one variant.
struct TunedVariant {
  SizeBox box;
  Record record;
  std::optional<Trace> rival;  ///< The stored schedule that it was raced against.
};

/// Those that a compile takes in place of the stored ones.
using TunedVariants = std::vector<TunedVariant>;

/// A variant before it is lowered.
struct ScheduledVariant {
  SizeBox box;
  Schedule schedule;
};

// All of these are safe to call from several threads at once.

/// Each variant's schedule: the one in `tuned`, else the stored one, else the default.
std::vector<ScheduledVariant> schedule_routine(const KernelSpec& spec, const Database& database,
                                               const TunedVariants& tuned = {},
                                               const Database::Warn& warn = {});
/// The schedules that `routine` was compiled from.
std::vector<ScheduledVariant> schedules_of(const KernelSpec& spec, const Routine& routine);
/// A user's own schedule of `plain_schedule(spec)`, as the only variant.
std::vector<ScheduledVariant> only_variant(const Schedule& schedule);

/// Compiles what `schedule_routine` would give, unless the compile cache has the result. Both warn
/// through `database` of what they had to give up, unless `warn` is given.
Routine compile_routine(const KernelSpec& spec, const Database& database,
                        const TunedVariants& tuned = {}, const Database::Warn& warn = {});
Routine compile_routine(const KernelSpec& spec, std::span<const ScheduledVariant> variants,
                        const Database& database);

/// The key of the record for the whole range.
RecordKey record_key(const KernelSpec& spec);

/// Joins what `text` gives for each variant. Where there are several, each part follows a line that
/// begins with `comment` and names the sizes that it serves.
std::string text_of_variants(std::span<const ScheduledVariant> variants, std::string_view comment,
                             FunctionRef<std::string(const Schedule&)> text);

}  // namespace tw
