// One search with a chosen strategy, which no public option selects. "study.py" runs it.
//
//   tilewright-study FILE STRATEGY SECONDS SEED [SIZE=VALUE | CONSTANT]...
//
// It prints the best trace on one line, and then each trial's predicted and measured microseconds.
#include <fmt/core.h>

#include <exception>

#include "codegen/host.h"
#include "front/lang/source.h"
#include "support/files.h"
#include "support/worker_path.h"
#include "tune/tune.h"

namespace {

void study(const std::vector<std::string>& words) {
  const std::map<std::string, tw::Strategy> strategies = {{"full", tw::Strategy::full},
                                                          {"no_model", tw::Strategy::no_model},
                                                          {"random", tw::Strategy::random}};
  tw::TuneOptions options;
  options.search.strategy = strategies.at(words.at(1));
  options.seconds = std::stod(words.at(2));
  options.search.seed = std::stoul(words.at(3));
  options.worker = {tw::find_worker().string()};
  tw::SizeValues sizes;
  std::set<std::string> constants;
  for (const std::string& word : std::span(words).subspan(4)) {
    const size_t equals = word.find('=');
    if (equals == std::string::npos) {
      constants.insert(word);
    } else {
      sizes[word.substr(0, equals)] = std::stol(word.substr(equals + 1));
    }
  }
  const tw::Func func =
      tw::KernelSource::parse(tw::read_file(words[0])).instantiate(sizes, constants);
  const tw::TuneResult result = tw::tune({func, tw::host_target()}, options);

  std::string trace = result.best.to_json();
  std::erase(trace, '\n');
  fmt::print("{}\n", trace);
  for (const tw::TrialRecord& trial : result.log)
    fmt::print("{} {}\n", trial.predicted_us.value_or(0), trial.measured_us.value_or(0));
}

}  // namespace

int main(int count, char** words) {
  try {
    study({words + 1, words + count});
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "tilewright-study: %s\n", error.what());
    return 1;
  }
}
