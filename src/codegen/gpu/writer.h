// The text of a device program as it is written: lines, names, and the functions that they call.
#pragma once

#include <fmt/core.h>

#include <set>
#include <string>
#include <string_view>

#include "support/dtype.h"
#include "support/function_ref.h"

namespace tw::gpu {

/// One scalar of the generated code. Its text has no effect but that of a failed check, and binds
/// as tightly as a cast, so it can be an operand of any binary operator.
struct CExpr {
  std::string text;
  DType type;  ///< Never `index`, which is an `i32` where that is proved to be enough.
};

/// The name of a type's values. Narrow floats are held as their bits.
std::string_view value_type(DType type);
/// The same in memory, where a boolean is a byte.
std::string_view memory_type(DType type);

class Writer {
 public:
  /// `qualifiers` stand before each helper function.
  explicit Writer(std::string_view qualifiers) : qualifiers_(qualifiers) {}

  template <class... Args>
  void line(fmt::format_string<const Args&...> format, const Args&... args) {
    add_line(fmt::vformat(format, fmt::make_format_args(args...)));
  }
  /// `header { body }`
  void block(std::string_view header, FunctionRef<void()> body);
  /// The lines that `body` writes, one level further in. They are left out of the text.
  std::string aside(FunctionRef<void()> body);
  void paste(std::string_view lines) { code_ += lines; }

  /// An identifier that nothing else has. Only the letters and digits of `hint` reach the text.
  std::string fresh(std::string_view hint);
  /// Evaluates `value` here, once.
  CExpr bind(const CExpr& value, std::string_view hint = "t");

  /// Puts `text` before all kernels, unless something called `name` is there already.
  void declare(const std::string& name, std::string_view text);
  /// Declares a helper function, and returns its name. What `body` calls must be declared already.
  std::string function(std::string_view result, const std::string& name,
                       std::string_view parameters, std::string_view body);

  std::string text() const { return declarations_ + code_; }

 private:
  void add_line(std::string_view text);

  std::string_view qualifiers_;
  std::set<std::string> declared_;
  std::string declarations_;
  std::string code_;
  int depth_ = 0;
  int names_ = 0;
};

}  // namespace tw::gpu
