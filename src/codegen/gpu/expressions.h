// The expressions of one device function, and the names that they use.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "arith/interval.h"
#include "codegen/gpu/dialect.h"

namespace tw::gpu {

/// An `index` is 32 bits wide wherever its bounds show that it fits, which on a GPU halves the
/// instructions and the registers. The bounds come from the loops alone, so they hold under any
/// condition and none.
class ExprEmitter {
 public:
  /// The name of an entry's last parameter, if it has checks.
  static constexpr std::string_view kStatus = "tw_status";
  /// The variable in which a thread does so until it ends.
  static constexpr std::string_view kFailed = "tw_failed";

  /// The message of each new check is added to `checks`.
  ExprEmitter(Dialect& dialect, const Gpu& gpu, std::vector<std::string>& checks)
      : dialect_(dialect), gpu_(gpu), checks_(checks) {}

  CExpr emit(const Expr& e) { return term(e).value; }
  Place place(const Buffer& buffer, const Expr& index);

  // Each gives a name to what later expressions use, and returns it.
  std::string declare(const Buffer& buffer, Memory memory);
  std::string declare(const Size& size);
  /// Writes `const T name = value;`.
  void let(const Var& var, const Expr& value);
  /// The header of a loop.
  std::string loop(const Var& var, const Expr& extent);

 private:
  struct Term {
    CExpr value;
    Interval range;  ///< Of an `index`.
  };

  /// `value`, which is an `i32` or `i64` within `range`, in the narrower type that holds it.
  static Term index_term(const CExpr& value, Interval range);

  Term term(const Expr& e);
  Term node(const Expr& e);
  Term index_arithmetic(BinaryOp op, const Term& a, const Term& b);
  Term division(BinaryOp op, const CExpr& a, const CExpr& b, Interval dividend, Interval divisor);
  Term binary(const Binary& node);
  Term choice(const Select& node, DType type);
  Term check(const CheckedIndex& node);
  void require_support(DType type) const;

  Dialect& dialect_;
  const Gpu& gpu_;
  std::vector<std::string>& checks_;
  std::map<uint64_t, Term> variables_;
  std::map<Buffer, std::pair<std::string, Memory>> arrays_;
};

}  // namespace tw::gpu
