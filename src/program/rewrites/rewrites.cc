#include "program/rewrites/rewrites.h"

#include <algorithm>
#include <set>
#include <string>
#include <vector>

#include "ir/rewrite.h"
#include "program/dataflow.h"
#include "program/rewrites/drafts.h"
#include "program/rewrites/normal_forms.h"
#include "program/verify.h"
#include "support/lists.h"

namespace tw::program {
namespace {

/// The program as a rewrite sees it, at its own sizes or at those of all variants.
Program bound_program(const Instance& instance, bool for_all_variants) {
  std::vector<Op> ops = instance.program.ops();
  for (Op& op : ops) {
    if (op.as<Input>() != nullptr && instance.constants.contains(op.tensor->name))
      op.how = Constant{};
  }
  Program program = with_ops(instance.program, std::move(ops));
  for (Size& size : program.sizes) {
    const std::string& name = size.var->name;
    const auto whole = std::ranges::find(instance.whole_range, size.var, &Size::var);
    if (instance.typical.contains(name)) size.typical = instance.typical.at(name);
    if (whole != instance.whole_range.end() && for_all_variants) {
      size = *whole;
    } else if (instance.values.contains(name)) {
      size.lo = size.hi = instance.values.at(name);
    } else if (instance.ranges.contains(name)) {
      size.lo = instance.ranges.at(name).lo;
      size.hi = instance.ranges.at(name).hi;
    }
  }
  return program;
}

/// Whether `made` has a new tensor that depends on no input, and so may be computed ahead.
bool adds_table(const Program& old, const std::optional<Program>& made) {
  if (!made) return false;
  std::set<Buffer> varying;
  for (const Op& op : made->ops()) {
    const auto is_same = [&](const Op& other) { return other.tensor == op.tensor; };
    const auto varies = [&](const Buffer& operand) { return varying.contains(operand); };
    if (op.as<Input>() != nullptr || any_of(operands_of(op), varies)) {
      varying.insert(op.tensor);
    } else if (!any_of(old.ops(), is_same)) {
      return true;
    }
  }
  return false;
}

/// The variants of a range share what is computed ahead, so where that is at stake they all take
/// the spelling that suits the whole range.
std::optional<Program> applied(const Instance& instance, const Rewrite& rewrite, int64_t size) {
  const auto apply = [&](bool for_all) {
    return rewrite.apply(bound_program(instance, for_all), size);
  };
  std::optional<Program> common = apply(true);
  if (instance.whole_range.empty() || !instance.constants.empty() ||
      adds_table(instance.program, common))
    return common;
  std::optional<Program> own = apply(false);
  return adds_table(instance.program, own) ? common : own;
}

/// Keeps each node that has its number already.
Expr with_ordinals(Expr e, int& count) {
  if (const auto* node = e.as<Reduce>(); node != nullptr && node->ordinal != count++) {
    Ref<Reduce> own(std::move(e));
    own.edit().ordinal = count - 1;
    e = own;
  }
  return map_children(std::move(e),
                      [&](Expr child) { return with_ordinals(std::move(child), count); });
}

Program with_numbered_reductions(const Program& program) {
  std::vector<Op> ops = program.ops();
  for (Op& op : ops) {
    int count = 0;
    if (auto* define = op.as<Define>()) define->value = with_ordinals(define->value, count);
  }
  return with_ops(program, std::move(ops));
}

Dims shape_of_parameter(const Program& program, const std::string& name) {
  const auto output = std::ranges::find(program.outputs, name, &Output::name);
  if (output != program.outputs.end()) return output->tensor->shape;
  const auto is_own = [&](const Op& op) { return op.tensor->name == name; };
  return std::ranges::find_if(program.ops(), is_own)->tensor->shape;
}

/// A rewrite may give a parameter another shape with the same elements. Its strides can follow only
/// where one axis takes the place of several that are adjacent.
bool follow_shape(StridedParam& param, const Program& old, const Program& made) {
  const Dims before = shape_of_parameter(old, param.name);
  const Dims after = shape_of_parameter(made, param.name);
  if (equal(before, after)) return true;
  if (after.size() >= before.size()) return false;
  const auto fewer = std::ssize(before) - std::ssize(after);
  for (ptrdiff_t axis = 0; axis < std::ssize(after); ++axis) {
    const auto first = param.strides.begin() + axis;
    const auto innermost = first + fewer;
    const auto is_adjacent = [](int64_t stride) { return stride == StridedParam::kAdjacent; };
    Dims others = before;
    others.erase(others.begin() + axis, others.begin() + axis + fewer);
    others[axis] = after[axis];
    if (!equal(others, after) || !std::all_of(first, innermost, is_adjacent) ||
        (*innermost <= 0 && !is_adjacent(*innermost)))
      continue;
    param.strides.erase(first, innermost);
    return true;
  }
  return false;
}

}  // namespace

std::span<const Rewrite> rewrites() {
  static const std::vector<Rewrite> all = {
      {"follow_operands", Arithmetic::strict, follow_operands},
      {"follow_readers", Arithmetic::strict, follow_readers},
      {"gather_scatters", Arithmetic::strict, gather_scatters},
      {"solve_equations", Arithmetic::strict, solve_equations},
      {"put_channels_last", Arithmetic::strict, put_channels_last},
      {"separate_scatters", Arithmetic::strict, separate_scatters},
      {"read_picked_terms", Arithmetic::strict, read_picked_terms},
      {"skip_unread_elements", Arithmetic::strict, skip_unread_elements},
      {"write_out_ranks", Arithmetic::strict, write_out_ranks, /*proves_checks=*/true},
      {"count_ranks", Arithmetic::strict, count_ranks},
      {"stack_groups", Arithmetic::strict, stack_groups},
      {"skip_masked_scores", Arithmetic::strict, skip_masked_scores},
      {"share_reductions", Arithmetic::strict, share_reductions},
      {"open_conditions", Arithmetic::strict, open_conditions},
      {"split_phases", Arithmetic::strict, split_phases},
      {"reduce_over_windows", Arithmetic::strict, reduce_over_windows},
      {"scan_running_sums", Arithmetic::strict, scan_running_sums},
      {"use_symmetry", Arithmetic::standard, use_symmetry},
      {"group_rows", Arithmetic::strict, group_rows},
      {"order_contractions", Arithmetic::standard, order_contractions},
      {"rebracket_products", Arithmetic::approximate, rebracket_products},
      {"split_long_windows", Arithmetic::strict, split_long_windows},
      {"hoist_invariants", Arithmetic::strict, hoist_invariants},
      {"separate_decoding", Arithmetic::strict, separate_decoding},
      {"put_points_last", Arithmetic::strict, put_points_last},
      {"narrow_integers", Arithmetic::strict, narrow_integers},
      {"merge_rows", Arithmetic::strict, merge_rows},
      {"strassen", Arithmetic::approximate, strassen},
      {"wavefronts", Arithmetic::strict, take_wavefronts},
  };
  return all;
}

const Rewrite* find_rewrite(std::string_view name) {
  const auto all = rewrites();
  const auto found = std::ranges::find(all, name, &Rewrite::name);
  return found == all.end() ? nullptr : &*found;
}

std::optional<Instance> rewritten(const Instance& instance, const Rewrite& rewrite, int64_t size) {
  const std::optional<Program> made = applied(instance, rewrite, size);
  if (!made) return std::nullopt;
  Instance result = instance;
  for (StridedParam& param : result.strided) {
    if (!follow_shape(param, instance.program, *made)) return std::nullopt;
  }
  result.program = after(rewrite.name, with_numbered_reductions(without_unused(*made)));
  result.program.sizes = instance.program.sizes;
  return result;
}

}  // namespace tw::program
