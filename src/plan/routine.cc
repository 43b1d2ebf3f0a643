#include "plan/routine.h"

#include <algorithm>

#include "ir/build.h"
#include "ir/print.h"
#include "lower/buffers.h"
#include "lower/lower.h"
#include "plan/routine_schedules.h"
#include "runtime/parallel.h"
#include "schedule/intrinsics.h"
#include "store/cache.h"
#include "support/encoding.h"
#include "support/lists.h"

namespace tw {
namespace {

/// Lowers it to take what every variant does: all the routine's sizes, and packed parameters in
/// the order of their names.
LoweredKernel lower_variant(const ScheduledVariant& variant, const Func& general,
                            Fallbacks& fallbacks) {
  Func func = variant.schedule.func();
  for (size_t i = 0; i < general.sizes.size(); ++i) {
    const std::string& name = general.sizes[i].var->name;
    if (i < func.sizes.size() && func.sizes[i].var->name == name) continue;
    func.sizes.insert(func.sizes.begin() + static_cast<ptrdiff_t>(i),
                      {new_var(name), variant.box.lo[i], variant.box.hi[i]});
  }
  if (!general.sizes.empty()) {
    std::ranges::stable_sort(func.temps, {}, [](const Temp& temp) { return temp.buffer->name; });
  }
  std::vector<std::string> unused;
  LoweredKernel module = lower(std::move(func), variant.schedule.target(), unused);
  for (const std::string& intrinsic : unused) {
    fallbacks.push_back(
        fmt::format("'{}' may be slow: loops that were tensorized with '{}' do not use it",
                    general.name, intrinsic));
  }
  return module;
}

std::vector<std::string> packed_names(const LoweredKernel& module) {
  const auto is_packed = [](const Param& param) { return param.role == ParamRole::packed; };
  return mapped(filtered(module.run.params, is_packed),
                [](const Param& param) { return param.buffer->name; });
}

struct Compiled {
  LoweredKernel module;
  ObjectCode code;
};

/// What the code depends on, besides the schedules.
std::vector<std::string> cache_key(const KernelSpec& spec) {
  std::vector<std::string> key = {"routine", spec.source.origin(), spec.source.canonical_text(),
                                  cache_key(spec.target), std::string(name_of(spec.arithmetic))};
  for (const auto& [name, range] : spec.sizes) {
    key.push_back(fmt::format("{} {} {}", name, range.lo, range.hi));
  }
  append(key, spec.constants);
  for (const StridedParam& param : spec.strided) key.push_back(encode(param));
  if (!spec.is_divided) key.emplace_back("one variant");
  for (const Intrinsic* intrinsic : intrinsics_for(spec.target)) {
    key.push_back(fmt::format("{} {} {} {} {}", intrinsic->name, intrinsic->cost,
                              intrinsic->flushes_subnormals, to_string(Stmt(intrinsic->stage)),
                              intrinsic->llvm));
  }
  return key;
}

Routine compile_variants(std::span<const ScheduledVariant> variants, Fallbacks& fallbacks) {
  const Func& general = variants.back().schedule.func();
  std::vector<std::optional<Compiled>> compiled(variants.size());
  std::vector<Fallbacks> lost(variants.size());
  // The last has most code, so it goes first.
  in_parallel(variants.size(), [&](size_t ordinal) {
    const size_t i = variants.size() - 1 - ordinal;
    const auto compile = [&] {
      LoweredKernel module = lower_variant(variants[i], general, lost[i]);
      if (ordinal > 0) module.prepare.body = {};
      ObjectCode code = emit_object(module, variants[i].schedule.target());
      compiled[i] = {std::move(module), std::move(code)};
    };
    // The last variant can serve the sizes of any other.
    if (ordinal == 0) {
      compile();
    } else if (const auto failure = failure_of(compile)) {
      lost[i] = {lost_variant(general, variants[i].box, *failure)};
    }
  });

  Routine routine{general.name,
                  mapped(general.sizes, [](const Size& size) { return size.var->name; }),
                  mapped(general.params, [](const Param& param) {
                    return Routine::Parameter{param.buffer->name, param.role,
                                              param.role != ParamRole::constant};
                  })};
  const Compiled& last = *compiled.back();
  for (size_t i = 0; i < variants.size(); ++i) {
    for (const std::string& message : lost[i]) add_once(fallbacks, message);
    if (!compiled[i]) continue;
    if (packed_names(compiled[i]->module) != packed_names(last.module) ||
        compiled[i]->code.packed_bytes != last.code.packed_bytes) {
      fallbacks.push_back(lost_variant(
          general, variants[i].box, "the code for those sizes packs the constants in another way"));
      continue;
    }
    const Func& run = compiled[i]->module.run;
    const auto note = [&](const Buffer& buffer, bool) {
      for (size_t p = 0; p < routine.params.size(); ++p) {
        routine.params[p].used_by_run |= run.params[p].buffer == buffer;
      }
    };
    if (run.body.defined()) each_access(run.body, note);
    routine.variants.push_back(
        {variants[i].box, compiled[i]->code, variants[i].schedule.trace().to_json()});
  }
  return routine;
}

/// What was wrong with a record or a schedule is told again when the code comes from the cache.
struct Outcome {
  Routine routine;
  std::vector<std::string> warnings;
  Fallbacks fallbacks;
  TW_FIELDS(routine, warnings, fallbacks)
};

Routine through_cache(const std::vector<std::string>& key, const Database::Warn& warn,
                      FunctionRef<void(Outcome&)> make) {
  auto outcome = decode<Outcome>(cached(encode(key), [&] {
    Outcome made;
    make(made);
    return encode(made);
  }));
  std::ranges::for_each(outcome.warnings, warn);
  report_fallbacks(outcome.fallbacks, warn);
  return std::move(outcome.routine);
}

}  // namespace

Routine compile_routine(const KernelSpec& spec, const Database& database,
                        const TunedVariants& tuned, const Database::Warn& warn) {
  const Parts parts(spec);
  const std::vector<std::optional<Record>> records = find_records(parts, database, tuned);
  std::vector<std::string> key = cache_key(spec);
  for (const auto& record : records) {
    key.push_back(record ? (record->by_hand ? "only " : "") + record->trace.to_json() : "default");
    if (record && depends_on_default(*record)) key.back() += " against " + record->default_hash;
  }
  return through_cache(key, warn ? warn : database.warner(), [&](Outcome& made) {
    const auto note = [&](const std::string& message) { add_once(made.warnings, message); };
    const auto compile = [&](const Schedule& general) {
      Fallbacks own;
      made.routine = compile_variants(schedule_parts(parts, records, general, note, own), own);
      made.fallbacks = std::move(own);
    };
    schedule_general(parts, records.back(), note, made.fallbacks, compile);
    for (size_t i = 0; i < records.size(); ++i)
      made.routine.is_tuned |= records[i] && is_current(parts, parts.all()[i], *records[i]);
  });
}

Routine compile_routine(const KernelSpec& spec, std::span<const ScheduledVariant> variants,
                        const Database& database) {
  std::vector<std::string> key = cache_key(spec);
  for (const ScheduledVariant& variant : variants) {
    key.push_back(encode(variant.box) + variant.schedule.trace().to_json());
  }
  return through_cache(key, database.warner(), [&](Outcome& made) {
    made.routine = compile_variants(variants, made.fallbacks);
  });
}

}  // namespace tw
