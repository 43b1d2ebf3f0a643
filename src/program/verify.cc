#include "program/verify.h"

#include <cstdlib>
#include <set>
#include <span>

#include "ir/print.h"
#include "ir/rewrite.h"
#include "ir/verify.h"
#include "program/dataflow.h"
#include "program/print.h"
#include "support/lists.h"

namespace tw::program {
namespace {

class Verifier {
 public:
  void run(const Program& program) {
    for (const Size& size : program.sizes) in_scope_.push_back(size.var);
    for (const std::span<const Op> ops : components_of(program)) {
      for (const Op& op : ops) {
        require(ops.size() == 1 || is_joint(op), "a scan is interrupted by another op");
        if (is_joint(op)) defined_.insert(op.tensor);
      }
      for (const Op& op : ops) check(op);
    }
    for (const Output& output : program.outputs)
      require(defined_.contains(output.tensor), "an output is not defined");
  }

 private:
  void require(bool holds, std::string_view fault, const Expr& where = {}) const {
    if (holds) return;
    internal_error("in the op '{}': {}{}", label_, fault,
                   where.defined() ? ": " + to_string(where) : "");
  }

  void check(const Op& op) {
    label_ = op.label.empty() ? op.tensor->name : op.label;
    const size_t outer = in_scope_.size();
    for (const Expr& extent : op.tensor->shape) check_integer(extent);
    const Buffer source = source_of(op);
    require(!source.defined() || (defined_.contains(source) && source->dtype == op.tensor->dtype),
            "its source is not an earlier tensor of its type");
    defined_.insert(op.tensor);
    if (const auto* define = op.as<Define>()) {
      require(define->axes.size() == op.tensor->shape.size(), "it lacks an index for each axis");
      enter(define->axes);
    } else if (const auto* update = op.as<Update>()) {
      enter(update->over);
      const Load* target = as_element(update->target);
      require(target != nullptr && target->buffer == op.tensor, "it writes another tensor");
    }
    const std::vector<Expr> formulas = formulas_of(op);
    for (const Expr& formula : formulas) check(formula);
    require(formulas.empty() || formulas.back().dtype() == arithmetic_type(op.tensor->dtype),
            "its value is not of its type");
    in_scope_.resize(outer);
  }

  void enter(const IndexRanges& ranges) {
    for (const IndexRange& range : ranges) {
      if (range.start.defined()) check_integer(range.start);
      check_integer(range.end);
      require(!contains(in_scope_, range.var), "an index is bound twice", range.var);
      in_scope_.push_back(range.var);
    }
  }

  void check_integer(const Expr& e) {
    require(e.dtype() == DType::index || e.dtype() == DType::i64, "this is no index", e);
    check(e);
  }

  void check(const Expr& e) {
    if (const auto* read = e.as<Load>()) {
      require(defined_.contains(read->buffer), "a tensor is read before it is defined", e);
      for (const Expr& subscript : read->indices) check_integer(subscript);
    } else if (const auto* reduction = e.as<Reduce>()) {
      const size_t outer = in_scope_.size();
      if (is_sort(reduction->reducer)) check_integer(reduction->place);
      enter(reduction->ranges);
      check(reduction->term);
      in_scope_.resize(outer);
    } else {
      require(is_well_typed(e), "a node is mistyped, out of scope or not for programs", e);
      each_child(e, [&](const Expr& child) { check(child); });
    }
  }

  bool is_well_typed(const Expr& e) const {
    if (e.as<Variable>() != nullptr) return contains(in_scope_, Var(e));
    if (const auto* node = e.as<Binary>()) {
      return node->a.dtype() == node->b.dtype() && !is_narrow_float(node->a.dtype()) &&
             e.dtype() == (is_comparison(node->op) ? DType::boolean : node->a.dtype());
    }
    if (const auto* node = e.as<Select>()) {
      return node->condition.dtype() == DType::boolean && node->if_true.dtype() == e.dtype() &&
             node->if_false.dtype() == e.dtype();
    }
    if (const auto* node = e.as<Unary>()) return result_of(node->op, node->a.dtype()) == e.dtype();
    if (const auto* node = e.as<Fit>()) return node->value.dtype() == DType::index;
    return e.as<Cast>() != nullptr || e.as<IntImm>() != nullptr || e.as<FloatImm>() != nullptr;
  }

  std::string label_;
  std::set<Buffer> defined_;
  std::vector<Var> in_scope_;
};

}  // namespace

void verify(const Program& program) { Verifier().run(program); }

Program after(std::string_view pass, Program made) {
  static const bool dumping = std::getenv("TILEWRIGHT_DUMP") != nullptr;
  if (dumping) fmt::print(stderr, "# after {}\n{}\n", pass, to_text(made));
  if (verification_enabled()) verify(made);
  return made;
}

}  // namespace tw::program
