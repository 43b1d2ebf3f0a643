// Across kernels, what "program/stages/deferred_checks.h" does within one.
#include <ranges>

#include "arith/simplify.h"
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

// A longer fault is a tensor of its own, and is not written into each reader's.
constexpr int64_t kLongestFault = 32;

/// The tensors of which the outputs are known to use every element. An update, a scan and a sort
/// count as such, since they are never fused; and so do the operands of a scan of several tensors.
/// So does a product in a model with a flow, whose ports would hide what is used after them anyway.
class WholeUse {
 public:
  explicit WholeUse(const Program& program) : program_(program), facts_(program.facts()) {
    for (const Output& output : program.outputs) note_whole(output.tensor);
    const std::map<Buffer, Uses> uses = uses_of(program);
    for (const Op& op : std::views::reverse(program.ops())) {
      const bool ends_tracking = is_ordered(op) || (program.flow != nullptr && is_contraction(op));
      if (ends_tracking && uses.at(op.tensor).is_used()) note_whole(op.tensor);
      if (!used_.contains(op.tensor)) continue;
      if (const Buffer source = source_of(op); source.defined() && (*this)(op.tensor))
        note_whole(source);
      for (const Buffer& operand : is_joint(op) ? operands_of(op) : std::vector<Buffer>())
        note_whole(operand);
      IndexRanges ranges;
      for (size_t axis = 0; const IndexRange& range : ranges_of(op)) {
        if (op.as<Define>() == nullptr || used_.at(op.tensor)[axis++]) ranges.push_back(range);
      }
      for (const Expr& formula : formulas_of(op)) note_reads(formula, ranges);
    }
  }

  bool operator()(const Buffer& tensor) const {
    return used_.contains(tensor) && !contains(used_.at(tensor), false);
  }

 private:
  /// Says that all elements along the marked axes are used, at some one place of the others. So a
  /// slice of a product's columns still uses all of its rows' operand.
  using Slab = std::vector<bool>;

  void note_whole(const Buffer& tensor) { used_[tensor] = Slab(tensor->shape.size(), true); }

  /// The indices of `ranges` take all their values, and any others at least one.
  void note_reads(const Expr& e, IndexRanges ranges) {
    if (const auto* choice = e.as<Select>()) {
      note_reads(choice->condition, std::move(ranges));
    } else if (const auto* reduction = e.as<Reduce>()) {
      append(ranges, reduction->ranges);
      note_reads(reduction->term, std::move(ranges));
    } else {
      if (const auto* read = e.as<Load>(); read != nullptr && !(*this)(read->buffer))
        note_read(*read, ranges);
      each_child(e, [&](const Expr& child) { note_reads(child, ranges); });
    }
  }

  void note_read(const Load& read, const IndexRanges& ranges) {
    const std::optional<Slab> slab = slab_of(read, ranges);
    if (!slab) return;
    Slab& known = used_.try_emplace(read.buffer, *slab).first->second;
    if (std::ranges::count(*slab, true) > std::ranges::count(known, true)) known = *slab;
  }

  std::optional<Slab> slab_of(const Load& read, IndexRanges ranges) {
    const Dims& shape = read.buffer->shape;
    const Facts::Scope scope(facts_);
    const auto reaches = [&](const IndexRange& range, const Expr& least) {
      const std::optional<Expr> extent = fixed_extent(program_, range);
      return extent && facts_.proves(le(least, *extent));
    };
    Slab slab(shape.size(), true);
    IndexRanges covering;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (is_const(shape[axis], 1)) continue;
      const std::optional<size_t> own = axis_of(ranges, read.indices[axis]);
      slab[axis] = own && reaches(ranges[*own], shape[axis]);
      if (!slab[axis]) continue;
      if (!as_int(shape[axis])) facts_.assume(lt(0, shape[axis]));
      covering.push_back(ranges[*own]);
      ranges.erase(ranges.begin() + static_cast<ptrdiff_t>(*own));
    }
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (!slab[axis] && !axes_in(covering, read.indices[axis]).empty()) return std::nullopt;
    }
    if (!all_of(ranges, [&](const IndexRange& range) { return reaches(range, 1); }))
      return std::nullopt;
    return slab;
  }

  const Program& program_;
  Facts facts_;
  std::map<Buffer, Slab> used_;
};

class CheckDeferrer {
 public:
  explicit CheckDeferrer(const Program& program) : program_(program), is_whole_(program) {}

