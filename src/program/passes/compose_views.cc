#include <cmath>
#include <span>

#include "interp/scalar.h"
#include "ir/build.h"
#include "ir/equal.h"
#include "ir/rewrite.h"
#include "program/dataflow.h"
#include "program/faults.h"
#include "program/index_facts.h"
#include "program/passes/passes.h"
#include "support/lists.h"

namespace tw::program {
namespace {

// A longer formula of indices is computed once, and not in each of its readers.
constexpr int64_t kMostViewNodes = 24;
constexpr double kLargestLiteral = 1 << 20;

/// A scalar as a literal, if it is round. Others stay tensors, so that layers which differ only in
/// their scales and zero points are one kernel.
std::optional<Expr> literal_of(const Op& op) {
  const auto* constant = op.as<Constant>();
  if (constant == nullptr || !op.tensor->shape.empty()) return std::nullopt;
  const DType type = op.tensor->dtype;
  const double value =
      interp::convert(DType::f64, type, interp::read_element(constant->elements.data(), type, 0))
          .real;
  const bool is_round = std::abs(value) <= kLargestLiteral && 4 * value == std::floor(4 * value);
  if (!is_round || (is_byte(type) && value != 0) || (value == 0 && std::signbit(value)))
    return std::nullopt;
  return is_float(type) ? float_imm(arithmetic_type(type), value)
                        : int_imm(type, static_cast<int64_t>(value));
}

/// Whether its readers may as well compute it: it moves elements affinely, or is made of indices.
bool is_free_to_inline(const Program& program, const Op& op) {
  if (!is_map(op)) return false;
  const Define& define = *op.as<Define>();
  if (!has_node<Load>(define.value)) return node_count(define.value) <= kMostViewNodes;
  const Load* read = as_element(define.value);
  if (read == nullptr || read->buffer->dtype != op.tensor->dtype) return false;
  IndexFacts indices(program, define);
  return all_of(read->indices, [&](const Expr& e) { return indices.affine(e).has_value(); });
}

/// The subscripts in `from` of the element that has `at` in `to`, if they are indices.
std::optional<Dims> regrouped(std::span<const Expr> at, std::span<const Expr> to,
                              std::span<const Expr> from, IndexFacts& indices) {
  if (to.size() == 1 && from.size() == 1) return Dims{at[0]};
  Expr position = 0;
  for (size_t axis = 0; axis < to.size(); ++axis) {
    const std::optional<Expr> subscript = indices.value_of(at[axis]);
    if (!subscript) return std::nullopt;
    position = position * to[axis] + *subscript;
  }
  Dims subscripts;
  for (size_t axis = 0; axis < from.size(); ++axis) {
    const Expr outer = floor_div(position, product(from.subspan(axis + 1)));
    subscripts.push_back(indices.simplified(axis == 0 ? outer : floor_mod(outer, from[axis])));
  }
  return subscripts;
}

struct Regrouped {
  Expr element;
  bool is_affine = true;
};

/// The same for a whole view, which is taken apart wherever both shapes have a boundary.
std::optional<Regrouped> in_source(const Program& program, const Load& read, const Buffer& source,
                                   IndexFacts& indices) {
  std::span<const Expr> at = read.indices;
  std::span<const Expr> to = read.buffer->shape;
  std::span<const Expr> from = source->shape;
  const auto is_tiny = [](const Expr& extent) { return as_int(extent).value_or(2) < 2; };
  if (any_of(to, is_tiny) || any_of(from, is_tiny)) return std::nullopt;
  const auto first_boundary = [&] {
    for (size_t t = 1; t <= to.size(); ++t) {
      const Expr volume = program.simplified(product(to.first(t)));
      for (size_t f = 1; f <= from.size(); ++f) {
        if (equal(volume, program.simplified(product(from.first(f))))) return std::pair(t, f);
      }
    }
    return std::pair(to.size(), from.size());
  };
  Dims subscripts;
  bool is_affine = true;
  while (!to.empty() && !from.empty()) {
    const auto [t, f] = first_boundary();
    const auto group = regrouped(at.first(t), to.first(t), from.first(f), indices);
    if (!group) return std::nullopt;
    append(subscripts, *group);
    const auto is_plain = [&](const Expr& e) { return indices.affine(e).has_value(); };
    is_affine = is_affine && ((t == 1 && f == 1) || all_of(*group, is_plain));
    at = at.subspan(t);
    to = to.subspan(t);
    from = from.subspan(f);
  }
  if (!to.empty() || !from.empty()) return std::nullopt;
  return Regrouped{element(source, subscripts), is_affine};
}

/// Whether it only takes whole rows several times each, as `x[h // 4, i, j]` does.
bool repeats_rows(const Expr& e, IndexFacts& indices) {
  const Load* read = as_element(e);
  const auto repeats = [&](const Expr& at) {
    const Binary* quotient = as_binary(at, BinaryOp::floor_div);
    return quotient != nullptr && indices.extent_of(quotient->a) && as_int(quotient->b);
  };
  const auto is_affine = [&](const Expr& at) { return indices.affine(at).has_value(); };
  return read != nullptr && read->indices.size() > 1 && is_affine(read->indices.back()) &&
         all_of(read->indices, [&](const Expr& at) { return is_affine(at) || repeats(at); });
}

class Composer {
 public:
  Buffer make(Program& made, Op op) {
    if (op.as<View>() != nullptr) return make_view(made, std::move(op));
    auto* define = op.as<Define>();
    if (define == nullptr) return made.add(std::move(op));

    IndexFacts indices(made, *define);
    define->value = rewrite_reads(std::move(define->value), [&](const Load& read) {
      return read.buffer == op.tensor ? std::nullopt : composed(made, read, indices);
    });
    tidy(made, *define);
    const Load* read = as_element(define->value);
    if (read != nullptr && reads_in_place(*define, *read) &&
        read->buffer->dtype == op.tensor->dtype && equal(read->buffer->shape, op.tensor->shape)) {
      return read->buffer;
    }
    // As a reduction, a definition binds its own indices.
    const Expr meaning = canonical(reduce({Reducer::none, false, define->axes, define->value}));
    const auto [entry, is_new] = defined_[op.tensor->dtype].emplace(meaning, op.tensor);
    if (!is_new) return entry->second;
    if (is_free_to_inline(made, op)) inlined_.insert(op.tensor);
    return made.add(std::move(op));
  }

