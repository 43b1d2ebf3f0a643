#include "tune/queue.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <deque>

#include "codegen/host.h"
#include "scratch_folder.h"
#include "support/encoding.h"
#include "support/files.h"
#include "support/lists.h"
#include "tune/cluster/cluster.h"
#include "tune/cluster/node_protocol.h"
#include "tune/cluster/node_server.h"
#include "tune/worker_path.h"

namespace tw::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

Blueprint lone(const std::string& workload, SizeRanges sizes,
               std::set<std::string> constants = {}) {
  return {
      .kernels = {{KernelSource::parse(read_file(TW_SOURCE_DIR "/workloads/" + workload + ".tw")),
                   std::move(sizes), std::move(constants), host_target(1)}},
      .is_kernel = true};
}

std::vector<int64_t> upper_ends(const TuneResult& result) {
  return mapped(result.tuned.at(0),
                [](const TunedVariant& variant) { return variant.box.hi.at(0); });
}

void complain(const std::string& message) { ADD_FAILURE() << message; }

TuneOptions with_trials(int trials) {
  return {.trials = trials, .worker = {worker_path()}, .warn = complain};
}

class Queue : public ::testing::Test {
 protected:
  ScratchFolder folder;
  const Database database{folder / "tuning.db", complain};
  const Blueprint dense =
      lone("dense_gelu", {{"M", {1, 32}}, {"K", Interval::point(20)}, {"N", Interval::point(50)}},
           {"w", "bias"});
};

TEST_F(Queue, AHugeRangeIsTunedAtModestSizes) {
  EXPECT_GT(tune(lone("total", {{"N", {0, kMaxExtent}}}), Database::none(), with_trials(2)).best_us,
            0);
}

TEST_F(Queue, TuningGoesOnWithThePartsThatHaveHadLeast) {
  std::vector<int64_t> tuned;
  for (int round = 0; round < 3; ++round) {
    const TuneResult result = tune(dense, database, with_trials(8));
    ASSERT_EQ(result.tuned.at(0).size(), 1);
    EXPECT_LE(result.trials, 8);
    EXPECT_TRUE(result.stored);
    const TunedVariant& variant = result.tuned[0][0];
    tuned.push_back(variant.box.hi[0]);
    const auto has_it = [&](const Routines& routines) {
      return any_of(routines[0]->variants, [&](const Routine::Variant& v) {
        return v.box == variant.box && v.trace == variant.record.trace.to_json();
      });
    };
    EXPECT_TRUE(has_it(compile_kernels(dense, database, result.tuned)));
    EXPECT_TRUE(has_it(compile_kernels(dense, database)));
  }
  EXPECT_THAT(tuned, ElementsAre(32, 8, 1));
}

TEST_F(Queue, TheWholeRangeGoesFirstWithADoubleShare) {
  const TuneResult result = tune(dense, database, with_trials(18));
  ASSERT_THAT(upper_ends(result), ElementsAre(32, 8));
  EXPECT_EQ(result.tuned[0][0].record.trials, 12);
  EXPECT_LE(result.trials, 18);
}

TEST_F(Queue, CancellingKeepsAndStoresTheBestSoFar) {
  TuneOptions options = with_trials(100000);
  int trials = 0;
  options.progress = [&](const TuneProgress& progress) { trials = progress.trials; };
  options.cancelled = [&] { return trials >= 3; };
  const TuneResult result = tune(dense, database, options);
  EXPECT_TRUE(result.cancelled);
  EXPECT_TRUE(result.stored);
  EXPECT_THAT(upper_ends(result), ElementsAre(32));
}

/// Two servers in this process. The first dies of its third request.
class FlakyCluster : public Cluster {
 public:
  Servers servers(Device::Kind /*device*/) override { return {.ready = {"flaky", "sound"}}; }

  void send(const std::string& server, const std::string& message) override {
    for (const EncodedSubmission& sent : decode<NodeRequest>(message).batch)
      ++(sent.recipe ? recipes : traces);
    const bool dies = server == "flaky" && ++requests_ == 3;
    answers_.push_back(
        {server, dies, dies ? "killed" : (server == "flaky" ? flaky_ : sound_).serve(message)});
  }

  std::optional<Answer> receive(double /*seconds*/) override {
    if (answers_.empty()) return std::nullopt;
    Answer answer = std::move(answers_.front());
    answers_.pop_front();
    return answer;
  }

  void dismiss(const std::string& server, const std::optional<std::string>& /*reason*/) override {
    ADD_FAILURE() << server << " was dismissed";
  }

  int recipes = 0;
  int traces = 0;

 private:
  NodeServer flaky_{{worker_path()}};
  NodeServer sound_{{worker_path()}};
  int requests_ = 0;
  std::deque<Answer> answers_;
};

TEST_F(Queue, AClusterTunesAPartOfARangeAndOutlivesANode) {
  TuneOptions options = with_trials(12);
  const auto cluster = std::make_shared<FlakyCluster>();
  options.cluster = cluster;
  std::vector<std::string> warnings;
  options.warn = [&](const std::string& message) { warnings.push_back(message); };
  const TuneResult result = tune(dense, database, options);
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("tuning goes on without flaky")));
  EXPECT_GT(result.trials, 4);
  EXPECT_GT(cluster->recipes, 4);
  EXPECT_EQ(cluster->traces, 1) << "the driver runs the rules only for the default";
  EXPECT_TRUE(result.stored);
  EXPECT_THAT(upper_ends(result), ElementsAre(32));
}

/// One server at a time, which dies whenever it is sent the first recipe.
class PoisonedCluster : public Cluster {
 public:
  Servers servers(Device::Kind /*device*/) override { return {.ready = {std::to_string(deaths)}}; }

  void send(const std::string& server, const std::string& message) override {
    const bool dies = any_of(decode<NodeRequest>(message).batch, [](const EncodedSubmission& sent) {
      return sent.recipe && sent.id == kDefaultId + 1;
    });
    deaths += dies ? 1 : 0;
    answer_ = {server, dies, dies ? "killed" : server_.serve(message)};
  }

  std::optional<Answer> receive(double /*seconds*/) override { return std::exchange(answer_, {}); }
  void dismiss(const std::string& /*server*/, const std::optional<std::string>& /*why*/) override {}

  int deaths = 0;

 private:
  NodeServer server_{{worker_path()}};
  std::optional<Answer> answer_;
};

TEST_F(Queue, ARecipeThatKeepsKillingNodesIsRejected) {
  TuneOptions options = with_trials(6);
  options.warn = nullptr;
  const auto cluster = std::make_shared<PoisonedCluster>();
  options.cluster = cluster;
  const TuneResult result = tune(dense, database, options);
  EXPECT_EQ(cluster->deaths, 3);
  EXPECT_EQ(result.rejected.at("crashed"), 1);
  EXPECT_TRUE(result.stored);
}

}  // namespace
}  // namespace tw::testing
