// What is known about a model's sizes while it is translated.
#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "ir/rewrite.h"
#include "program/program.h"
#include "program/sizes/sizing.h"

namespace tw::program {

/// It starts with each named size free within its range, and shrinks as operators relate them. It
/// outlives a program: one during which it changed is thrown away, and the model is translated
/// again.
///
/// A *found* size is one that a call learns as it runs. It lasts as long as the program, and so do
/// the checks of all that is required of it, or within a branch or a loop.
class SizeSpace {
 public:
  struct Free {
    Size size;
    bool has_range;  ///< If not, its ends only stand in for values that are yet to be found.
    /// `subject`, over the named sizes, is `stride * size.var + offset`.
    Expr subject;
    int64_t stride = 1;
    int64_t offset = 0;
    int block = -1;            ///< Where it was found, if it was.
    bool is_solvable = false;  ///< Whether what that block requires may narrow or replace it.
  };
  struct Found {
    Var named;
    Var size;  ///< The same, as the program has it.
  };

  /// A size with no range is one that the model may turn out to determine.
  void declare(const std::string& name, std::optional<Interval> range);
  /// Gives a new program the sizes that are free now. It must outlive its use here.
  void begin(Program& program);
  /// The part of the model that is being translated. Requirements and new ops are in its name.
  void set_label(std::string label) { label_ = std::move(label); }
  const std::string& label() const { return label_; }
  /// Whether the program was begun with all that is known now.
  bool is_steady() const { return is_steady_; }
  /// It differs after every change.
  int revision() const { return revision_; }

  /// The variable that requirements know a named size by, and its value over the free sizes.
  const Var& named(const std::string& name) const { return named_[places_.at(name)].var; }
  const Expr& value_of(const std::string& name) const { return values_[places_.at(name)]; }
  /// The named sizes that have no range, and that no others determine.
  std::set<std::string> undetermined() const;
  Sizing sizing() const;
  /// How many of the free sizes are not found ones.
  size_t count_given() const { return std::ranges::count(free_, -1, &Free::block); }

  const Free& free(const Var& var) const;
  /// Those that are in `e`.
  std::vector<Size> sizes_in(const Expr& e) const;
  /// In the sizes that are free now.
  Expr resolved(Expr e) const;
  /// The simplifier borrows them, and leaves them as they were.
  Facts& facts() const { return facts_; }
  /// In the user's names.
  std::string describe(const Expr& e) const;
  /// "'rows' (now 1..8)", for each named size that `e` depends on.
  std::vector<std::string> describe_sizes(const Expr& e) const;

  // Each of these adds what a call must meet for it to be true.

  /// `var` is `value`, which does not use it.
  void equate(Var var, const Expr& value);
  /// `var` is one of `first`, `first + step`, ... up to `last`.
  void confine(Var var, int64_t first, int64_t last, int64_t step);
  /// `var` is at least `least`, which does not use it. What it has beyond that is a new size.
  void rest_on(Var var, const Expr& least);
  /// A linear inequality, which shapes are then simplified by.
  void assume(const Expr& comparison);
  /// Any other comparison. It changes no size, and lasts as long as the program.
  void check(const Expr& comparison);
  bool is_checked(const Expr& comparison) const;

  // Found sizes.

  /// `what` describes it within the part that is being translated. The range is not one number.
  Found find(const std::string& what, Interval range, bool is_solvable);
  /// A size that stands for `value`, which is within `range` wherever it is used.
  Expr abbreviate(const Expr& value, Interval range);
  bool has_found() const { return !found_.empty(); }
  bool is_found(const Expr& e) const;
  /// Whether its sizes were found in blocks that are still open.
  bool is_in_scope(const Expr& e) const;

  void enter_block();
  /// Gives its checks. The program's own block is the last to be left.
  std::vector<Requirement> leave_block();
  bool is_in_inner_block() const { return blocks_.size() > 1; }
  bool may_solve_for(const Var& var) const;
  /// Has the open block check a comparison. Without `text` the message spells it.
  void check_in_block(std::string text, const Expr& comparison);
  // Both need such a check.
  void narrow_found(const Var& var, Interval range);
  void replace_found(const Var& var, const Expr& value);
  /// If it is steady, those that `replace_found` has made.
  const Substitution& replacements() const { return replaced_; }

  /// Whether an earlier translation saw the extent with this key change from trip to trip.
  bool varies(const std::string& key) const { return varying_.contains(key); }
  void let_vary(const std::string& key);

  /// No values of the sizes meet all that was required.
  void mark_empty() { is_empty_ = true; }
  bool is_empty() const { return is_empty_; }

 private:
  struct Block {
    int number;
    size_t checked_before;
    std::vector<Requirement> checks;
  };

  Expr in_named(const Expr& e) const;
  Requirement requirement(const Expr& comparison_of_named) const;
  Var new_size(int64_t lo, int64_t hi);
  Var add_found(const Expr& subject, Interval range, bool is_solvable);
  Var add(Free free);
  void replace(const Var& var, const Expr& value);
  void refresh();
  void unsettle();

  std::vector<Size> named_;
  std::map<std::string, size_t> places_;
  std::vector<Expr> values_;
  std::vector<Free> free_;
  std::vector<Expr> assumptions_;
  std::vector<Requirement> requirements_;
  std::set<std::string> varying_;
  int revision_ = 0;
  bool is_empty_ = false;

  // Of the program in hand.
  Program* program_ = nullptr;
  std::string label_;
  bool is_steady_ = false;
  std::vector<Size> found_;
  std::vector<Block> blocks_;  // The open ones.
  int blocks_entered_ = 0;
  Substitution replaced_;
  std::vector<Expr> checked_;
  std::vector<Requirement> checks_;
  mutable Facts facts_;
};

}  // namespace tw::program
