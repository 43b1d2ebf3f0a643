#include "tilewright/schedule.h"

#include <gmock/gmock.h>

#include <array>

#include "scratch_folder.h"

namespace tw::experimental {
namespace {

using List = Value::List;

Program squares() { return Program::parse("kernel f[N]() -> (y: i64[N]) { y[i] = i * i; }"); }

Value only_loop(Schedule& s) { return s.apply("loops", {s.apply("block", {"y"})})[0]; }

void expect_five_squares(const Kernel& kernel) {
  std::array<int64_t, 5> y{};
  const std::array<int64_t, 1> shape = {5};
  kernel.run({}, std::array{TensorView{y.data(), DType::i64, shape}});
  EXPECT_THAT(y, testing::ElementsAre(0, 1, 4, 9, 16));
}

TEST(PublicSchedule, AppliesReplaysAndCompiles) {
  const Schedule plain(squares(), {.sizes = {{"N", 5}}});
  Schedule s = plain;
  const Value loop = only_loop(s);
  const Value parts = s.apply("split", {loop, List{Value(), 4}});
  EXPECT_EQ(s.extent(std::get<Loop>(parts[0])), 2);
  EXPECT_THROW(s.apply("vectorize", {loop}), ScheduleError);
  EXPECT_THROW(s.apply("no_such_primitive", {}), Error);
  EXPECT_NE(s.to_string(), plain.to_string());

  Schedule again = plain;
  again.replay(s.to_json());
  EXPECT_EQ(again.to_string(), s.to_string());
  expect_five_squares(compile(again));
}

TEST(PublicSchedule, SearchesAFunction) {
  const ScratchFolder folder;
  const auto space = [](Schedule& s) {
    const Value factor = s.apply("sample_categorical", {List{2, 3}, List{0.5, 0.5}});
    s.apply("split", {only_loop(s), List{Value(), factor}});
  };
  const Kernel kernel =
      compile(squares(), space, {.sizes = {{"N", 5}}, .trials = 5, .db = folder / "tuning.db"});
  EXPECT_THAT(kernel.source("schedule"), testing::HasSubstr("sample_categorical"));
  expect_five_squares(kernel);
}

}  // namespace
}  // namespace tw::experimental
