#include "tune/stored_schedule.h"

#include "plan/routine_parts.h"
#include "schedule/intrinsics.h"
#include "support/lists.h"
#include "tune/check/check_schedule.h"

namespace tw {
namespace {

KernelSpec spec_of(const RecordKey& key, const Target& target) {
  KernelSpec spec{KernelSource::parse(key.kernel), {}, key.constants, target, key.arithmetic};
  for (const auto& [name, size] : key.sizes) spec.sizes[name] = Interval::point(size);
  for (const auto& [name, part] : key.ranges) spec.sizes[name] = {part.lo, part.hi};
  return spec;
}

const Part& part_of(const Parts& parts, const RecordKey& key) {
  for (const Part& part : parts.all()) {
    if (parts.key(part.box) == key) return part;
  }
  fail("no compile by this release would ask for its kernel text and sizes");
}

Schedule replayed(Schedule plain, const Trace& trace) {
  plain.replay(trace);
  return plain;
}

}  // namespace

bool names_foreign_intrinsic(const Trace& trace) {
  return any_of(trace.steps, [](const TraceStep& step) {
    if (step.primitive != "tensorize" || step.operands.empty()) return false;
    const auto* name = step.operands.back().as<std::string>();
    return name != nullptr && find_intrinsic(*name) == nullptr;
  });
}

Schedule replay_entry(const Entry& entry, const Target& target) {
  const KernelSpec spec = spec_of(entry.key, target);
  const Parts parts(spec);
  return replayed(parts.plain(part_of(parts, entry.key)), entry.record.trace);
}

std::optional<Fault> check_entry(const Entry& entry, const Target& target, TuneOptions options) {
  const KernelSpec spec = spec_of(entry.key, target);
  const Parts parts(spec);
  const Part& part = part_of(parts, entry.key);
  const Schedule plain = parts.plain(part);
  const Schedule schedule = replayed(plain, entry.record.trace);
  options.probes = parts.probes(part, options.tensors);
  if (!part.box.lo.empty() && options.probes.empty()) {
    throw NotTunable("the kernel has no meaning at any of the sizes that would be checked");
  }
  return check_schedule(plain, schedule, options);
}

}  // namespace tw
