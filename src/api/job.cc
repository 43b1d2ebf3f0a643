#include "api/job.h"

#include "api/internals.h"
#include "support/lists.h"

namespace tw {
namespace {

std::set<std::string> names_of_constants(const CompileOptions& options,
                                         const ScheduleSetup& setup) {
  std::set<std::string> names = setup.constants;
  for (const auto& [name, tensor] : options.constants) names.insert(name);
  for (const auto& [name, tensor] : options.inputs) {
    if (names.contains(name)) fail("'{}' is given both as a constant and as a sample input", name);
  }
  return names;
}

SizeSources size_sources(const CompileOptions& options, const ScheduleSetup& setup) {
  SizeSources sources{setup.sizes, options.sizes, options.constants, setup.ranges, options.ranges};
  sources.tensors.insert(options.inputs.begin(), options.inputs.end());
  return sources;
}

Machine machine_of(const CompileOptions& options, const ScheduleSetup& setup) {
  const int threads = options.threads == 0 ? setup.threads : options.threads;
  // The interpreter takes a schedule as it was made, even for a GPU.
  if (options.target == "interp") return {find_machine(setup.target, threads).target, true};
  return find_machine(options.target.empty() ? setup.target : options.target, threads);
}

}  // namespace

Arithmetic arithmetic_of(bool strict, bool approximate) {
  if (strict && approximate) fail("strict and approximate exclude each other; give one or neither");
  if (strict) return Arithmetic::strict;
  return approximate ? Arithmetic::approximate : Arithmetic::standard;
}

void print_warning(const std::string& message) { fmt::print(stderr, "warning: {}\n", message); }

BasicJob::BasicJob(const CompileOptions& options, const ScheduleSetup& setup,
                   MakeSignature make_signature, SizeValues defaults)
    : constant_names(names_of_constants(options, setup)),
      signature(make_signature(constant_names, size_sources(options, setup))),
      defaults(std::move(defaults)),
      machine(machine_of(options, setup)),
      arithmetic(
          arithmetic_of(options.strict || setup.strict, options.approximate || setup.approximate)),
      warn(options.warn ? options.warn : print_warning),
      database(options.db, warn) {
  for (const auto& [name, tensor] : options.constants) constants[name] = copy_to_host(tensor);
}

void BasicJob::require_constants() const {
  for (const std::string& name : constant_names) {
    if (!constants.contains(name)) fail("the constant '{}' needs a value", name);
  }
}

SizeValues BasicJob::known_sizes() const {
  SizeValues sizes = signature.fixed();
  const SizeRanges ranges = signature.ranges();
  for (const auto& [name, value] : defaults) {
    if (!ranges.contains(name)) sizes.emplace(name, value);
  }
  return sizes;
}

SizeValues BasicJob::all_sizes(std::string_view purpose) const {
  SizeValues sizes = known_sizes();
  const SizeRanges ranges = signature.ranges();
  std::vector<std::string> missing;
  for (const Size& size : signature.sizes()) {
    const std::string& name = size.var->name;
    if (!sizes.contains(name) && !ranges.contains(name)) missing.push_back(name);
  }
  require_none_missing(missing, purpose);
  return sizes;
}

ProtectedFiles BasicJob::protected_files() const {
  ProtectedFiles files = program_files;
  files.add(database.path(), "the tuning database");
  return files;
}

void BasicJob::require_none_missing(const std::vector<std::string>& missing,
                                    std::string_view purpose) const {
  if (missing.empty()) return;
  fail(
      "{} needs every size of '{}', but {} {} missing: give sizes, ranges or sample inputs "
      "(--size or --in)",
      purpose, signature.name(), joined(missing), missing.size() == 1 ? "is" : "are");
}

Job::Job(const Program& program, const CompileOptions& options, const ScheduleSetup& setup)
    : BasicJob(
          options, setup,
          [&](const std::set<std::string>& names, const SizeSources& sources) {
            return Signature(Internals::source_of(program), names, sources);
          },
          Internals::source_of(program).defaults()),
      source(Internals::source_of(program)) {
  program_files = Internals::files_of(program);
}

KernelSpec Job::spec(const SizeValues& sizes) const {
  KernelSpec spec{source, signature.ranges(), constant_names, machine.target, arithmetic};
  for (const auto& [name, value] : sizes) spec.sizes[name] = Interval::point(value);
  return spec;
}

}  // namespace tw
