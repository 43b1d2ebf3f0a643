// What the two forms of an online softmax share.
#pragma once

#include <limits>
#include <ranges>

#include "analysis/cascade.h"
#include "ir/build.h"
#include "ir/rewrite.h"
#include "schedule/nests.h"

namespace tw {

inline Cascade required_cascade(const Outline& outline, const Site* stage, OnlineForm form) {
  require_plain_nest(outline, stage);
  if (auto cascade = cascade_of(outline, stage, form)) return *std::move(cascade);
  refuse(stage,
         "'{}' is not the extreme of some values along one axis, with a sum in plain loops that "
         "takes the exponentials of those values less it",
         stage->name());
}

/// Less an infinite extreme, even a term that the whole row's would turn to 0 is NaN.
inline Expr made_finite(const Expr& extreme) {
  const DType type = extreme.dtype();
  const double largest =
      type == DType::f64 ? std::numeric_limits<double>::max() : std::numeric_limits<float>::max();
  return binary(BinaryOp::min, binary(BinaryOp::max, extreme, float_imm(type, -largest)),
                float_imm(type, largest));
}

/// Each sum has its own message for a bound that they have in common.
inline Expr without_messages(const Expr& e) {
  return rewrite<CheckedIndex>(e, [](const Ref<CheckedIndex>& check) {
    return checked_index(check->value, check->extent, {});
  });
}

/// Removes the maps that nothing reads any more, and checks every stage.
inline void finish_cascade(Editor& editor, const Cascade& cascade) {
  for (const SeparatedSum& sum : std::views::reverse(cascade.sums)) {
    for (const SeparatedSum::Map& map : std::views::reverse(sum.maps)) {
      const Buffer& tensor = map.read.as<Load>()->buffer;
      const Outline& outline = editor.outline();
      if (find_temp(editor.func(), tensor) == nullptr || !outline.readers(tensor).empty()) continue;
      editor.replace(outline.writers(tensor)[0], {});
      editor.remove_temp(tensor);
    }
  }
  editor.check_stages(
      mapped(editor.outline().stages(), [](const Site* s) { return s->block->id; }));
}

}  // namespace tw
