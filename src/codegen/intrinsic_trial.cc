#include "codegen/intrinsic_trial.h"

#include <sys/resource.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstring>

#include "codegen/intrinsic_text.h"
#include "codegen/object.h"
#include "ir/build.h"
#include "runtime/core/os.h"
#include "runtime/process.h"
#include "support/descriptor.h"
#include "support/files.h"
#include "support/lists.h"

namespace tw {
namespace {

constexpr unsigned kLongestTrialSeconds = 20;
constexpr std::string_view kCompiled = "compiled";

/// One instruction, from memory to memory.
LoweredKernel one_use(const Intrinsic& intrinsic) {
  std::vector<Buffer> tensors = {store_of(*intrinsic.stage).buffer};
  append(tensors, intrinsic.operands);
  Func run{.name = intrinsic.name};
  std::vector<Expr> arguments;
  for (const Buffer& tensor : tensors) {
    const Expr count = product(tensor->shape);
    const Buffer flat(tensor->name, tensor->dtype, {count});
    run.params.push_back({flat, run.params.empty() ? ParamRole::output : ParamRole::input});
    arguments.push_back(load(flat, {ramp(0, 1, static_cast<int>(*as_int(count)))}));
  }
  Func prepare = run;
  run.body = Store{run.params[0].buffer, arguments[0].as<Load>()->indices,
                   instruction(intrinsic, arguments)};
  return {std::move(prepare), std::move(run)};
}

[[noreturn]] void compile_and_report(const LoweredKernel& module, const Target& target,
                                     const Descriptor& report) {
  dup2(report.get(), STDERR_FILENO);
  const rlimit no_core = {0, 0};
  setrlimit(RLIMIT_CORE, &no_core);
  for (const int number : {SIGABRT, SIGSEGV, SIGALRM}) std::signal(number, SIG_DFL);
  alarm(kLongestTrialSeconds);
  std::string outcome(kCompiled);
  try {
    emit_object(module, target);
  } catch (const std::exception& error) {
    outcome = error.what();
  }
  _exit(report.write_all(outcome) ? 0 : 1);
}

/// The first line of what LLVM objects to, or nothing. It ends the process on an instruction that
/// the target lacks, so this asks a copy of the process.
std::string objection(const LoweredKernel& module, const Target& target) {
  const Descriptor report(tw_os_memory_file("tilewright"));
  const pid_t child = report.get() >= 0 ? fork() : -1;
  if (child < 0) fail("an intrinsic cannot be tried out: {}", std::strerror(errno));
  if (child == 0) compile_and_report(module, target, report);
  wait_for_process(child);
  const std::string said = read_file(path_of_descriptor(report.get()));
  if (said.empty()) return "LLVM crashed";
  return said == kCompiled ? "" : said.substr(0, said.find('\n'));
}

}  // namespace

Intrinsic with_emission_checked(Intrinsic intrinsic) {
  check_emission(intrinsic);
  const LoweredKernel module = one_use(intrinsic);
  const std::string features =
      joined(mapped(intrinsic.features, [](const std::string& name) { return "+" + name; }), ",");
  const std::string on_x86 =
      objection(module, {.cpu = "x86-64", .features = features, .vector_bytes = 64});
  const std::string on_arm = objection(
      module, {.architecture = Architecture::aarch64, .cpu = "generic", .features = features});
  if (!on_x86.empty() && !on_arm.empty()) {
    fail(
        "LLVM cannot compile the intrinsic '{}' with the features [{}]; list all that it needs\n"
        "  x86-64: {}\n  AArch64: {}",
        intrinsic.name, joined(intrinsic.features), on_x86, on_arm);
  }
  if (!on_arm.empty()) add_once(intrinsic.features, std::string("sse2"));
  if (!on_x86.empty()) add_once(intrinsic.features, std::string("neon"));
  return intrinsic;
}

}  // namespace tw
