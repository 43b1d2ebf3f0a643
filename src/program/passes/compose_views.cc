#include <cmath>
#include <cstring>
#include <span>

#include "ir/build.h"
#include "ir/equal.h"
#include "program/passes/passes.h"
#include "program/rebuild.h"
#include "program/subscripts.h"
#include "runtime/tensor.h"
#include "support/lists.h"

namespace tw::program {
namespace {

// A longer formula of indices is computed once, and not in each of its readers.
constexpr size_t kMostViewParts = 24;
constexpr double kLargestLiteral = 1 << 20;

/// A scalar as a literal, if it is round. Others stay tensors, so that layers which differ only in
/// their scales and zero points are one kernel.
std::optional<Term> literal_of(const Node& node) {
  if (node.kind != Node::Kind::constant || !node.shape.empty()) return std::nullopt;
  const Tensor scalar(node.dtype, {});
  std::memcpy(scalar.data(), node.data.get(), size_of(node.dtype));
  const double value = scalar.get(0);
  const bool is_byte = is_integer(node.dtype) && size_of(node.dtype) == 1;
  const bool is_round = std::abs(value) <= kLargestLiteral && 4 * value == std::floor(4 * value);
  if (!is_round || (is_byte && value != 0) || (value == 0 && std::signbit(value)))
    return std::nullopt;
  const std::string digits =
      is_float(node.dtype) ? fmt::format("{:.2f}", value) : fmt::format("{:.0f}", value);
  return cast_term(is_narrow_float(node.dtype) ? DType::f32 : node.dtype, parse_term(digits));
}

bool is_view(const Program& graph, const Node& node) {
  if (!is_map(node)) return false;
  const Term& formula = node.definition.value;
  if (!has_read(formula)) return count_parts(formula) <= kMostViewParts;
  const std::optional<Value> source = value_read(formula);
  if (!source || graph[*source].dtype != node.dtype) return false;
  Indices indices(graph, node);
  return all_of(formula.operands,
                [&](const Term& subscript) { return indices.affine(subscript).has_value(); });
}

/// The subscripts in `from` of the element that has `at` in `to`, if they are affine.
std::optional<Terms> regrouped(std::span<const Term> at, std::span<const Expr> to,
                               std::span<const Expr> from, Indices& indices) {
  if (to.size() == 1 && from.size() == 1) return Terms{at[0]};
  Expr position = 0;
  for (size_t axis = 0; axis < to.size(); ++axis) {
    const std::optional<Expr> subscript = indices.value_of(at[axis]);
    if (!subscript) return std::nullopt;
    position = position * to[axis] + *subscript;
  }
  Terms subscripts;
  for (size_t axis = 0; axis < from.size(); ++axis) {
    const Expr outer = floor_div(position, product(from.subspan(axis + 1)));
    subscripts.push_back(
        term_of(indices.simplified(axis == 0 ? outer : floor_mod(outer, from[axis]))));
    if (!indices.affine(subscripts.back())) return std::nullopt;
  }
  return subscripts;
}

/// The same for a whole reshape, which is taken apart wherever both shapes have a boundary.
std::optional<Terms> before_reshape(const Program& graph, const Node& reshape,
                                    std::span<const Term> at, Indices& indices) {
  std::span<const Expr> to = reshape.shape;
  std::span<const Expr> from = graph[reshape.source].shape;
  const auto is_tiny = [](const Expr& extent) { return as_int(extent).value_or(2) < 2; };
  if (any_of(to, is_tiny) || any_of(from, is_tiny)) return std::nullopt;
  const auto first_boundary = [&] {
    for (size_t t = 1; t <= to.size(); ++t) {
      const Expr volume = graph.simplified(product(to.first(t)));
      for (size_t f = 1; f <= from.size(); ++f) {
        if (equal(volume, graph.simplified(product(from.first(f))))) return std::pair(t, f);
      }
    }
    return std::pair(to.size(), from.size());
  };
  Terms subscripts;
  while (!to.empty() && !from.empty()) {
    const auto [t, f] = first_boundary();
    const auto group = regrouped(at.first(t), to.first(t), from.first(f), indices);
    if (!group) return std::nullopt;
    append(subscripts, *group);
    at = at.subspan(t);
    to = to.subspan(t);
    from = from.subspan(f);
  }
  return to.empty() && from.empty() ? std::optional(subscripts) : std::nullopt;
}

class Composer {
 public:
  Value make(Program& graph, Node node) {
    if (node.kind == Node::Kind::reshape) {
      while (graph[node.source].kind == Node::Kind::reshape)
        node.source = graph[node.source].source;
      if (same_shape(node.shape, graph[node.source].shape)) return node.source;
    } else if (node.kind == Node::Kind::formula) {
      Indices indices(graph, node);
      edit_parts(node.definition.value, [&](Term& part) {
        while (auto closer = look_through(graph, part, indices)) part = std::move(*closer);
      });
      tidy(graph, node);
      const Term& formula = node.definition.value;
      const std::optional<Value> source = value_read(formula);
      if (source && reads_in_place(formula, node.shape.size()) &&
          graph[*source].dtype == node.dtype && same_shape(graph[*source].shape, node.shape)) {
        return *source;
      }
    } else {
      return graph.add(std::move(node));
    }
    const auto [entry, is_new] = known_.emplace(spelling(node), Value{});
    if (is_new) {
      const bool views = is_view(graph, node);
      entry->second = graph.add(std::move(node));
      is_view_[entry->second] = views;
    }
    return entry->second;
  }

 private:
  static std::string spelling(const Node& node) {
    return fmt::format("{}[{}] {}", tw::name_of(node.dtype), joined(mapped(node.shape, text_of)),
                       node.kind == Node::Kind::reshape ? name_of(node.source) + " reshaped"
                                                        : lang::to_text(node.definition.value));
  }

  std::optional<Term> look_through(const Program& graph, const Term& read, Indices& indices) {
    const std::optional<Value> value = value_read(read);
    if (!value) return std::nullopt;
    const Node& node = graph[*value];
    if (node.kind == Node::Kind::reshape) {
      const auto subscripts = before_reshape(graph, node, read.operands, indices);
      return subscripts ? std::optional(read_term(node.source, *subscripts)) : std::nullopt;
    }
    if (!is_view_[*value]) return literal_of(node);
    // An index that is data must be checked against the view's own extent.
    const auto is_known = [&](size_t axis) {
      const std::optional<Expr> subscript = indices.value_of(read.operands[axis]);
      if (!subscript || !as_int(*subscript)) return subscript.has_value();
      return graph.facts().proves(
          conjunction({{le(0, *subscript), lt(*subscript, node.shape[axis])}}));
    };
    for (size_t axis = 0; axis < node.shape.size(); ++axis) {
      if (!is_known(axis)) return std::nullopt;
    }
    return inlined(node, read.operands);
  }

  std::map<std::string, Value> known_;
  PerValue<bool> is_view_;
};

}  // namespace

Program compose_views(const Program& graph) {
  Composer composer;
  return rebuild(
      graph, [&](Program& made, Value, Node node) { return composer.make(made, std::move(node)); });
}

}  // namespace tw::program