  Program run() && {
    Program result =
        rebuild(program_, [&](Program& made, Op op) { return make(made, std::move(op)); });
    // Under a flow they do not all run, or not at one time.
    if (program_.flow != nullptr) {
      for (const Worst& worst : worst_) add_checks(result, worst);
    } else if (!worst_.empty()) {
      Worst all = {greatest(mapped(worst_, [](const Worst& own) { return own.fault; }))};
      for (const Worst& own : worst_) all.checks.insert(own.checks.begin(), own.checks.end());
      all.fault = materialized(result, checks_.back().label, {}, all.fault);
      add_checks(result, all);
    }
    return result;
  }

 private:
  struct Check {
    std::string label;
    Expr extent;
  };
  struct Worst {
    Expr fault;
    std::set<int64_t> checks;  ///< Those that it may name.
  };

  /// Each is made by a read just past the end of an axis like its own.
  void add_checks(Program& result, const Worst& failed) const {
    const Expr worst = cast(DType::i64, failed.fault);
    for (const int64_t check_number : failed.checks) {
      const auto& [label, extent] = checks_[check_number - 1];
      const auto add = [&, label = label](const Dims& shape, const Expr& value) {
        return result.add(defining(result.new_tensor(DType::u8, shape), label,
                                   [&](const Dims&) { return value; }));
      };
      const Expr zero = number(DType::u8, 0);
      const Expr own = number(DType::i64, check_number);
      const Expr past = binary(BinaryOp::add, binary(BinaryOp::sub, worst, own), widened(extent));
      const Expr check = select(eq(worst, own), element(add({extent}, zero), {past}), zero);
      result.outputs.push_back({"", add({}, check)});
    }
  }

  Buffer make(Program& made, Op op) {
    const auto is_given = [&](const Buffer& operand) {
      return given_.contains(operand) || is_joint(made[operand]);
    };
    if (op.as<Input>() != nullptr || any_of(operands_of(op), is_given)) given_.insert(op.tensor);
    label_ = op.label;
    defers_ = !is_whole_(op.tensor);
    const IndexRanges ranges = ranges_of(op);
    std::set<int64_t> checks;
    for (const Buffer& operand : operands_of(op)) {
      if (const auto found = checks_of_.find(operand); found != checks_of_.end())
        checks.insert(found->second.begin(), found->second.end());
    }
    int64_t numbered = std::ssize(checks_);
    Faults faults;
    if (const auto* view = op.as<View>(); view != nullptr && faults_.contains(view->source)) {
      faults = {viewed(ranges, view->source)};
    } else if (auto* define = op.as<Define>()) {
      define->value = clamped(define->value, faults);
    } else if (auto* update = op.as<Update>()) {
      update->value = clamped(update->value, faults);
      update->target = clamped(update->target, faults);
    }
    Buffer tensor = made.add(std::move(op));
    if (faults.empty()) return tensor;
    const Expr fault = greatest(faults);
    const std::string& label = checks_.back().label;
    while (numbered < std::ssize(checks_)) checks.insert(++numbered);
    if (!defers_) {
      worst_.push_back({materialized(made, label, {}, over(ranges, fault)), std::move(checks)});
    } else {
      checks_of_[tensor] = std::move(checks);
      const bool is_short = !has_node<Reduce>(fault) && node_count(fault) <= kLongestFault;
      faults_[tensor] = {ranges, is_short ? fault : materialized(made, label, ranges, fault)};
    }
    return tensor;
  }

  /// The greatest that `fault` is over the ranges.
  Expr over(const IndexRanges& ranges, Expr fault) const {
    IndexRanges kept;
    for (const IndexRange& range : ranges) {
      const std::optional<Expr> extent = fixed_extent(program_, range);
      const auto moves = [&](const IndexRange& other) { return moves_with(other, range.var); };
      if (!extent || uses(fault, range.var) || any_of(ranges, moves)) {
        kept.push_back(range);
      } else if (!program_.facts().proves(lt(0, *extent))) {
        fault = select(lt(0, *extent), std::move(fault), number(kFault, 0));
      }
    }
    return kept.empty() ? fault : at_indices(reduce({Reducer::max, false, kept, fault}), {}, {});
  }

