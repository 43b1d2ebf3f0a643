#include "program/program.h"

#include "arith/simplify.h"
#include "ir/build.h"
#include "program/terms.h"
#include "support/lists.h"

namespace tw::program {

Var Program::add_size(int64_t lo, int64_t hi) {
  sizes_.push_back({new_var(fmt::format("S{}", sizes_.size())), lo, hi});
  return sizes_.back().var;
}

Value Program::input(std::string name, DType dtype, Dims shape) {
  return add({Node::Kind::input, dtype, std::move(shape), std::move(name)});
}

Value Program::constant(DType dtype, std::span<const int64_t> shape,
                        std::shared_ptr<const std::byte> data) {
  return add({Node::Kind::constant, dtype, {shape.begin(), shape.end()}, label_, std::move(data)});
}

Value Program::define(DType dtype, Dims shape, std::string_view formula) {
  Node node = {Node::Kind::formula, dtype, std::move(shape), label_};
  node.definition.value = parse_term(formula);
  return add(std::move(node));
}

Value Program::reshape(Value source, Dims shape) {
  return add({.kind = Node::Kind::reshape,
              .dtype = (*this)[source].dtype,
              .shape = std::move(shape),
              .label = label_,
              .source = source});
}

Value Program::update(Value source, std::string_view scatter) {
  return add({.kind = Node::Kind::update,
              .dtype = (*this)[source].dtype,
              .shape = (*this)[source].shape,
              .label = label_,
              .definition = parse_definition(scatter),
              .source = source});
}

Value Program::add(Node node) {
  for (Expr& extent : node.shape) extent = simplified(std::move(extent));
  nodes_.push_back(std::move(node));
  return static_cast<Value>(nodes_.size() - 1);
}

Program Program::without_nodes() const {
  Program empty;
  empty.sizes_ = sizes_;
  empty.sizing_ = sizing_;
  return empty;
}

std::vector<Value> Program::values() const {
  std::vector<Value> all(nodes_.size());
  for (size_t i = 0; i < all.size(); ++i) all[i] = static_cast<Value>(i);
  return all;
}

Facts Program::facts() const { return Facts(Func{.sizes = sizes_}); }

Expr Program::simplified(Expr extent) const {
  if (as_int(extent) || extent.as<Variable>() != nullptr) return extent;
  Facts known = facts();
  return simplify(std::move(extent), known);
}

std::string name_of(Value value) { return fmt::format("t{}", static_cast<int32_t>(value)); }

std::string text_of(const Expr& e) {
  const Term term = term_of(e);
  const std::string text = lang::to_text(term);
  return term.operands.empty() ? text : "(" + text + ")";
}

}  // namespace tw::program
