#include <algorithm>

#include "ir/build.h"
#include "ir/equal.h"
#include "program/dataflow.h"
#include "program/index_facts.h"
#include "program/passes/passes.h"
#include "support/lists.h"

namespace tw::program {
namespace {

/// Whether a map's subscripts take each element of a tensor of that shape exactly once: every one
/// is a number whose digits are the map's indices.
bool takes_each_once(const Program& program, const Define& reader, const Dims& subscripts,
                     const Dims& shape) {
  IndexFacts indices(program, reader);
  std::set<Expr, ExprOrder> used;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    std::optional<Linear> form = indices.affine(subscripts[axis]);
    if (!form || form->constant != 0) return false;
    std::ranges::sort(form->terms, {}, &Linear::Term::factor);
    Expr covered = 1;
    for (const auto& [index, factor] : form->terms) {
      const std::optional<Expr> extent = indices.extent_of(index);
      if (!extent || !is_const(covered, factor) || !used.insert(index).second) return false;
      covered = covered * *extent;
    }
    if (!equal(program.simplified(covered), shape[axis])) return false;
  }
  return used.size() == reader.axes.size();
}

/// The subscripts by which all the readers take the tensor, over the indices of the first.
std::optional<Dims> common_subscripts(const std::vector<Op*>& readers, const Buffer& tensor) {
  std::optional<Dims> common;
  for (const Op* reader : readers) {
    if (!is_map(*reader) || !equal(reader->tensor->shape, readers[0]->tensor->shape))
      return std::nullopt;
    const Define& own = *reader->as<Define>();
    const Dims first = indices_of(readers[0]->as<Define>()->axes);
    for (const Load* read : reads_of(own.value)) {
      if (read->buffer != tensor) continue;
      const Dims at =
          mapped(read->indices, [&](const Expr& e) { return at_indices(e, own.axes, first); });
      if (common && !equal(*common, at)) return std::nullopt;
      common = at;
    }
  }
  return common;
}

}  // namespace

Program align_producers(const Program& program) {
  return change_with_readers(program, [&](Op& op, const std::vector<Op*>& readers) {
    const Buffer old = op.tensor;
    const std::optional<Dims> common = common_subscripts(readers, old);
    if (!common) return;
    const Define& first = *readers[0]->as<Define>();
    if (equal(*common, indices_of(first.axes)) ||
        !takes_each_once(program, first, *common, old->shape))
      return;
    op = defining({old->name, old->dtype, readers[0]->tensor->shape}, op.label,
                  [&](const Dims& own) {
                    return value_at(*op.as<Define>(), mapped(*common, [&](const Expr& e) {
                      return at_indices(e, first.axes, own);
                    }));
                  });
    tidy(program, *op.as<Define>());
    for (Op* reader : readers) {
      Define& own = *reader->as<Define>();
      own.value = rewrite_reads(std::move(own.value), [&](const Load& read) {
        return read.buffer == old ? std::optional(element(op.tensor, indices_of(own.axes)))
                                  : std::nullopt;
      });
    }
  });
}

}  // namespace tw::program
