// Integers of less than a byte, stored in the order that a product takes them.
#include <bit>

#include "analysis/find.h"
#include "analysis/products.h"
#include "analysis/value_range.h"
#include "ir/build.h"
#include "ir/equal.h"
#include "schedule/nests.h"
#include "schedule/primitives.h"
#include "support/lists.h"

namespace tw {
namespace {

struct Field {
  Expr value;
  int64_t bits = 8;
};

/// Of the parts of the term that hold all its reads of `source`, the largest with the fewest bits.
/// A conversion around it is left to the reader.
Field narrowest_field(const Block& block, const Buffer& source) {
  const auto count_reads = [&](const Expr& e) {
    size_t count = 0;
    visit<Load>(e, [&](const Load& read) { count += read.buffer == source ? 1 : 0; });
    return count;
  };
  const Expr& term = store_of(block).value;
  const size_t all = count_reads(term);
  Field best;
  visit_exprs(term, [&](const Expr& part) {
    const auto is_other = [&](const Load& read) { return read.buffer != source; };
    if (!is_integer(part.dtype()) || part.as<Cast>() != nullptr || count_reads(part) != all ||
        any_node<Load>(part, is_other)) {
      return;
    }
    const Interval range = value_range(part);
    if (all == 0 || !is_within(range, {0, 15})) return;
    const auto bits = static_cast<int64_t>(
        std::bit_ceil<uint64_t>(std::bit_width(static_cast<uint64_t>(range.hi))));
    if (bits < best.bits || (bits == best.bits && node_count(part) > node_count(best.value)))
      best = {part, bits};
  });
  return best;
}

}  // namespace

BlockRef prim::CacheFields::apply(Editor& editor) const {
  const Site* stage = editor.stage(block);
  const Block& old = *stage->block;
  require_plain_nest(editor.outline(), stage);
  const std::vector<Buffer> sources = sources_of(old);
  const auto source = std::ranges::find(sources, buffer, [](const Buffer& b) { return b->name; });
  if (source == sources.end()) refuse(stage, "'{}' does not read '{}'", old.name, buffer);
  if (factors_of(editor.func(), old).empty())
    refuse(stage, "'{}' is not a sum of products whose reads need no condition or check", old.name);
  const Field field = narrowest_field(old, *source);
  if (!field.value.defined()) refuse(stage, "no integer from 0 to 15 is taken from '{}'", buffer);
  const std::vector<Axis> axes = axes_used_by(field.value, old);
  const int64_t count = 8 / field.bits;
  const std::optional<int64_t> terms = axes.empty() ? std::nullopt : as_int(axes.back().extent);
  if (!terms || axes.back().kind != AxisKind::reduction || run < 1 || run > *terms ||
      *terms % (count * run) != 0) {
    refuse(stage, "the last reduction axis must have a fixed multiple of {} runs of {} terms",
           count, run);
  }

  std::vector<Expr> shape = extents_of(axes);
  shape.back() = *terms / count;
  const Buffer bytes = editor.add_temp(buffer + "_fields", DType::u8, shape, Scope::global);
  const Block packing = new_stage(bytes, [&](std::vector<Expr> at) {
    const Expr first = floor_div(at.back(), run) * (count * run) + floor_mod(at.back(), run);
    Expr byte;
    for (int64_t place = 0; place < count; ++place) {
      at.back() = first + place * run;
      const Expr own = binary(BinaryOp::shl, cast(DType::u8, at_axes(field.value, axes, at)),
                              number(DType::u8, place * field.bits));
      byte = place == 0 ? own : binary(BinaryOp::bit_or, byte, own);
    }
    return byte;
  });

  std::vector<Expr> at = indices_of(axes);
  const Expr term = at.back();
  at.back() =
      run == 1 ? floor_div(term, count) : floor_div(term, count * run) * run + floor_mod(term, run);
  const Expr shift = cast(DType::u8, floor_mod(floor_div(term, run), count) * field.bits);
  const Expr taken = binary(BinaryOp::bit_and, binary(BinaryOp::shr, load(bytes, at), shift),
                            number(DType::u8, (1 << field.bits) - 1));
  editor.edit_store(stage, [&](Store& store) {
    store.value = rewrite_exprs(store.value, [&](const Expr& part) {
      return equal(part, field.value) ? cast(part.dtype(), taken) : part;
    });
  });
  place_before_readers(editor, packing, nullptr, true);
  editor.check_stages({packing.id, old.id});
  return editor.handle(packing.id);
}

}  // namespace tw
