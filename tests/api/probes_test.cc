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
  const Machine machine = find_machine("cpu", 0);
  const auto quiet = [](const Machine&) { return true; };
  rates_for_search(machine, database, 5, quiet);
  rates_for_search(find_machine("cpu:x86-64", 0), database, 60, quiet);
  rates_for_search(machine, database, 60, [](const Machine&) { return false; });
  EXPECT_FALSE(std::filesystem::exists(options.db));
  const Rates fit = rates_for_search(machine, database, 60, quiet);
  EXPECT_EQ(database.rates(host_target()).value().far_bandwidth, fit.far_bandwidth);

  Target odd = host_target();
  odd.rates.team_cycles = 12345;
  ASSERT_TRUE(database.store_rates(odd));
  const Machine later = resolve_settings(options).machine;
  EXPECT_EQ(later.target.rates.team_cycles, 12345);
  EXPECT_EQ(rates_for_search(later, database, 60).team_cycles, 12345);
  options = {.target = "cpu:haswell", .db = options.db};
  EXPECT_EQ(resolve_settings(options).machine.target.rates.team_cycles, Rates().team_cycles);
}

}  // namespace
}  // namespace tw::testing
