// One search with a part left out, which no public option does. "study.py" runs it.
//
//   tilewright-study FILE VARIANT SECONDS SEED DATABASE [SIZE=VALUE | CONSTANT]...
//
// It stores what it finds. For a kernel, it prints the best trace.
#include <fmt/core.h>

#include <cmath>
#include <exception>
#include <span>

#include "api/compilation.h"
#include "runtime/process.h"
#include "tune/queue.h"

namespace {

/// A processor with the same instructions, whose caches and rates are `factor` times this one's.
void make_wrong(tw::Target& target, double factor) {
  for (int64_t* bytes : {&target.l1_bytes, &target.l2_bytes, &target.l3_bytes})
    *bytes = std::llround(static_cast<double>(*bytes) * factor);
  auto& [near_bandwidth, far_bandwidth, team_cycles] = target.rates;
  for (double* rate : {&near_bandwidth, &far_bandwidth, &team_cycles}) *rate *= factor;
  target.fma_units = 1;
  target.fma_latency /= 2;
  target.load_units *= 2;
}

void study(const std::vector<std::string>& words) {
  const std::string& variant = words.at(1);
  tw::CompileOptions given = {.db = words.at(4)};
  tw::Presets presets;
  for (const std::string& word : std::span(words).subspan(5)) {
    const size_t equals = word.find('=');
    if (equals == std::string::npos) {
      presets.constants.insert(word);
    } else {
      given.sizes[word.substr(0, equals)] = std::stol(word.substr(equals + 1));
    }
  }
  tw::Settings settings = tw::resolve_settings(given);
  if (variant == "larger") make_wrong(settings.machine.target, 16);
  if (variant == "smaller") make_wrong(settings.machine.target, 1.0 / 16);
  const tw::Compilation compilation(tw::Program::load(words[0]), given, presets, settings);

  tw::TuneOptions options;
  options.seconds = std::stod(words.at(2));
  if (options.seconds == 0) options.trials = 1;
  options.search.seed = std::stoul(words.at(3));
  options.search.evolves = variant != "no_evolution";
  options.worker = {tw::find_worker().string()};
  const tw::program::Program program = compilation.instantiate(compilation.binding("a study"));
  const tw::Replan replan = [&](const tw::program::GraphPins& pins) {
    return compilation.blueprint(program, pins);
  };
  const tw::TuneResult found = tw::tune(compilation.blueprint(program), settings.database, options,
                                        variant == "no_graph" ? nullptr : replan);
  if (found.blueprint.is_kernel) fmt::print("{}\n", found.tuned.at(0).at(0).record.trace.to_json());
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
