// What passes need to know of a whole program, and how they make a new one.
#pragma once

#include <map>
#include <set>
#include <span>
#include <vector>

#include "ir/rewrite.h"
#include "program/formulas.h"

namespace tw::program {

/// What an op runs over: a scatter's ranges, or else the axes of its tensor.
IndexRanges ranges_of(const Op& op);
/// Those, and then the ranges of its reductions.
IndexRanges all_ranges_of(const Op& op);
/// An op's bounds, its target and its value.
std::vector<Expr> formulas_of(const Op& op);
/// The tensor in whose memory a view or an update lies; else none.
Buffer source_of(const Op& op);
/// The same, followed to one that has memory of its own.
Buffer storage_of(const Program& program, Buffer tensor);
/// The tensors that an op needs, each once and without its own.
std::vector<Buffer> operands_of(const Op& op);
/// With what `change` makes of each of those formulas.
Op with_formulas(Op op, FunctionRef<Expr(const Expr&)> change);
/// With another tensor, of the same shape, for each that it defines or needs.
Op with_tensors(Op op, FunctionRef<Buffer(const Buffer&)> replace);

/// Whether it is one of the definitions of a scan of several tensors.
bool is_joint(const Op& op);
/// Whether it is such a one, or a definition that reads itself.
bool is_scan(const Op& op);
/// The ops in order, each by itself but for those that read one another.
std::vector<std::span<const Op>> components_of(const Program& program);

/// A definition with no reduction, that is no scan.
bool is_map(const Op& op);
/// An op whose elements cannot be computed apart or in another order: an update, a scan or a sort.
bool is_ordered(const Op& op);
/// The reduction, if the op is one and nothing else, and is not ordered.
const Reduce* reduction_of(const Op& op);
/// The product, if that reduction is a sum of one.
const Binary* summed_product(const Op& op);
/// Whether it is a reduction over two operands that move differently with the result, so that at
/// least one is used many times: a product or a convolution, as opposed to a norm or a pool.
bool is_contraction(const Op& op);
/// Whether `e` uses an index of the reduction.
bool is_reduced(const Expr& e, const Reduce& over);
/// The formula that `e` stands for, as far as it is a read of a map that does not round.
Expr through_maps(const Program& program, Expr e);
/// An op that gives a new tensor, of that type, the elements of `op`'s.
Op copy_of(const Op& op, DType dtype);

struct Uses {
  std::vector<Buffer> readers;  ///< In order, each once.
  /// It must lie whole in memory, row-major: it is an output, or is viewed or updated.
  bool is_pinned = false;

  bool is_used() const { return is_pinned || !readers.empty(); }
  bool is_private() const { return readers.size() == 1 && !is_pinned; }
};
/// Ops that no output depends on count as no readers.
std::map<Buffer, Uses> uses_of(const Program& program);

/// The sizes in the shapes and the formulas of the ops that an output depends on.
std::vector<Size> used_sizes(const Program& program);

/// Whether a tensor depends on no input, no joint definition and, unless it `allows_sizes`, no
/// size. Answers are kept as the program grows.
class Constancy {
 public:
  explicit Constancy(const Program& program, bool allows_sizes = false)
      : program_(program), allows_sizes_(allows_sizes) {}
  bool operator()(const Buffer& tensor);

 private:
  const Program& program_;
  bool allows_sizes_;
  std::vector<bool> known_;
};

/// Makes a program from another, op by op, leaving out those that no output depends on. `make` gets
/// each with its reads already turned to the new program, and says which tensor stands for its own.
/// Inputs stay, in their order. So do joint definitions, which `make` does not get.
Program rebuild(const Program& program, FunctionRef<Buffer(Program& made, Op op)> make);
/// From the last to the first, lets `change` give another tensor to each definition that is not
/// ordered, constant or pinned. It must turn the readers to that.
Program change_with_readers(const Program& program,
                            FunctionRef<void(Op&, const std::vector<Op*>& readers)> change);
/// The program's outputs, from these ops in the places of its own.
Program with_ops(const Program& program, std::vector<Op> ops);
/// With other extents in the places of some sizes, in all its shapes and formulas.
Program with_sizes(const Program& program, const Substitution& values);

}  // namespace tw::program