 private:
  Buffer make_view(Program& made, Op op) {
    Buffer& source = op.as<View>()->source;
    while (const auto* inner = made[source].as<View>()) source = inner->source;
    std::vector<Buffer>& views = views_.try_emplace(source, 1, source).first->second;
    for (const Buffer& known : views) {
      if (equal(known->shape, op.tensor->shape)) return known;
    }
    return views.emplace_back(made.add(std::move(op)));
  }

  /// The element, as far back through views as it can be followed.
  std::optional<Expr> composed(const Program& made, const Load& read, IndexFacts& indices) {
    std::optional<Expr> closer = one_back(made, read, indices);
    const Load* next = closer ? as_element(*closer) : nullptr;
    return next != nullptr ? composed(made, *next, indices).value_or(*closer) : closer;
  }

  std::optional<Expr> one_back(const Program& made, const Load& read, IndexFacts& indices) {
    const Op& op = made[read.buffer];
    if (const auto* view = op.as<View>()) {
      const std::optional<Regrouped> source = in_source(made, read, view->source, indices);
      if (!source) return std::nullopt;
      if (source->is_affine) return source->element;
      // The source may be a broadcast, which drops the remainder.
      const std::optional<Expr> small = composed(made, *as_element(source->element), indices);
      return small && repeats_rows(*small, indices) ? small : std::nullopt;
    }
    if (!inlined_.contains(read.buffer)) return literal_of(op);
    // An index that is data must be checked against the extent of the tensor that it was for.
    Dims subscripts;
    for (const Expr& index : read.indices) {
      const Expr& extent = read.buffer->shape[subscripts.size()];
      const std::optional<Expr> value = indices.value_of(index);
      if (!value || (as_int(*value) && !made.facts().proves(is_inside(*value, extent))))
        return std::nullopt;
      subscripts.push_back(index.dtype() == DType::index ? index : *value);
    }
    return as_stored(read.buffer->dtype, value_at(*op.as<Define>(), subscripts));
  }

  std::map<DType, std::map<Expr, Buffer, ExprOrder>> defined_;
  std::map<Buffer, std::vector<Buffer>> views_;  // Of each tensor, itself first.
  std::set<Buffer> inlined_;
};

}  // namespace

Program compose_views(const Program& program) {
  Composer composer;
  return rebuild(program, [&](Program& made, Op op) { return composer.make(made, std::move(op)); });
}

}  // namespace tw::program
