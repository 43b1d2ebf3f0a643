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
#include "tune/search_loop.h"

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
  tw::KernelSpec spec{.source = tw::KernelSource::parse(tw::read_file(words[0])),
                      .target = tw::host_target()};
  for (const std::string& word : std::span(words).subspan(4)) {
    const size_t equals = word.find('=');
    if (equals == std::string::npos) {
      spec.constants.insert(word);
    } else {
      spec.sizes[word.substr(0, equals)] = tw::Interval::point(std::stol(word.substr(equals + 1)));
    }
  }
  std::string trials;
  options.on_trial = [&](const tw::TrialTimes& trial) {
    trials += fmt::format("{} {}\n", trial.predicted_us.value_or(0), trial.measured_us.value_or(0));
  };
  std::string trace = tw::search_task({tw::plain_schedule(spec)}, options).trace.to_json();
  std::erase(trace, '\n');
  fmt::print("{}\n{}", trace, trials);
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
