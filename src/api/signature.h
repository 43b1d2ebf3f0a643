// What a kernel takes and gives: where each size comes from, and the checks of a call.
#pragma once

#include <cstdint>
#include <limits>
#include <map>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "lang/source.h"
#include "tilewright/program.h"
#include "tilewright/tensor.h"

namespace tw {

TensorInfo info_of(const Param& param);

/// The sizes that are known when a kernel is compiled, by where they come from.
struct SizeSources {
  SizeValues scheduled;                       ///< Fixed in a user's schedule.
  SizeValues given;                           ///< By name.
  std::map<std::string, TensorView> tensors;  ///< By the shapes of constants and sample inputs.
};

/// A size is either fixed, or open and read from each call. A list of values has one for each of
/// `sizes()`, fixed or not.
class Signature {
 public:
  /// A size that no call could give takes its default. Throws an `Error` if it has none, or if the
  /// sources name what the kernel lacks or disagree.
  Signature(const KernelSource& source, const std::set<std::string>& constants,
            const SizeSources& sources);

  const std::string& name() const { return name_; }
  const std::vector<Size>& sizes() const { return sizes_; }
  std::span<const TensorInfo> inputs() const { return input_infos_; }
  std::span<const TensorInfo> outputs() const { return output_infos_; }

  SizeValues fixed() const { return named(fixed_); }
  /// The known ones among `values`.
  SizeValues named(std::span<const int64_t> values) const;

  /// Checks a call's inputs, and fills `values` from their shapes. It allocates nothing.
  void bind(std::span<const TensorView> inputs, std::span<int64_t> values) const;
  std::vector<std::vector<int64_t>> output_shapes(std::span<const int64_t> values) const;
  /// Checks the outputs' types and shapes, and all the memory. It allocates nothing.
  void check_outputs(std::span<const TensorView> inputs, std::span<const TensorView> outputs,
                     std::span<const int64_t> values) const;
  /// Where a call on checked tensors runs: on `usual`, or on the CUDA device that they are on.
  /// Throws an `Error` if one is neither there nor on the host.
  Device device_of_call(std::span<const TensorView> inputs, std::span<const TensorView> outputs,
                        Device usual) const;

 private:
  static constexpr int64_t kOpen = std::numeric_limits<int64_t>::min();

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
  };

  Operand describe_param(const Param& param, const char* role) const;
  int find_size(const std::string& name) const;
  void fix(const std::string& name, int64_t value, const std::string& origin);
  void fix_by_shape(const Operand& operand, const TensorView& tensor);
  void settle_the_rest(const SizeValues& defaults);
  /// Works out the extents that need no open size. Returns whether all are such.
  bool fold(Operand& operand) const;

  void check_type(const Operand& operand, const TensorView& tensor) const;
  static void read_sizes(const Operand& operand, const TensorView& tensor,
                         std::span<int64_t> values);
  void check_shape(const Operand& operand, const TensorView& tensor,
                   std::span<const int64_t> values) const;
  int64_t extent(const Operand& operand, size_t axis, std::span<const int64_t> values) const;
  /// The values of the sizes in `extent`, and where each came from.
  std::string explain(const Expr& extent, std::span<const int64_t> values) const;

  std::string name_;
  std::vector<Size> sizes_;
  std::vector<int64_t> fixed_;
  std::vector<std::string> origins_;  ///< Of each size's value: "as given".
  std::vector<Operand> inputs_;       ///< Without the constants.
  std::vector<Operand> outputs_;
  std::vector<TensorInfo> input_infos_;
  std::vector<TensorInfo> output_infos_;
};

}  // namespace tw
