// A source and the options that it is compiled with, checked against each other.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "api/ports.h"
#include "api/settings.h"
#include "api/signature.h"
#include "front/lang/axis_orders.h"
#include "front/source.h"
#include "plan/blueprint.h"
#include "plan/loaded_plan.h"

namespace tw {

class WrittenKernel;

/// It says what the options or a call bind the source to, and owns all that is needed to compile
/// for new sizes later. Its constant methods are safe from many threads.
class Compilation {
 public:
  /// Throws an `Error` if `options` and `presets` do not fit the program. A target that is
  /// only a name stands for the machine that it was tuned on, unless it is to be tuned now.
  Compilation(const Program& program, const CompileOptions& options, const Presets& presets = {});
  /// The same with `settings`, as they are, in place of those that they would give.
  Compilation(const Program& program, const CompileOptions& options, const Presets& presets,
              Settings settings);

  const Interface& interface() const { return interface_; }
  const Settings& settings() const { return settings_; }
  /// The same source and options for another machine.
  Compilation under(Settings settings) const;
  void set_rates(const Rates& rates) { settings_.machine.target.rates = rates; }
  const Signature& signature() const { return signature_; }
  /// What no output may replace: the source's files and the database.
  ProtectedFiles protected_files() const;

  /// Those that have a value.
  const std::map<std::string, Tensor>& constants() const { return constants_; }
  /// Gives a value from `tensors` to each constant that was only named.
  void fill_constants(const std::map<std::string, Tensor>& tensors);
  /// Throws an `Error` if one is left without.
  void require_constants() const;
  /// Null unless its builds have the same constants, and so can share their copies on a GPU.
  const std::shared_ptr<DeviceConstants>& device_constants() const { return device_constants_; }

  bool has_state() const { return ports_.has_state(); }
  /// Whether one binding serves every call.
  bool is_settled() const;
  /// Whether there are ranges, and the source's shapes determine all that the options leave open.
  /// One binding then serves every call but those that broadcast where it does not.
  bool is_determined() const { return is_determined_; }
  /// Whether a call's binding depends on more than its sizes: on a value or on a rank.
  bool has_telling_inputs() const { return has_telling_inputs_; }

  /// The fixed sizes, and defaults for the open ones. It may lack some.
  SizeValues known_sizes() const;
  /// What the options settle. A kernel can be instantiated with that alone.
  Binding partial_binding() const;
  /// The same with what follows from it. Throws an `Error` that says that `purpose` needs what is
  /// still left open.
  Binding binding(std::string_view purpose) const;
  /// Of a call's `values`, forgets those that are not compiled in.
  void keep_compiled_in(std::span<int64_t> values) const;
  /// What a call settles, given the values that are kept.
  Binding binding(std::span<const int64_t> compiled_in, std::span<const TensorView> inputs) const;
  /// All that can differ between two of its bindings. It begins with the values that are kept.
  std::vector<int64_t> key_of(const Binding& binding) const;

  program::Program instantiate(const Binding& binding) const;
  /// The same for a call at `values`. Throws an `Error` that names them if it could not serve them.
  program::Program instantiate(const Binding& binding, std::span<const int64_t> values) const;
  /// A model's has the graph decisions that the database holds.
  Blueprint blueprint(program::Program program) const;
  Blueprint blueprint(program::Program program, const program::GraphPins& pins) const;
  Blueprint blueprint(const Binding& binding) const { return blueprint(instantiate(binding)); }

  /// For a kernel: the one whose plans take those transposes of the arguments. Its signature stays.
  Compilation reordered(const lang::AxisOrders& orders) const;

  /// Lets go of the source and the constants. It can then check calls, but bind nothing. One with
  /// several targets keeps them, for an export to compile the others.
  void release();

 private:
  bool is_telling(const Port& input) const;
  Binding binding_of_sizes(const SizeValues& sizes) const;
  void check_state() const;
  void relate_to_ranges(const CompileOptions& options, const Presets& presets);

  std::shared_ptr<const Source> source_;
  std::shared_ptr<const WrittenKernel> written_;  ///< Null for a model.
  Ports ports_;
  Interface interface_;
  Settings settings_;
  std::set<std::string> constant_names_;
  Signature signature_;
  std::map<std::string, Tensor> constants_;
  std::shared_ptr<DeviceConstants> device_constants_;
  /// Those of the sample inputs that decide a shape, or whose rank only they can tell.
  std::map<std::string, Tensor> telling_samples_;
  bool has_telling_inputs_ = false;

  /// The sizes with no range that follow from those with one, in calls that meet `related_`.
  std::set<std::string> varying_;
  std::optional<Signature> related_;
  bool is_determined_ = false;
};

}  // namespace tw
