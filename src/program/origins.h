// Where the parts of a program stand in the text that it was written as, for messages.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <utility>

#include "ir/expr.h"
#include "support/source_text.h"

namespace tw::program {

struct Origin {
  Offset at = 0;
  std::string spelling;  ///< As it was written; a long one is cut short.
  /// The tensor and the dimension that it was a subscript of, if a rewrite has moved it from there.
  std::optional<std::pair<std::string, size_t>> subscript_of;
};

/// One index may stand in many places, so a part is known by what holds it and its place there. A
/// holder that a rewrite has made anew is known by the name of its tensor or its index.
class Origins {
 public:
  /// A part is one of these, or the number of a subscript or of a tensor's dimension.
  static constexpr int kWhole = -1;
  static constexpr int kRefusal =
      -2;                           ///< Of a cast that must not be reached: why, as its spelling.
  static constexpr int kStart = 0;  ///< Of the range of an index, as is the next.
  static constexpr int kEnd = 1;

  explicit Origins(SourceText text) : text_(std::move(text)) {}

  const SourceText& text() const { return text_; }

  void note(const Expr& holder, int part, Origin origin);
  void note(const Buffer& tensor, int part, Origin origin) {
    of_tensors_[{tensor->id, part}] = std::move(origin);
  }

  /// Has the subscript `now` of the read `to` reported as the subscript `was` of the read `from`.
  void pass_on(const Expr& from, size_t was, const Expr& to, size_t now);
  /// `otherwise` stands for a part that was not written so, but made by a pass.
  Origin find(const Expr& holder, int part = kWhole, const Origin& otherwise = {}) const;
  Origin find(const Buffer& tensor, int part = kWhole) const {
    const auto found = of_tensors_.find({tensor->id, part});
    return found != of_tensors_.end() ? found->second : Origin();
  }

 private:
  SourceText text_;
  // It holds each node, so that no other gets its address.
  std::map<std::pair<const void*, int>, std::pair<Expr, Origin>> of_exprs_;
  std::map<std::pair<uint64_t, int>, Origin> of_tensors_;
  // Of the holders with one name, the first whose part holds data, or else the first.
  std::map<std::pair<std::string, int>, std::pair<bool, Origin>> of_names_;
};

}  // namespace tw::program
