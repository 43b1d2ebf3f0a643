#include "analysis/iteration.h"
#include "analysis/region.h"
#include "ir/build.h"
#include "lower/buffers.h"
#include "lower/passes.h"

namespace tw {

Func apply_layouts(Func func) {
  Facts facts(func);
  Relocations moves;
  for (Temp& temp : func.temps) {
    if (temp.layout.to.empty()) continue;
    IndexMap map = std::exchange(temp.layout, {});
    std::vector<Iterator> domain;
    for (const Expr& extent : temp.buffer->shape)
      domain.push_back({map.from[domain.size()], extent});
    std::vector<Expr> shape;
    for (Expr& index : map.to) {
      auto range = range_of(index, domain, facts);
      TW_CHECK(range.has_value());
      // A remainder keeps all its places, so that a tile of them can be read whole.
      const Binary* remainder = as_binary(index, BinaryOp::floor_mod);
      if (remainder != nullptr && as_int(remainder->b).value_or(0) > 0 &&
          *as_int(remainder->b) <= kMostLanes * 4) {
        range = Range{0, remainder->b};
      }
      shape.push_back(range->extent);
      index = index - range->min;
    }
    const Buffer stored(temp.buffer->name, temp.buffer->dtype, std::move(shape));
    moves[std::exchange(temp.buffer, stored)] = {stored, std::move(map)};
  }
  func.body = relocate_accesses(std::move(func.body), moves);
  return func;
}

}  // namespace tw
