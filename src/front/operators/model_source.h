// What the sources of models share: they write their operators' formulas with a `Builder`.
#pragma once

#include "front/operators/builder.h"
#include "front/source.h"

namespace tw::ops {

/// Each axis of its inputs is a number or a size.
class ModelSource : public Source {
 public:
  const Interface& interface() const final { return interface_; }
  /// The program's sizes are what is left of the true ranges once the operators have related them.
  program::Program instantiate(const Binding& binding) const final;
  Inference infer(const Binding& binding) const final;

 protected:
  /// Adds the inputs in their order, and then the operators. It may be asked several times.
  virtual std::vector<Output> translate(Builder& b, const Binding& binding) const = 0;
  /// Whether one program serves all the sizes that the binding leaves open.
  bool has_form(const Binding& binding) const;

  Interface interface_;

 private:
  class Translation;
};

/// Adds the size if the interface lacks it.
Expr size_named(Interface& interface, const std::string& name);
/// The size that an axis is, unless it is a number.
inline const std::string& size_in(const Expr& axis) { return axis.as<Variable>()->name; }

/// The binding's constant for the port, or else an input.
Buffer add_input(Builder& b, const Port& port, const Binding& binding);

}  // namespace tw::ops
