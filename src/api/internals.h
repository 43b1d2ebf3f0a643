// What the public classes hide, for the rest of this layer and those above it.
#pragma once

#include <memory>
#include <string>

#include "tilewright/kernel.h"
#include "tilewright/schedule.h"

namespace tw {

class KernelSource;
class Schedule;
class Source;
class WrittenKernel;
struct Presets;
struct TraceValue;

struct Internals {
  static Program program_of(std::shared_ptr<const Source> model);
  /// Throws an `Error` for a generic kernel, as does `text_of`.
  static const std::shared_ptr<const Source>& source_of(const Program& program);
  /// Null for a model.
  static const std::shared_ptr<const WrittenKernel>& written_of(const Program& program);
  /// With the defaults for the types that are open. Throws an `Error` that says that `purpose`
  /// needs whatever is then left.
  static Program settled(const Program& program, std::string_view purpose);
  /// What a schedule by hand starts from. Throws an `Error` for a model.
  static const KernelSource& text_of(const Program& program);

  static Kernel wrap(std::shared_ptr<const KernelImpl> impl) { return Kernel(std::move(impl)); }
  static const KernelImpl& unwrap(const Kernel& kernel) { return *kernel.impl_; }

  /// Throws an `Error` for that of another kernel.
  static tilewright_state* handle_of(const Kernel& kernel, const State& state) {
    return kernel.handle_of(state);
  }
  static const Schedule& unwrap(const experimental::Schedule& schedule);
  static const Presets& presets_of(const experimental::Schedule& schedule);
  /// Runs a user's `space` on `schedule`, which is one of `program` under `presets`.
  static void lend(Schedule& schedule, const Program& program, const Presets& presets,
                   const experimental::Space& space);
};

/// An operand or a result of a primitive, in its public form.
experimental::Value to_public(const TraceValue& value);

/// The manual's page on the operators that a model may have.
std::string describe_operators();

}  // namespace tw
