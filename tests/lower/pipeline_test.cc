#include "lower/pipeline.h"

#include <gmock/gmock.h>

#include "lower/buffers.h"
#include "lower/passes.h"
#include "support/error.h"
#include "workloads.h"

namespace tw {
namespace {

auto complains(const std::string& message) {
  return testing::ThrowsMessage<InternalError>(testing::HasSubstr(message));
}

TEST(Pipeline, RefusesAPassOutOfOrder) {
  const Target target;
  Func func = test::workload("matmul", {{"M", 4}, {"N", 4}, {"K", 4}}).func();
  Pipeline pipeline(func);
  EXPECT_THAT([&] { TW_RUN(open_blocks); }, complains("open_blocks runs too early"));
  TW_RUN(split_long_vectors, target);
  TW_RUN(bind_limits, target);
  TW_RUN(lower_sorts, target);
  TW_RUN(lower_reductions);
  TW_RUN(open_blocks);
  EXPECT_THAT([&] { TW_RUN(slide_windows); }, complains("slide_windows runs too late"));

  TW_RUN(simplify_body);
  TW_RUN(merge_old_values);
  TW_RUN(apply_layouts);
  TW_RUN(flatten_buffers);
  EXPECT_THAT([&] { TW_RUN(narrow_loops); }, complains("narrow_loops runs too early"));
  TW_RUN(simplify_body);
  TW_RUN(narrow_loops);
}

TEST(FindVarying, OnlyWhatComesFromConstantsAloneIsComputedOnce) {
  const Func func = KernelSource::parse(
                        "kernel f(inout p: f32[8], w: f32[8], at: i32[8]) -> (y: f32[8]) {"
                        "  weights[i < 8] = exp(w[i]);"
                        "  before[i < 8] = exp(p[i]);"
                        "  p[i] = before[i] * weights[i];"
                        "  y[i] = before[i] + f32(at[i]);"
                        "}")
                        .instantiate({}, {"w"});
  const Varying varying = find_varying(func);
  std::vector<std::string> once;
  for (const Temp& temp : func.temps) {
    if (!varying.buffers.contains(temp.buffer)) once.push_back(temp.buffer->name);
  }
  EXPECT_THAT(once, testing::ElementsAre("weights"));
  EXPECT_THAT(varying.nests, testing::ElementsAre(false, true, true, true));
}

}  // namespace
}  // namespace tw
