
#include "ir/build.h"
#include "ir/equal.h"
#include "program/dataflow.h"
#include "program/index_facts.h"
#include "program/passes/passes.h"
#include "support/lists.h"

namespace tw::program {
namespace {

/// The elements of an axis from `first` on. With no `count` it is that one, and no index moves it.
struct Window {
  Expr first;
  Expr count;
};

std::optional<Window> window_of(const Program& program, const Define& reader, const Expr& at) {
  IndexFacts indices(program, reader);
  const std::optional<Expr> value = indices.value_of(at);
  if (!value) return std::nullopt;
  Linear first(*value);
  Window window;
  for (const IndexRange& axis : reader.axes) {
    if (first.factor_of(axis.var) != 1 || window.count.defined()) continue;
    first.add(axis.var, -1);
    window.count = axis.end;
  }
  window.first = first.to_expr();
  if (!program.facts().depends_only_on_sizes(window.first)) return std::nullopt;
  return window;
}

/// Nothing unless all the reads take the same one, and that is a part of the axis.
std::optional<Window> common_window(const Program& program, const std::vector<Op*>& readers,
                                    const Buffer& tensor, size_t axis) {
  const Expr& extent = tensor->shape[axis];
  std::optional<Window> common;
  for (const Op* reader : readers) {
    const Define& define = *reader->as<Define>();
    for (const Load* read : reads_of(define.value)) {
      if (read->buffer != tensor) continue;
      const std::optional<size_t> bare = axis_of(define.axes, read->indices[axis]);
      if (bare && equal(define.axes[*bare].end, extent)) return std::nullopt;
      const std::optional<Window> own = window_of(program, define, read->indices[axis]);
      if (!own ||
          (common && (!equal(own->first, common->first) || !equal(own->count, common->count)))) {
        return std::nullopt;
      }
      common = own;
    }
  }
  if (!common || equal(common->count, extent)) return std::nullopt;
  const Facts facts = program.facts();
  const Expr end = common->first + (common->count.defined() ? common->count : 1);
  return facts.proves(le(0, common->first)) && facts.proves(le(end, extent)) ? common
                                                                             : std::nullopt;
}

void narrow(const Program& program, Op& op, const std::vector<Op*>& readers, size_t axis,
            const Window& window) {
  const Buffer old = op.tensor;
  const auto place = static_cast<ptrdiff_t>(axis);
  const bool keeps_axis = window.count.defined();
  const auto with_item = [&](Dims list, const Expr& item) {
    list[axis] = item;
    if (!keeps_axis) list.erase(list.begin() + place);
    return list;
  };
  op = defining({old->name, old->dtype, with_item(old->shape, window.count)}, op.label,
                [&](Dims at) {
                  if (!keeps_axis) at.insert(at.begin() + place, 0);
                  at[axis] = at[axis] + window.first;
                  return value_at(*op.as<Define>(), at);
                });
  tidy(program, *op.as<Define>());
  for (Op* reader : readers) {
    Define& own = *reader->as<Define>();
    IndexFacts indices(program, own);
    own.value = rewrite_reads(std::move(own.value), [&](const Load& read) -> std::optional<Expr> {
      if (read.buffer != old) return std::nullopt;
      const Expr within = indices.simplified(*indices.value_of(read.indices[axis]) - window.first);
      return element(op.tensor, with_item(read.indices, within));
    });
  }
}

}  // namespace

Program narrow_to_readers(const Program& program) {
  return change_with_readers(program, [&](Op& op, const std::vector<Op*>& readers) {
    if (any_of(readers, [](const Op* reader) { return is_ordered(*reader); })) return;
    for (size_t axis = op.tensor->shape.size(); axis-- > 0;) {
      if (const auto window = common_window(program, readers, op.tensor, axis))
        narrow(program, op, readers, axis, *window);
    }
  });
}

}  // namespace tw::program
