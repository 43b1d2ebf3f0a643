// Adding stages to a function: one plain loop nest for each tensor and each embedded reduction.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "analysis/blocks.h"
#include "ir/func.h"
#include "program/stages/domain.h"
#include "support/source_text.h"

namespace tw::program {

/// The values of one index of a reduction or a scatter.
struct Span {
  Axis axis;
  Expr origin = 0;  ///< The index is the axis plus this, which is an `index` or an `i64`.
  /// If the bounds are ragged, the axis has room for all that they may hold, and this says which of
  /// its values they do.
  Expr condition;
};

/// A reduction whose term is built.
struct Reduction {
  Reducer reducer;
  bool finds_position;  ///< The result is the first value of its one axis that has the extreme.
  std::vector<Span> spans;
  Expr term;
  Offset at;
  std::vector<Axis> places;  ///< For a sort, the one axis of its result.
};

/// `value` where all the conditions hold, each of which is evaluated only if those before it do.
Expr where(const std::vector<Expr>& conditions, Expr value, const Expr& otherwise);
std::vector<Expr> conditions_of(const std::vector<Span>& spans);

/// A block that has no loops yet.
struct Draft {
  std::string name;
  BlockRole role = BlockRole::compute;
  Buffer buffer;
  std::vector<Axis> axes;  ///< The spatial ones first.
  Expr value;
  Reducer reducer = Reducer::none;
  std::vector<Var> order;  ///< The axes as their loops nest. If empty, as they stand.
  int definition = 0;      ///< The number of the one that it comes from.
  /// It takes the points of a scatter, each of which is evaluated however little of it is read.
  bool takes_points = false;
};

/// A loop around the stages of one or more definitions of a scan.
struct SharedLoop {
  Var var;
  Expr extent;
  bool is_backward;
  Var axis;  ///< The one of this definition that it moves.
};
using SharedLoops = std::vector<SharedLoop>;

/// The loops around the stages of one definition of a scan, outermost first.
struct ScanLoops {
  int definition;
  SharedLoops loops;
};

/// One stage, or the stages of a scan.
struct Nest {
  std::vector<Draft> stages;
  std::vector<Buffer> scanned;    ///< The tensors that a scan defines.
  std::vector<ScanLoops> shared;  ///< In the order that a step takes its definitions.
};

class Stages {
 public:
  Stages(Func& func, const SourceText& text) : func_(func), text_(text) {}

  /// Refuses a tensor that is too large to address.
  Buffer new_buffer(std::string name, DType dtype, std::vector<Expr> shape, Offset at) const;
  Buffer new_temp(std::string name, DType dtype, const std::vector<Axis>& axes, Offset at);

  /// The parameter whose old value `buffer` is, or else `buffer`.
  Buffer written_for(const Buffer& buffer) const;

  /// Whether `e` has a check, or reads a tensor that depends on one.
  bool may_fail(const Expr& e) const;
  bool has_checks() const { return has_checks_; }
  /// `b` only where `a` is `runs_if`: `a and b` for true, `a or b` for false. If `b` is safe
  /// anywhere, both are always evaluated, which vectorizes better and is easier to reason about.
  Expr short_circuit(Expr a, bool runs_if, Expr b, Domain& domain) const;

  /// The stages that follow come from the definition of that number.
  void set_definition(int number) { definition_ = number; }
  void add(Draft draft);
  /// Defines `buffer` over `axes`, the spatial ones first.
  void define(const Buffer& buffer, std::vector<Axis> axes, Expr value,
              Reducer reducer = Reducer::none);
  /// Defines `buffer` as a reduction. Where `guard` is false, the term is not evaluated.
  void define(const Buffer& buffer, const std::vector<Axis>& spatial, const Reduction& reduction,
              const Expr& guard = {});
  /// Gives a reduction that stands in `domain` a stage of its own, and returns the read of it.
  /// That of a sort is at its axis of places.
  Expr hoist(std::string name, const Reduction& reduction, Domain& domain);

  /// From now on, holds back the stages that write the tensors of a scan, or depend on them.
  void begin_scan(const std::vector<Buffer>& scanned);
  /// Adds them as one nest.
  void end_scan(std::vector<ScanLoops> shared);

  size_t size() const { return nests_.size(); }
  void insert(size_t position, Nest nest);
  std::vector<Nest> take_nests();
  Stmt take_body();

 private:
  Expr guard_of(Domain& domain, const std::vector<Axis>& kept) const;
  void note(Draft& draft);

  Func& func_;
  const SourceText& text_;
  int definition_ = 0;
  bool has_checks_ = false;
  std::set<Buffer> fallible_;  // The intermediates that depend on a check.
  std::vector<Nest> nests_;
  Nest scan_;                  // That is being defined.
  std::vector<Buffer> cycle_;  // Its tensors, and those of its stages so far.
};

}  // namespace tw::program
