// Keeping a long sum of floats as accurate as a pairwise one, under any schedule.
//
// The error of a sum grows with its chain: the additions that one accumulator takes in a row. So a
// long chain is cut into short ones, whose results are added by Kahan's compensated summation. This
// file does that for sums that accumulate in their tensor, and `block_long_sums` for registers.
#pragma once

#include <optional>
#include <vector>

#include "analysis/outline.h"
#include "lower/surround.h"
#include "support/function_ref.h"

namespace tw {

/// A chain of up to this many additions is left as it is.
constexpr int64_t kShortChain = 128;

/// Moves an element of `part` into that of `total`, and leaves in `part` what was rounded off.
/// Each store is under the conditions. With a vector index, it does so in each lane.
Stmt fold(const Buffer& total, const Buffer& part, const std::vector<Expr>& indices,
          const std::vector<Expr>& conditions = {});

/// The initialiser of a stage that has no vectors, as a scatter's copy of its target has not, with
/// vectors along its rows where its innermost loop runs along them.
Stmt with_vector_rows(Stmt initialiser, const Site* stage);

/// Plans the edits for the stages of one function, and the intermediates that they need.
class LongSums {
 public:
  LongSums(const Outline& outline, bool on_gpu, Surroundings& edits, std::vector<Temp>& temps)
      : outline_(outline), on_gpu_(on_gpu), edits_(edits), temps_(temps) {}

  /// For a stage that adds each term to its tensor.
  void plan(const Site* stage);
  /// For one that adds to it once in each iteration of `loops`, the outer of its reduction loops.
  void plan(const Site* stage, const Sites& loops);

 private:
  /// It is given an element's indices, and the conditions under which there is one.
  using ElementStep = FunctionRef<Stmt(const std::vector<Expr>&, const std::vector<Expr>&)>;

  /// `body` for each element that the stage updates inside `from`.
  Stmt over_elements(const Site* stage, const Site* from, ElementStep body) const;
  Stmt cleared(const Site* stage, const Buffer& buffer) const;
  /// The additions to one element in `loops`, at most.
  double chain(const Site* stage, const Sites& loops) const;
  bool is_long(const Site* stage, const Sites& loops) const;
  /// A new intermediate that is stored as the stage's tensor is.
  Buffer companion(const Site* stage, const char* suffix, std::optional<DType> type = {});
  void add_in_f64(const Site* stage, const Store& store, const std::vector<Expr>& conditions);
  void compensate_each_term(const Site* stage, const Store& store,
                            const std::vector<Expr>& conditions);

  const Outline& outline_;
  bool on_gpu_;
  Surroundings& edits_;
  std::vector<Temp>& temps_;
};

}  // namespace tw
