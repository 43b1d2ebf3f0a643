#include <ranges>

#include "ir/build.h"
#include "ir/equal.h"
#include "ir/rewrite.h"
#include "program/dataflow.h"
#include "program/passes/passes.h"
#include "support/lists.h"

namespace tw::program {
namespace {

/// Where a tensor has the first of the two axes, if it has them.
using Place = std::optional<size_t>;

template <class T>
std::vector<T> without_second(std::vector<T> list, size_t first) {
  list.erase(list.begin() + static_cast<ptrdiff_t>(first) + 1);
  return list;
}

/// Follows two adjacent axes of the result back through the stages.
class Merger {
 public:
  explicit Merger(const Program& kernel) : kernel_(kernel) {}

  std::optional<Program> merge(size_t first) && {
    places_[kernel_.outputs[0].tensor] = first;
    for (const Op& op : std::views::reverse(kernel_.ops())) {
      const auto* define = op.as<Define>();
      if (is_ordered(op) ||
          (define != nullptr && !follow(*define, places_[op.tensor], define->value)))
        return std::nullopt;
    }
    return with_ops(kernel_, mapped(kernel_.ops(), [&](const Op& op) { return merged(op); }));
  }

 private:
  /// Whether `e` uses the two axes only side by side, as whole subscripts.
  bool follow(const Define& define, Place own, const Expr& e) {
    if (const std::optional<size_t> axis = axis_of(define.axes, e); own && axis)
      return *axis != *own && *axis != *own + 1;
    const auto* read = e.as<Load>();
    if (read == nullptr) {
      bool follows = true;
      each_child(e, [&](const Expr& part) { follows = follows && follow(define, own, part); });
      return follows;
    }
    Place place;
    for (size_t d = 0; d < read->indices.size(); ++d) {
      const auto is_axis = [&](size_t step) {
        const IndexRange& axis = define.axes[*own + step];
        return read->indices[d + step].same_as(axis.var) &&
               equal(read->buffer->shape[d + step], axis.end);
      };
      if (own && !place && d + 1 < read->indices.size() && is_axis(0) && is_axis(1)) {
        place = d++;
      } else if (!follow(define, own, read->indices[d])) {
        return false;
      }
    }
    return places_.emplace(read->buffer, place).first->second == place;
  }

  Op merged(Op op) {
    auto* define = op.as<Define>();
    if (define != nullptr) {
      define->value =
          rewrite_reads(std::move(define->value), [&](const Load& read) -> std::optional<Expr> {
            const Place place = places_[read.buffer];
            if (!place) return std::nullopt;
            return element(now_.at(read.buffer), without_second(read.indices, *place));
          });
    }
    const Place own = places_[op.tensor];
    if (!own) return op;
    Dims shape = op.tensor->shape;
    shape[*own] = shape[*own] * shape[*own + 1];
    const Buffer tensor = now_[op.tensor] =
        kernel_.new_tensor(op.tensor->dtype, without_second(std::move(shape), *own));
    if (define == nullptr) return {tensor, op.label, op.how};
    return defining(tensor, op.label, [&](const Dims& indices) {
      return at_indices(define->value, without_second(define->axes, *own), indices);
    });
  }

  const Program& kernel_;
  std::map<Buffer, Place> places_;
  std::map<Buffer, Buffer> now_;
};

}  // namespace

Program merge_axes(Program kernel) {
  for (size_t second = kernel.outputs[0].tensor->shape.size(); second-- > 1;) {
    const Dims& shape = kernel.outputs[0].tensor->shape;
    // A range has variants along each size, and none along a product of two.
    if (!as_int(shape[second - 1]) && !as_int(shape[second])) continue;
    if (auto merged = Merger(kernel).merge(second - 1)) kernel = std::move(*merged);
  }
  return kernel;
}

}  // namespace tw::program
