// A kernel before its types and its leading axes are known.
#pragma once

#include <optional>
#include <string>

#include "front/lang/axis_orders.h"
#include "front/lang/source.h"
#include "front/lang/syntax.h"

namespace tw {

/// One parsed kernel, with its helpers expanded. Unless it is generic, it is checked only by
/// `source`.
class WrittenKernel {
 public:
  /// As `KernelSource::parse`. A generic kernel is refused if it is wrong for every type.
  WrittenKernel(std::string text, std::string file, const std::optional<std::string>& kernel);

  const lang::KernelSyntax& syntax() const { return syntax_; }
  /// Whether a type or the number of leading axes is open.
  bool is_generic() const;
  /// It must be one of those that the open type admits.
  void bind_type(const std::string& name, DType type);
  void bind_leading_axes(size_t count);

  /// The text of its gradient. That of a generic kernel is its own, after `grad(...)`.
  std::string gradient(const std::vector<std::string>& wrt) const;

  /// Throws an `Error` if it is generic. With `orders`, it is the kernel for those transposes of
  /// its arguments, whose messages still count the dimensions as they are written.
  KernelSource source(const lang::AxisOrders& orders = {}) &&;

 private:
  void check_some_instance() const;
  /// Takes the nearest `grad(...)`.
  void differentiate();

  SourceText text_;
  lang::KernelSyntax syntax_;
  bool is_specialized_ = false;
};

}  // namespace tw
