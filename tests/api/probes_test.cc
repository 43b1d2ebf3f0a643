#include "api/probes.h"

#include <gtest/gtest.h>

#include "api/settings.h"
#include "codegen/host.h"
#include "scratch_folder.h"

namespace tw::testing {
namespace {

TEST(Probes, ARateMovesOnlyInWholeStepsAndNotWithoutBound) {
  for (const double close : {7.3, 10.0, 13.9}) EXPECT_EQ(fitted(10, close), 10);
  EXPECT_DOUBLE_EQ(fitted(10, 14.1), 14);
  EXPECT_DOUBLE_EQ(fitted(10, 19.5), 14);
  EXPECT_DOUBLE_EQ(fitted(10, 7), 10 / 1.4);
  EXPECT_EQ(fitted(10, -3), fitted(10, 0.01));
  EXPECT_GT(fitted(10, -3), 1);
}

TEST(Probes, ALongSearchFitsOnceAndEveryCompileThenHasThoseRates) {
  const ScratchFolder folder;
  CompileOptions options = {.db = folder / "tuning.db"};
  const Database database(options.db, print_warning);
  options.tune = 5;
  resolve_settings(options);
  EXPECT_FALSE(database.rates(host_target()));
  options.tune = 60;
  resolve_settings(options);
  EXPECT_TRUE(database.rates(host_target()));

  Target odd = host_target();
  odd.rates.team_cycles = 12345;
  ASSERT_TRUE(database.store_rates(odd));
  for (const double budget : {0, 60}) {
    options.tune = budget;
    EXPECT_EQ(resolve_settings(options).machine.target.rates.team_cycles, 12345);
  }
  options = {.target = "cpu:haswell", .db = options.db};
  EXPECT_EQ(resolve_settings(options).machine.target.rates.team_cycles, Rates().team_cycles);
}

}  // namespace
}  // namespace tw::testing
