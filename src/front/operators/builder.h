// Adds the formulas of operators to a program, and answers their questions about shapes.
#pragma once

#include "front/operators/flow_builder.h"
#include "front/operators/text.h"
#include "ir/build.h"
#include "program/limits.h"
#include "program/sizes/evaluate.h"

namespace tw::ops {

inline size_t rank_of(const Buffer& tensor) { return tensor->shape.size(); }

/// Every check throws an `Error`, which the caller places.
class Builder : public Extents {
 public:
  /// The space has begun the program.
  Builder(Program& program, SizeSpace& space)
      : Extents(space),
        program_(program),
        space_(space),
        evaluator_(program, *this),
        flow_(program, space, evaluator_) {}

  const Program& program() const { return program_; }
  SizeSpace& space() { return space_; }
  FlowBuilder& flow() { return flow_; }
  void set_label(std::string label) { space_.set_label(std::move(label)); }
  Dims shape(const Buffer& value) const;
  Expr extent(const Buffer& value, size_t axis) const;
  /// The product of the extents from `first` up to `end`.
  Expr count(const Buffer& value, size_t first, size_t end) const;
  Expr count(const Buffer& value) const { return count(value, 0, rank_of(value)); }

  Buffer define(DType type, const Dims& shape, const std::string& formula);
  /// A tensor whose formula is `pattern`, filled in.
  template <class... Args>
  Buffer define(DType type, const Dims& shape, std::string_view pattern, const Args&... args) {
    return define(type, shape, text(pattern, args...));
  }
  /// The same for an elementwise formula: the tensors among `args` are broadcast together, and
  /// each stands for its element.
  template <class... Args>
  Buffer map(DType type, std::string_view pattern, const Args&... args) {
    return map_all(type, pattern, std::initializer_list<Piece>{args...});
  }
  Buffer map_all(DType type, std::string_view pattern, std::span<const Piece> pieces);
  /// A tensor that formulas may name before `define_joint` defines it.
  Buffer declare(DType type, const Dims& shape);
  /// Gives declared tensors their formulas. They read one another, and make one scan.
  void define_joint(const Buffers& tensors, const std::vector<std::string>& formulas);
  /// A sum of products with quantized weights. With `may_quantize`, the other factor may be rounded
  /// to bytes.
  Buffer define_product(DType type, const Dims& shape, const std::string& formula,
                        bool may_quantize);
  Buffer input(std::string name, DType type, const Dims& shape);
  /// An input that the flow gives.
  Buffer from_flow(DType type, const Dims& shape);
  /// The call's `u64` seed.
  Buffer seed();
  /// How often it was asked with this key before.
  int64_t occurrence(const std::string& key) { return occurrences_[key]++; }
  Buffer constant(const Tensor& elements);
  Buffer reshape(const Buffer& source, const Dims& shape);
  /// `source` after the scatter `source[target] assignment value for ranges`.
  Buffer update(const Buffer& source, const Pieces& target, std::string_view assignment,
                const Piece& value, Ranges ranges, Update::OnState on_state = Update::OnState::no);
  /// A tensor of `f16` or `bf16` is only so in name until it is an output: this does not round it.
  Buffer cast(DType type, const Buffer& value);
  /// A value whose elements are computed in `type`: `value` itself, if they already are.
  Buffer computed_in(DType type, const Buffer& value);

  /// The shape that both stretch to, by NumPy's rule. Two extents that could be equal must be,
  /// unless just one is found.
  Dims broadcast(const Dims& a, const Dims& b) const;
  /// The element of `tensor` that lies at `subscripts` once it is stretched to `shape`.
  std::string stretched(const Aligned& tensor, const Dims& shape, const Pieces& subscripts) const;
  void require_stretches(const Aligned& tensor, const Dims& shape) const;
  /// Has each call check that `extent` is 1 or `target`, and `stretched` serve both.
  void check_stretches(const Expr& extent, const Expr& target) const;

  /// The elements of a short tensor that depends on no input.
  std::vector<Element> elements(const Buffer& value);
  /// The same for any short tensor, with nothing for an element that only a call can work out.
  std::vector<std::optional<Element>> known_elements(const Buffer& value);
  /// An `i64` formula with no indices, as an extent. Unless it is known now, each call computes it,
  /// and fails if it is negative or over the bound of `most`. `what` describes it: "the count".
  Expr size_from(const std::string& formula, const std::string& what,
                 const Expr& most = kMostFound);
  /// The element of a tensor that has just one, if it is known now.
  std::optional<Element> known_scalar(const Buffer& value);
  /// That element in a formula: as a literal, if it is known.
  std::string scalar(const Buffer& value);

  /// For what a valid call meets. If `condition` holds only for some values of the sizes, calls are
  /// held to those (see `impose`). If it holds for none, this fails with the message.
  template <class... Args>
  void require(const Expr& condition, std::string_view pattern, const Args&... args) const {
    if (!imposes(condition)) unmet(pattern, std::initializer_list<Piece>{args...});
  }
  /// Fails if no tensor can have the shape.
  void require_valid(DType type, const Dims& shape) const { checked(type, shape); }
  void require_rank(const Buffer& value, size_t least, size_t most, std::string_view what) const;
  void require_shape(const Buffer& value, const Dims& shape, std::string_view what) const;
  /// `a / b`, which must be whole.
  Expr divided(const Expr& a, const Expr& b, std::string_view what) const;

 private:
  Buffer add(Op op);
  Op with_shares(Op op);
  void require_short(const Buffer& value) const;
  Dims checked(DType type, const Dims& shape) const;
  bool imposes(const Expr& condition) const;
  bool is_single(const Expr& extent) const;
  Expr is_one_or(const Expr& extent, const Expr& target) const;
  /// Whether calls decide if `extent` is stretched. If so, they now check it.
  bool stretches_by_data(const Expr& extent, const Expr& target) const;
  /// Nothing if they do not broadcast.
  std::optional<Expr> common_extent(const Expr& a, const Expr& b) const;
  [[noreturn]] void unmet(std::string_view pattern, std::span<const Piece> pieces) const;

  Program& program_;
  SizeSpace& space_;
  Evaluator evaluator_;
  FlowBuilder flow_;
  Buffer seed_;
  std::map<std::string, int64_t> occurrences_;
  std::map<std::string, Buffer> tensors_;  // By their names in formulas.
};

/// The items of `list` from `first` up to `end`.
Dims part(const Dims& list, size_t first, size_t end);

}  // namespace tw::ops