  /// `e` with the subscripts clamped whose checks are deferred. It adds its faults.
  Expr clamped(const Expr& e, Faults& faults) {
    if (const auto* choice = e.as<Select>()) {
      Faults if_true;
      Faults if_false;
      const Expr condition = clamped(choice->condition, faults);
      const Expr taken = clamped(choice->if_true, if_true);
      const Expr other = clamped(choice->if_false, if_false);
      add_all(faults, of_choice(condition, if_true, if_false));
      return select(condition, taken, other);
    }
    if (const auto* reduction = e.as<Reduce>()) {
      Reduce own = *reduction;
      Faults of_terms;
      own.term = clamped(own.term, of_terms);
      if (!of_terms.empty()) add_all(faults, {over(own.ranges, greatest(of_terms))});
      if (own.place.defined()) own.place = clamped(own.place, faults);
      return reduce(std::move(own));
    }
    const auto inner = [&](const Expr& child) { return clamped(child, faults); };
    const Load* read = as_element(e);
    return read != nullptr ? clamped_read(read->buffer, mapped(read->indices, inner), faults)
                           : map_children(e, inner);
  }

  Expr clamped_read(const Buffer& tensor, Dims subscripts, Faults& faults) {
    std::vector<Expr> has_elements;
    for (size_t axis = 0; defers_ && axis < subscripts.size(); ++axis) {
      Expr& subscript = subscripts[axis];
      if (!may_be_wrong(subscript)) continue;
      const Expr& extent = tensor->shape[axis];
      checks_.push_back({label_, extent});
      subscript = widened(subscript);
      add_all(faults, {fault_unless_inside(subscript, extent, std::ssize(checks_))});
      subscript = binary(BinaryOp::min, binary(BinaryOp::max, subscript, number(DType::i64, 0)),
                         widened(extent - 1));
      if (!program_.facts().proves(lt(0, extent))) has_elements.push_back(lt(0, extent));
    }
    const auto guarded = [&](const Expr& e) {
      return has_elements.empty() ? e : select(conjunction(has_elements), e, number(e.type(), 0));
    };
    if (faults_.contains(tensor))
      add_all(faults, {guarded(value_at(faults_.at(tensor), subscripts))});
    return guarded(element(tensor, subscripts));
  }

  /// Whether the caller's data can put it out of range.
  bool may_be_wrong(const Expr& subscript) const {
    const auto* read = subscript.as<Load>();
    const Reduce* position = read != nullptr ? reduction_of(program_[read->buffer]) : nullptr;
    return (position == nullptr || !position->finds_position) &&
           any_of(reads_of(subscript),
                  [&](const Load* own) { return given_.contains(own->buffer); });
  }

  /// The axes that both shapes begin and end with stay apart, so that a fault need not have them.
  Expr viewed(const IndexRanges& to, const Buffer& source) const {
    const Dims& from = source->shape;
    const size_t most = std::min(to.size(), from.size());
    size_t head = 0;
    size_t tail = 0;
    while (head < most && equal(to[head].end, from[head])) ++head;
    while (head + tail < most && equal(to.rbegin()[tail].end, from.rbegin()[tail])) ++tail;

    Facts facts = program_.facts();
    Expr position = 0;
    for (const auto& [index, start, extent] : std::span(to).first(to.size() - tail).subspan(head)) {
      if (!is_const(extent, 0)) facts.bind(index, extent);
      position = position * extent + index;
    }
    const Dims indices = indices_of(to);
    Dims subscripts(indices.data(), indices.data() + head);
    for (size_t axis = head; axis + tail < from.size(); ++axis) {
      const Expr stride = product(std::span(from).first(from.size() - tail).subspan(axis + 1));
      subscripts.push_back(simplify(floor_mod(floor_div(position, stride), from[axis]), facts));
    }
    append(subscripts, std::span(indices).last(tail));
    return value_at(faults_.at(source), subscripts);
  }

  const Program& program_;
  WholeUse is_whole_;
  std::string label_;       // Of the op in hand.
  bool defers_ = false;     // Whether its checks are left to the outputs that use it.
  std::set<Buffer> given_;  // Those that depend on an input.
  std::map<Buffer, Define> faults_;
  std::vector<Check> checks_;                      // They are numbered from 1.
  std::map<Buffer, std::set<int64_t>> checks_of_;  // Those that each of the faults may name.
  std::vector<Worst> worst_;  // Scalars: one for each tensor that is used whole.
};

}  // namespace

Program defer_checks(const Program& program) { return CheckDeferrer(program).run(); }

}  // namespace tw::program
