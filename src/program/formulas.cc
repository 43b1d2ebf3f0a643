#include "program/formulas.h"

#include <algorithm>
#include <functional>

#include "ir/build.h"
#include "ir/equal.h"
#include "ir/rewrite.h"
#include "support/lists.h"

namespace tw::program {
namespace {

/// In the order of the text, which numbers the inputs of a model's kernels.
void collect_reads(const Expr& e, std::vector<const Load*>& reads) {
  const auto collect = [&](const Expr& part) { collect_reads(part, reads); };
  if (const auto* choice = e.as<Select>(); choice != nullptr && !as_logical(e)) {
    std::ranges::for_each(std::array{choice->if_true, choice->condition, choice->if_false},
                          collect);
  } else {
    each_child(e, collect);
  }
  if (const auto* read = e.as<Load>()) reads.push_back(read);
}

Expr with_binders(Expr e, FunctionRef<Var(const Var&)> fresh) {
  return rewrite<Reduce>(std::move(e), [&](Ref<Reduce> node) -> Expr {
    Substitution renamed;
    for (IndexRange& range : node.edit().ranges) {
      const Var own = fresh(range.var);
      renamed.emplace_back(std::exchange(range.var, own), own);
    }
    node.edit().ordinal = 0;
    return substitute(Expr(std::move(node)), renamed);
  });
}

/// A node some of whose `index` operands may have become `i64`.
Expr retyped(Expr e) {
  if (const auto* node = e.as<Binary>()) {
    return node->a.dtype() == node->b.dtype()
               ? binary(node->op, node->a, node->b)
               : binary(node->op, widened(node->a), widened(node->b));
  }
  if (const auto* node = e.as<Select>()) {
    return node->if_true.dtype() == node->if_false.dtype()
               ? select(node->condition, node->if_true, node->if_false)
               : select(node->condition, widened(node->if_true), widened(node->if_false));
  }
  if (const auto* node = e.as<Unary>()) return unary(node->op, node->a);
  if (const auto* node = e.as<Cast>()) return cast(e.dtype(), node->value);
  if (const auto* node = e.as<Reduce>()) return reduce(*node);
  const auto* node = e.as<Fit>();
  return node != nullptr && node->value.dtype() != DType::index ? cast(e.dtype(), node->value) : e;
}

}  // namespace

Interval values_of(DType type) {
  if (type == DType::u64) return {.lo = 0};
  return {as_int(identity_of(Reducer::max, type)).value_or(0),
          as_int(identity_of(Reducer::min, type)).value_or(0)};
}

Expr converted(DType type, Expr value) {
  if (const auto* real = value.as<FloatImm>(); real != nullptr && is_float(type)) {
    return float_imm(type, real->value);
  }
  if (const auto whole = as_int(value)) {
    if (!is_float(type)) return int_imm(type, *whole);
    constexpr int64_t kExactInDouble = int64_t{1} << 53;
    const int64_t least = value.dtype() == DType::u64 ? 0 : -kExactInDouble;
    if (*whole >= least && *whole <= kExactInDouble) {
      return float_imm(type, static_cast<double>(*whole));
    }
  }
  // Widening a narrow float is exact, so narrowing it again gives what it was.
  const auto* widened = value.as<Cast>();
  if (widened != nullptr && is_narrow_float(type) && widened->value.dtype() == type &&
      value.dtype() == DType::f32) {
    return widened->value;
  }
  return cast(type, std::move(value));
}

Expr as_stored(DType type, Expr value) {
  return converted(arithmetic_type(type), converted(type, std::move(value)));
}

Expr widened(Expr value) {
  return value.dtype() == DType::index ? fit(DType::i64, std::move(value)) : value;
}

bool any_child(const Expr& e, FunctionRef<bool(const Expr&)> test) {
  bool found = false;
  each_child(e, [&](const Expr& child) { found = found || test(child); });
  return found;
}

bool all_children(const Expr& e, FunctionRef<bool(const Expr&)> test) {
  return !any_child(e, [&](const Expr& child) { return !test(child); });
}

bool is_zero(const Expr& e) {
  if (const auto* node = e.as<Cast>()) return is_zero(node->value);
  const auto* real = e.as<FloatImm>();
  return real != nullptr ? real->value == 0 : is_const(e, 0);
}

bool is_pure(const Expr& e) {
  return e.as<Load>() == nullptr && e.as<Reduce>() == nullptr &&
         (e.as<Fit>() == nullptr || e.dtype() == DType::i64) && all_children(e, &is_pure);
}

Expr logical(Expr a, bool runs_if, Expr b) {
  if (is_pure(b))
    return binary(runs_if ? BinaryOp::bit_and : BinaryOp::bit_or, std::move(a), std::move(b));
  return runs_if ? select(std::move(a), std::move(b), bool_imm(false))
                 : select(std::move(a), bool_imm(true), std::move(b));
}

std::optional<Logical> as_logical(const Expr& e) {
  if (e.dtype() != DType::boolean) return std::nullopt;
  if (const auto* node = e.as<Select>()) {
    if (is_const(node->if_false, 0) && !is_pure(node->if_true))
      return Logical{node->condition, true, node->if_true};
    if (is_const(node->if_true, 1) && !is_pure(node->if_false))
      return Logical{node->condition, false, node->if_false};
  }
  for (const BinaryOp op : {BinaryOp::bit_and, BinaryOp::bit_or}) {
    if (const Binary* node = as_binary(e, op); node != nullptr && is_pure(node->b))
      return Logical{node->a, op == BinaryOp::bit_and, node->b};
  }
  return std::nullopt;
}

Expr reduced_over(Reducer reducer, IndexRanges ranges, Expr term) {
  return ranges.empty() ? term : reduce({reducer, false, std::move(ranges), std::move(term)});
}

std::string word_for(const Reduce& reduction) {
  return fmt::format("{}{}", reduction.finds_position ? "arg" : "", name_of(reduction.reducer));
}

bool stands_later(const Expr& a, const Expr& b) {
  const auto last_ordinal = [](const Expr& e) {
    int last = -1;
    visit<Reduce>(e, [&](const Reduce& node) { last = std::max(last, node.ordinal); });
    return last;
  };
  const int of_b = last_ordinal(b);
  return of_b >= 0 && last_ordinal(a) > of_b;
}

Expr element(const Buffer& tensor, Dims subscripts) {
  return cast(arithmetic_type(tensor->dtype), load(tensor, std::move(subscripts)));
}

const Load* as_element(const Expr& e) {
  const auto* wide = e.as<Cast>();
  const bool widens =
      wide != nullptr && e.dtype() == DType::f32 && is_narrow_float(wide->value.dtype());
  return (widens ? wide->value : e).as<Load>();
}

std::vector<const Load*> reads_of(const Expr& e) {
  std::vector<const Load*> reads;
  collect_reads(e, reads);
  return reads;
}

Expr rewrite_reads(Expr e, FunctionRef<std::optional<Expr>(const Load&)> change) {
  // A narrow load is met twice: alone, which is too early, and then widened.
  return rewrite_exprs(std::move(e), [&](Expr part) {
    const Load* read = is_narrow_float(part.dtype()) ? nullptr : as_element(part);
    return read != nullptr ? change(*read).value_or(part) : part;
  });
}

Expr with_subscripts(Expr e, FunctionRef<Expr(const Expr&, const Expr&)> change) {
  return rewrite<Load>(std::move(e), [&](const Ref<Load>& read) {
    Dims at = read->indices;
    for (size_t d = 0; d < at.size(); ++d) at[d] = change(at[d], read->buffer->shape[d]);
    return load(read->buffer, std::move(at));
  });
}

Dims indices_of(const IndexRanges& ranges) {
  return mapped(ranges, [](const IndexRange& range) -> Expr { return range.var; });
}

Dims ends_of(const IndexRanges& ranges) { return mapped(ranges, std::mem_fn(&IndexRange::end)); }

bool has_data_bounds(const IndexRange& range) {
  return !is_pure(range.end) || (range.start.defined() && !is_pure(range.start));
}

bool moves_with(const IndexRange& range, const Var& index) {
  return uses(range.start, index) || uses(range.end, index);
}

IndexRanges new_axes(const Dims& shape) {
  IndexRanges axes;
  for (const Expr& extent : shape)
    axes.push_back({new_var(fmt::format("i{}", axes.size())), {}, extent});
  return axes;
}

std::optional<size_t> axis_of(const IndexRanges& ranges, const Expr& e) {
  for (size_t axis = 0; axis < ranges.size(); ++axis) {
    if (ranges[axis].var.same_as(e)) return axis;
  }
  return std::nullopt;
}

std::vector<size_t> axes_in(const IndexRanges& ranges, const Expr& e) {
  std::vector<size_t> axes;
  for (size_t axis = 0; axis < ranges.size(); ++axis) {
    if (uses(e, ranges[axis].var)) axes.push_back(axis);
  }
  return axes;
}

bool reads_in_place(const Define& reader, const Load& read) {
  return equal(read.indices, indices_of(reader.axes));
}

Expr at_indices(Expr e, const IndexRanges& ranges, const Dims& values) {
  Substitution substitution;
  for (size_t i = 0; i < ranges.size(); ++i) substitution.emplace_back(ranges[i].var, values[i]);
  e = substitute(with_binders(std::move(e), [](const Var& var) { return new_var(var->name); }),
                 substitution);
  const bool keeps_types = all_of(values, [](const Expr& v) { return v.dtype() == DType::index; });
  return keeps_types ? e : rewrite_exprs(std::move(e), [](Expr part) { return retyped(part); });
}

Expr canonical(Expr e) {
  static thread_local std::vector<Var> numbered;
  size_t count = 0;
  return with_binders(std::move(e), [&](const Var&) {
    if (count == numbered.size()) numbered.push_back(new_var("k"));
    return numbered[count++];
  });
}

Op defining(Buffer tensor, std::string label, FunctionRef<Expr(const Dims&)> value) {
  Define define = {new_axes(tensor->shape)};
  define.value = value(indices_of(define.axes));
  return {std::move(tensor), std::move(label), std::move(define)};
}

Expr materialized(Program& program, std::string label, const IndexRanges& axes, const Expr& value) {
  const IndexRanges used = mapped(axes_in(axes, value), [&](size_t axis) { return axes[axis]; });
  const Buffer tensor = program.new_tensor(value.dtype(), ends_of(used));
  program.add(defining(tensor, std::move(label),
                       [&](const Dims& own) { return at_indices(value, used, own); }));
  return element(tensor, indices_of(used));
}

}  // namespace tw::program
