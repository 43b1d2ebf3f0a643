// Holds the default schedule of each row of the benchmark to a reviewed file, so that a change to a
// rule or to the hardware model shows in a diff, with no clock.
#include <gtest/gtest.h>

#include <cstdlib>
#include <regex>
#include <sstream>

#include "rules/rules.h"
#include "rules/space.h"
#include "support/lists.h"
#include "workloads.h"

namespace tw {
namespace {

constexpr const char* kReviewedFile = TW_SOURCE_DIR "/tests/rules/default_decisions.txt";
constexpr std::string_view kPreamble =
    "# What the default schedule of each row of workloads/suite.toml decides, on each target that\n"
    "# default_decisions_test.cc describes. docs/development.md says how to rewrite this file.\n";

const std::vector<std::pair<std::string, Target>> kTargets = {
    {"avx2", {.features = "+sse2,+avx2,+fma", .threads = 2}},
    {"avx512",
     {.cpu = "cascadelake",
      .features = "+sse2,+avx2,+fma,+avx512f,+avx512vl,+avx512bw,+avx512vnni",
      .threads = 16,
      .vector_bytes = 64,
      .vector_registers = 32,
      .has_lane_masks = true,
      .l2_bytes = 1 << 20,
      .l3_bytes = 32 << 20}},
    {"aarch64",
     {.architecture = Architecture::aarch64,
      .cpu = "neoverse-v1",
      .features = "+neon,+dotprod,+i8mm",
      .threads = 8,
      .vector_bytes = 16,
      .vector_registers = 32,
      .fma_units = 4,
      .load_units = 3,
      .l1_bytes = 64 << 10,
      .l2_bytes = 1 << 20,
      .l3_bytes = 32 << 20}},
    {"sm_90", gpu_target(cuda_gpu(90))},
};

struct Row {
  std::string title;
  std::string kernel;
  SizeValues sizes;
  std::set<std::string> constants;
};

std::vector<std::smatch> matches_of(const char* pattern, const std::string& text) {
  const std::regex regex(pattern);
  return {std::sregex_iterator(text.begin(), text.end(), regex), std::sregex_iterator()};
}

/// Each row is one line of the file. Those that differ only in how they are timed count once.
std::vector<Row> suite_rows() {
  const std::string suite = read_file(TW_SOURCE_DIR "/workloads/suite.toml");
  std::vector<Row> rows;
  for (const std::smatch& line :
       matches_of(R"re(kernel = "(.+?)".* sizes = \{(.*?)\}(?:, const = \[(.*?)\])?)re", suite)) {
    Row row = {line[1], line[1]};
    const std::string sizes = line[2];
    const std::string constants = line[3];
    for (const std::smatch& size : matches_of(R"((\w+) = (\d+))", sizes)) {
      row.sizes[size[1]] = std::stoll(size[2]);
      row.title += fmt::format(" {}={}", size.str(1), size.str(2));
    }
    for (const std::smatch& name : matches_of(R"(\w+)", constants)) {
      row.title += (row.constants.empty() ? " const " : ",") + name.str();
      row.constants.insert(name.str());
    }
    if (std::ranges::count(rows, row.title, &Row::title) == 0) rows.push_back(std::move(row));
  }
  EXPECT_GE(rows.size(), 50);
  return rows;
}

/// For each target, the number of steps, and then a line for each run of decisions on one stage.
std::string describe_defaults(const Row& row) {
  const Space rules = [](Schedule& s) { apply_rules(s, OnRefusal::fail); };
  std::string text = row.title;
  for (const auto& [name, target] : kTargets) {
    const SpacePoint made =
        run_space(test::workload(row.kernel, row.sizes, row.constants, target), rules, {});
    text += fmt::format("\n  {}, {} steps", name, made.schedule.trace().steps.size());
    std::string last;
    for (const auto& [choice, chosen] : made.decisions) {
      const size_t dot = choice.label.rfind('.');
      const std::string stage = choice.label.substr(0, dot);
      if (std::exchange(last, stage) != stage) text += fmt::format("\n    {}:", stage);
      text += fmt::format(" {}={}", choice.label.substr(dot + 1), choice.options[chosen][0]);
    }
  }
  return text + "\n";
}

/// The paragraphs after the preamble, by their first lines.
std::map<std::string, std::string> read_reviewed() {
  std::map<std::string, std::string> paragraphs;
  std::istringstream file(read_file(kReviewedFile));
  std::string title;
  for (std::string line; std::getline(file, line);) {
    if (line.empty() || line.starts_with('#')) continue;
    if (!line.starts_with(' ')) title = line;
    paragraphs[title] += line + "\n";
  }
  return paragraphs;
}

TEST(DefaultDecisions, AreTheReviewedOnes) {
  const std::vector<Row> rows = suite_rows();
  const std::vector<std::string> decided = mapped(rows, describe_defaults);
  if (std::getenv("TILEWRIGHT_REWRITE_DECISIONS") != nullptr)
    write_files({{kReviewedFile, fmt::format("{}\n{}", kPreamble, joined(decided, "\n"))}});

  std::map<std::string, std::string> reviewed = read_reviewed();
  for (size_t i = 0; i < rows.size(); ++i) {
    EXPECT_EQ(reviewed[rows[i].title], decided[i])
        << "If the change is meant, run this test with TILEWRIGHT_REWRITE_DECISIONS=1.";
    reviewed.erase(rows[i].title);
  }
  for (const auto& [title, text] : reviewed) ADD_FAILURE() << "The suite has no row " << title;
}

}  // namespace
}  // namespace tw
