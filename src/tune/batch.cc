#include "tune/batch.h"

#include "lower/lower.h"
#include "tune/parallel.h"

namespace tw {
namespace {

Built build(const Schedule& schedule) {
  try {
    return {emit_object(lower(schedule.func(), schedule.target()), schedule.target())};
  } catch (const Error& error) {
    return {.fault = Fault{Fault::Kind::not_built, error.what()}};
  } catch (const std::exception& error) {
    return {.fault = Fault{Fault::Kind::not_built, error.what()}, .internal = true};
  }
}

}  // namespace

std::vector<Built> build_all(std::span<const Schedule> schedules, const Poll& poll) {
  std::vector<Built> results(schedules.size());
  in_parallel(schedules.size(), [&](size_t i) { results[i] = build(schedules[i]); }, poll);
  return results;
}

}  // namespace tw
