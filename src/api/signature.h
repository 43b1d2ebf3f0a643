// What a program takes and gives: where each size comes from, and the checks of a call.
#pragma once

#include <cstdint>
#include <limits>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "api/kernel_impl.h"
#include "arith/size_conditions.h"
#include "front/lang/source.h"
#include "front/source.h"
#include "plan/plan.h"
#include "tilewright/compile.h"

namespace tw {

TensorInfo info_of(const Port& port);

/// Throws the `Error` for a call with `given` tensors: "'f' takes 2 inputs (a, b), but ...".
[[noreturn]] void refuse_count(const std::string& kernel, const char* verb, const char* noun,
                               std::span<const TensorInfo> expected, size_t given);

/// A call with no more sizes than this allocates nothing for their values.
constexpr size_t kUsualSizes = 256;

/// The sizes that are known when a program is compiled, by where they come from.
struct SizeSources {
  SizeValues scheduled;                       ///< Fixed in a user's schedule.
  SizeValues given;                           ///< By name.
  std::map<std::string, TensorView> tensors;  ///< By the shapes of constants and sample inputs.
  std::map<std::string, SizeRange> scheduled_ranges;  ///< What `given` and `ranges` must stay in.
  std::map<std::string, SizeRange> ranges;
  std::set<std::string> varying;  ///< They follow sizes that have a range, so no sample fixes them.
};

/// A size is fixed, or read from each call: within its range if it has one, else it is open. A list
/// of values has one for each of `sizes()`, fixed or not.
class Signature {
 public:
  /// In a list of values, one that is not known.
  static constexpr int64_t kOpen = std::numeric_limits<int64_t>::min();

  /// A size that no call could give takes its default. Throws an `Error` if it has none, or if the
  /// sources name what is not there or disagree. Of a model's outputs it knows only the claims.
  Signature(const Interface& interface, const std::set<std::string>& constants,
            SizeSources sources);

  /// That of the calls of a plan, as an exported library would check them.
  static Signature of(const Plan& plan);

  /// Makes the outputs those of the plan. Here and in `require`, a variable stands for the size
  /// of its name.
  void set_outputs(const Plan& plan);
  /// Adds to what `unmet` looks at.
  void require(const std::vector<Requirement>& requirements);

  /// A fixed one has equal ends.
  const std::vector<Size>& sizes() const { return sizes_; }
  /// Without the constants.
  std::span<const TensorInfo> inputs() const { return input_infos_; }
  KernelImpl::Description description(std::optional<Tuning> tuning) const;

  /// Its place in `sizes()`. Throws an `Error` if there is none of that name.
  int find_size(const std::string& name) const;
  SizeValues fixed() const { return named(fixed_); }
  /// The same, and those that the sample inputs show.
  SizeValues sampled() const { return named(sampled_); }
  SizeRanges ranges() const;
  /// The known ones among `values`.
  SizeValues named(std::span<const int64_t> values) const;
  /// Forgets the values of the sizes that have a range.
  void forget_ranged(std::span<int64_t> values) const;

  /// Checks a call's inputs, and fills `values` from their shapes and its state. It allocates
  /// nothing.
  void bind(const KernelCall& call, std::span<int64_t> values) const;
  /// Whether the values meet every requirement. It allocates nothing.
  bool meets(std::span<const int64_t> values) const;
  /// The message for a requirement that the values do not meet, if there is one.
  std::optional<std::string> unmet(std::span<const int64_t> values) const;
  /// This and `check_call` throw that message as an `Error`.
  std::vector<Shape> output_shapes(std::span<const int64_t> values) const;
  /// Checks what `bind` left of a call. Gives where it runs: on the `usual` device, or on the CUDA
  /// device that its tensors are on. It allocates nothing.
  Device check_call(const KernelCall& call, std::span<const int64_t> values, Device usual) const;

 private:
  struct Dimension {
    Expr extent;
    int size = -1;          ///< Which size it is, if it is just one.
    int64_t known = kOpen;  ///< Its value, if that needs no open size.
  };
  struct Operand {
    std::string name;
    std::string title;  ///< For messages: "input 'x'".
    DType dtype;
    int64_t element_bytes;
    std::vector<Dimension> shape;
    bool has_rank;  ///< If not, it takes any shape.
    bool is_written;
    bool is_found = false;  ///< Its shape depends on data, so the plan checks it.
  };

  Operand describe_port(const Port& port, const char* role) const;
  Expr in_own_sizes(const Expr& e) const;
  void take(const SizeSources& sources);
  void narrow(const std::string& name, SizeRange range, const std::string& origin);
  void fix(const std::string& name, int64_t value, const std::string& origin);
  void fix_by_shape(const Operand& operand, const TensorView& tensor,
                    const std::set<std::string>& varying);
  void settle_the_rest(const SizeValues& defaults);
  bool is_known(const Expr& extent, std::span<const int64_t> values) const;
  /// Works out the extents that need only fixed sizes.
  void fold(Operand& operand) const;

  // The checks of a call, in "signature_checks.cc".
  void check_type(const Operand& operand, const TensorView& tensor) const;
  void read_sizes(const Operand& operand, const TensorView& tensor,
                  std::span<int64_t> values) const;
  void check_shape(const Operand& operand, const TensorView& tensor,
                   std::span<const int64_t> values) const;
  /// Checks where its data is, and gives the address after its last byte.
  static uintptr_t end_of(const Operand& operand, const TensorView& tensor);
  void require_met(std::span<const int64_t> values) const;
  void check_memory(const KernelCall& call) const;
  Device device_of_call(const KernelCall& call, Device usual) const;
  int64_t extent(const Operand& operand, size_t axis, std::span<const int64_t> values) const;
  /// The values of the sizes in `extent`, and where each came from.
  std::string explain(const Expr& extent, std::span<const int64_t> values) const;

  std::string name_;
  std::vector<Size> sizes_;
  std::vector<int64_t> fixed_;
  std::vector<int64_t> sampled_;
  std::vector<bool> ranged_;
  bool has_state_ = false;
  int length_ = -1;                   ///< The size that the state gives.
  std::vector<std::string> origins_;  ///< Of each size's value: "as given".
  std::vector<Requirement> requirements_;
  std::vector<Operand> inputs_;  ///< Without the constants.
  std::vector<Operand> outputs_;
  std::vector<TensorInfo> input_infos_;
  std::vector<TensorInfo> output_infos_;
};

}  // namespace tw
