#include "plan/routine.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>

#include "codegen/host.h"
#include "interp/interpret.h"
#include "plan/lone_code.h"
#include "plan/routine_parts.h"
#include "rules/shared_packing.h"
#include "runtime/tensor.h"
#include "scratch_folder.h"
#include "support/files.h"
#include "support/lists.h"
#include "tune/check/inputs.h"

namespace tw::testing {
namespace {

using ::testing::ElementsAre;
using Point = std::vector<int64_t>;

KernelSpec spec_of(const std::string& workload, SizeRanges sizes,
                   std::set<std::string> constants = {}) {
  return {KernelSource::parse(read_file(TW_SOURCE_DIR "/workloads/" + workload + ".tw")),
          std::move(sizes), std::move(constants), host_target(2)};
}

Interval is(int64_t value) { return Interval::point(value); }

KernelSpec dense(Interval rows = {1, 128}) {
  return spec_of("dense_gelu", {{"M", rows}, {"K", is(20)}, {"N", is(50)}}, {"w", "bias"});
}

bool holds(const SizeBox& box, const Point& point) {
  for (size_t i = 0; i < point.size(); ++i) {
    if (point[i] < box.lo[i] || point[i] > box.hi[i]) return false;
  }
  return true;
}

std::vector<int64_t> upper_ends(const std::vector<ScheduledVariant>& variants) {
  return mapped(variants, [](const ScheduledVariant& variant) { return variant.box.hi.at(0); });
}

/// Compares the general variant with the interpreter. The others run in the tests of calls.
void expect_right(const KernelSpec& spec, const Routine& routine, const Point& point) {
  ASSERT_TRUE(holds(routine.general().box, point));
  SizeValues sizes;
  for (const auto& [name, range] : spec.sizes) sizes[name] = range.lo;
  for (size_t i = 0; i < point.size(); ++i) sizes[routine.sizes[i]] = point[i];
  const Func plain = spec.source.instantiate(sizes, spec.constants);
  std::map<std::string, Tensor> tensors = generate_missing_inputs(plain, {});
  const Buffer& output = plain.params.back().buffer;
  const Tensor got = tensors[output->name] = Tensor(output->dtype, fixed_shape(output));
  const auto addresses = mapped(plain.params, [&](const Param& param) -> void* {
    return tensors[param.buffer->name].data();
  });
  run_code(routine.general().code, 2, roles_of(routine.params), addresses, point);

  const Tensor wanted = tensors[output->name] = Tensor(output->dtype, fixed_shape(output));
  interpret(plain, mapped(plain.params,
                          [&](const Param& param) { return tensors[param.buffer->name].view(); }));
  for (int64_t i = 0; i < got.size(); ++i) ASSERT_NEAR(got.get(i), wanted.get(i), 1e-4) << i;
}

TEST(Routine, FixedSizesGiveOneVariant) {
  const KernelSpec spec = dense(is(9));
  const Routine routine = compile_routine(spec, Database::none());
  EXPECT_EQ(routine.variants.size(), 1);
  EXPECT_TRUE(routine.sizes.empty());
  expect_right(spec, routine, {});
}

TEST(Routine, VariantsShareOnePackingAndLetTheWeightsGo) {
  const KernelSpec spec = dense();
  const Routine routine = compile_routine(spec, Database::none());
  const std::vector<ScheduledVariant> variants = schedules_of(spec, routine);
  EXPECT_THAT(upper_ends(variants), ElementsAre(1, 8, 32, 128));
  const std::string form = packed_form(variants.back().schedule.func());
  EXPECT_NE(form, "");
  for (const auto& variant : variants) EXPECT_EQ(packed_form(variant.schedule.func()), form);
  EXPECT_THAT(mapped(routine.params, [](const auto& param) { return param.used_by_run; }),
              ElementsAre(true, false, true, true));
  for (const int64_t rows : {1, 7, 128}) expect_right(spec, routine, {rows});
}

TEST(Routine, TheFormOfAPackingTellsLayoutsOfOneSizeApart) {
  const auto form_with = [](int64_t width) {
    Schedule s = plain_schedule(dense());
    const TraceValue copy = s.apply("cache_read", {s.apply("block", {"y.0"}), "w", "global"});
    const TraceValue column = TraceValue::List{"index", 1};
    s.apply("transform_layout",
            {copy, TraceValue::List{"write", 0},
             TraceValue::List{2, TraceValue::List{"//", column, width},
                              TraceValue::List{"index", 0}, TraceValue::List{"%", column, width}}});
    return packed_form(s.func());
  };
  EXPECT_EQ(form_with(5), form_with(5));
  EXPECT_NE(form_with(5), form_with(10));
}

TEST(Routine, AStoredVariantThatNoLongerAppliesGivesAWarning) {
  const ScratchFolder folder;
  std::vector<std::string> warnings;
  const Database database(folder / "tuning.db",
                          [&](const std::string& message) { warnings.push_back(message); });
  const KernelSpec spec = dense({1, 32});
  Schedule stale = plain_schedule(spec);
  stale.apply("block", {"y.0"});
  Record record{stale.trace(), 1, 2};
  record.trace.steps[0].operands[0] = std::string("gone");
  ASSERT_TRUE(database.store(Parts(spec).key({{1}, {8}}), record));

  EXPECT_THAT(upper_ends(schedule_routine(spec, database)), ElementsAre(1, 8, 32));
  EXPECT_EQ(compile_routine(spec, database).variants.size(), 3);
  const auto names_it = ::testing::HasSubstr("for M = 1..8 no longer applies");
  EXPECT_THAT(warnings, ElementsAre(names_it, names_it));
}

TEST(Routine, AHugeRangeHasFewVariants) {
  const KernelSpec spec = spec_of("total", {{"N", {0, kMaxExtent}}});
  const auto ends = upper_ends(schedule_routine(spec, Database::none()));
  EXPECT_LE(ends.size(), 5);
  EXPECT_EQ(ends.back(), kMaxExtent);
}

}  // namespace
}  // namespace tw::testing
