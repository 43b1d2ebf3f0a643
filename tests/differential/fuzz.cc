// tw_fuzz: the differential test for as long as one likes. Programs run in child processes, so a
// crash or a hang is one more fault, and each fault is shrunk before it is shown.
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <numeric>
#include <span>
#include <thread>

#include "differential/trial.h"
#include "support/function_ref.h"

namespace tw::differential {
namespace {

constexpr unsigned kSecondsPerProgram = 60;

/// Memory that children write and their parent reads. It lasts as long as the process.
template <class T>
std::span<T> shared_array(size_t count) {
  void* memory =
      mmap(nullptr, count * sizeof(T), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) fail("cannot map memory: {}", std::strerror(errno));
  std::uninitialized_default_construct_n(static_cast<T*>(memory), count);
  return {static_cast<T*>(memory), count};
}

/// The child exits with 0 if `work` returns true.
pid_t spawn(FunctionRef<bool()> work) {
  std::fflush(stdout);
  const pid_t child = fork();
  if (child < 0) fail("cannot start a process: {}", std::strerror(errno));
  if (child > 0) return child;
  const bool passed = work();
  std::fflush(stdout);
  _exit(passed ? 0 : 1);
}

/// Runs `work` in a child, and returns its status as `waitpid` gives it.
int status_of(FunctionRef<bool()> work) {
  int status = 0;
  waitpid(spawn(work), &status, 0);
  return status;
}

void report_signal(int status, Phase phase) {
  if (!WIFSIGNALED(status)) return;
  fmt::print("while {}: {}\n", name_of(phase),
             WTERMSIG(status) == SIGALRM ? "it took too long" : strsignal(WTERMSIG(status)));
}

/// Prints the simplest trial that it finds to fail in the same phase as the seed's.
void shrink(uint64_t seed, Phase phase) {
  Tally& tally = shared_array<Tally>(1)[0];
  const auto run = [&](const Trial& trial, bool prints) {
    return status_of([&] {
      alarm(kSecondsPerProgram);
      const Fault fault = run_trial(trial, tally);
      if (fault && prints) fmt::print("{}\n", *fault);
      return !fault;
    });
  };
  const auto fails = [&](const Trial& trial) {
    return run(trial, false) != 0 && tally.phase == phase;
  };

  // If it is a step that crashes, a child finds out which.
  int64_t fatal_try = 0;
  const auto run_again = [&] {
    alarm(kSecondsPerProgram);
    return !run_seed(seed, tally);
  };
  if (phase == Phase::scheduling && WIFSIGNALED(status_of(run_again))) {
    fatal_try = std::accumulate(tally.tried.begin(), tally.tried.end(), int64_t{0});
  }
  alarm(kSecondsPerProgram);
  Trial trial = draw_trial(seed, fatal_try);
  alarm(0);
  if (!fails(trial)) {
    fmt::print("Its steps alone do not repeat the fault:\n{}\n", trial.describe());
    return;
  }
  for (bool shrank = true; shrank;) {
    const std::vector<Trial> simpler = simpler_trials(trial);
    const auto found = std::ranges::find_if(simpler, fails);
    shrank = found != simpler.end();
    if (shrank) trial = *found;
  }
  fmt::print("Shrunk to:\n{}", trial.describe());
  const int status = run(trial, true);
  report_signal(status, tally.phase);
}

struct Options {
  uint64_t seed = 0;
  uint64_t count = 20000;
  unsigned jobs = std::max(std::thread::hardware_concurrency(), 1U);
  size_t most_shrunk = 5;
};

/// A share of the seeds. If its process ends early, `seed` is the one that failed.
struct Job {
  uint64_t seed = 0;
  Tally tally;
};

int fuzz(const Options& options) {
  const auto start = std::chrono::steady_clock::now();
  const std::span<Job> jobs = shared_array<Job>(options.jobs);
  std::map<pid_t, Job*> running;
  const auto resume = [&](Job& job, uint64_t seed) {
    job.seed = seed;
    running[spawn([&] {
      for (; job.seed - options.seed < options.count; job.seed += options.jobs) {
        alarm(kSecondsPerProgram);
        if (const Fault fault = run_seed(job.seed, job.tally)) {
          fmt::print("\n{}\n", *fault);
          return false;
        }
      }
      return true;
    })] = &job;
  };
  for (size_t i = 0; i < jobs.size(); ++i) resume(jobs[i], options.seed + i);

  size_t faults = 0;
  while (!running.empty()) {
    int status = 0;
    const auto ended = running.extract(wait(&status));
    if (ended.empty() || status == 0) continue;
    Job& job = *ended.mapped();
    report_signal(status, job.tally.phase);
    fmt::print("FAILED: seed {}\n", job.seed);
    if (++faults <= options.most_shrunk && job.tally.phase != Phase::drawing) {
      const int shrinking = status_of([&] {
        shrink(job.seed, job.tally.phase);
        return true;
      });
      if (shrinking != 0) fmt::print("{}", Trial{draw_program(job.seed)}.describe());
    }
    resume(job, job.seed + options.jobs);
  }

  Tally total;
  for (const Job& job : jobs) total.add(job.tally);
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  fmt::print("\n{}{} failed, in {:.1f} s\n", total.report(), faults, elapsed.count());
  return faults == 0 ? 0 : 1;
}

}  // namespace
}  // namespace tw::differential

int main(int argc, char** argv) {
  tw::differential::Options options;
  CLI::App app("Compares random kernels under random schedules with the interpreter.");
  app.option_defaults()->always_capture_default();
  app.add_option("--seed", options.seed, "The seed of the first program")
      ->check(CLI::NonNegativeNumber);
  app.add_option("--count", options.count, "How many programs")->check(CLI::PositiveNumber);
  app.add_option("--jobs", options.jobs, "How many processes")->check(CLI::Range(1, 1024));
  app.add_option("--shrink", options.most_shrunk, "How many faults to shrink");
  bool for_gpus = false;
  bool updates = false;
  bool checks = false;
  bool hazards = false;
  std::string device;
  app.add_flag("--updates", updates, "Draw updates, scatters, ragged loops, scans and sorts");
  app.add_flag("--hazards", hazards, "Draw shared products, exact convolutions and long sums")
      ->excludes("--updates");
  app.add_flag("--checks", checks, "Draw the same with indices that may be out of range");
  app.add_flag("--default", tw::differential::only_default_schedules,
               "Give every program its default schedule");
  app.add_flag("--gpu", for_gpus, "Schedule for GPUs, and simulate the launches");
  app.add_option("--device", device, "Also run those that are for this kind of device on it")
      ->check(CLI::IsMember({"opencl", "cuda"}));
  CLI11_PARSE(app, argc, argv);
  if (checks && options.seed < tw::differential::kCheckSeeds)
    options.seed += tw::differential::kCheckSeeds;
  if (updates && options.seed < tw::differential::kUpdateSeeds)
    options.seed += tw::differential::kUpdateSeeds;
  if (hazards && options.seed < tw::differential::kHazardSeeds)
    options.seed += tw::differential::kHazardSeeds;
  if (for_gpus && options.seed < tw::differential::kFirstGpuSeed) {
    options.seed += tw::differential::kFirstGpuSeed;
  }
  if (!device.empty()) {
    tw::differential::device_to_run_on = device == "cuda" ? tw::GpuApi::cuda : tw::GpuApi::opencl;
  }
  setenv("TILEWRIGHT_VERIFY", "1", 1);
  try {
    return tw::differential::fuzz(options);
  } catch (const tw::Error& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
  }
}
