#include "lower/gpu/fragments.h"

#include "analysis/find.h"
#include "arith/simplify.h"
#include "ir/build.h"
#include "ir/rewrite.h"
#include "support/lists.h"

namespace tw::gpu {
namespace {

/// Moves the dimension along the columns to the end, where an instruction takes several tiles.
std::vector<Expr> in_register_order(std::vector<Expr> dimensions, const Tiling& tiling) {
  if (const std::optional<size_t> columns = tiling.dimensions[1]; columns && tiling.width > 1) {
    const auto place = dimensions.begin() + static_cast<ptrdiff_t>(*columns);
    std::rotate(place, place + 1, dimensions.end());
  }
  return dimensions;
}

}  // namespace

Elements::Elements(const Fragment& fragment)
    : fragment(fragment),
      lane(new_var("lane")),
      group(new_var("group")),
      member(new_var("member")),
      places(image_of(fragment.places, {lane, group, member})) {}

Stmt Elements::around(Stmt body) const {
  return around_groups(For{member, fragment.run, LoopKind::vectorized, std::move(body)});
}

Stmt Elements::around_groups(Stmt body) const {
  body = For{group, fragment.elements() / fragment.run, LoopKind::unrolled, std::move(body)};
  return For{lane, fragment.lanes, LoopKind::thread_x, std::move(body)};
}

Tilings::Tilings(const Func& func) {
  for (const Temp& temp : func.temps) {
    if (temp.scope == Scope::warp) in_warps_.push_back(temp.buffer);
  }
}

bool Tilings::is_fragment(const Buffer& buffer) const { return contains(in_warps_, buffer); }

const Tiling& Tilings::of(const Buffer& buffer) const {
  if (!knows(buffer)) {
    fail(
        "'{}' is in the scope 'warp', but is neither an operand nor a result of a matrix "
        "instruction; tensorize first, or choose another scope",
        buffer->name);
  }
  return known_.at(buffer);
}

void Tilings::learn(const Load& access, const Fragment& fragment, const FragmentLoops& loops,
                    int64_t width) {
  const Buffer& buffer = access.buffer;
  Tiling tiling = {.fragment = &fragment, .width = width};
  std::vector<Expr> shape = buffer->shape;
  for (size_t d = 0; d < shape.size(); ++d) {
    for (size_t axis = 0; axis < loops.size(); ++axis) {
      if (!loops.at(axis).defined() || !uses(access.indices[d], loops.at(axis))) continue;
      if (tiling.dimensions.at(axis) || !shape[d].same_as(buffer->shape[d])) misaligned(buffer);
      tiling.dimensions.at(axis) = d;
      const int64_t together = axis == 1 ? width : 1;
      shape[d] = ceil_div(shape[d], fragment.shape.at(axis) * together) * together;
    }
  }
  if (width > 1 && !tiling.dimensions[1]) misaligned(buffer);
  shape = in_register_order(std::move(shape), tiling);
  shape.emplace_back(fragment.elements());
  tiling.registers = Buffer(buffer->name, buffer->dtype, std::move(shape));
  const Tiling& known = known_.try_emplace(buffer, tiling).first->second;
  if (known.fragment->name != fragment.name || known.dimensions != tiling.dimensions ||
      known.width < width) {
    fail("'{}' would be a fragment of two kinds; copy it through shared memory", buffer->name);
  }
}

Load Tilings::in_registers(const Load& access, const FragmentLoops& loops, const Expr& element,
                           Facts& facts, const std::array<Expr, 2>& tiles) const {
  const Tiling& tiling = of(access.buffer);
  std::vector<Expr> indices = access.indices;
  for (size_t axis = 0; axis < loops.size(); ++axis) {
    const std::optional<size_t> dimension = tiling.dimensions.at(axis);
    if (!dimension) continue;
    const int64_t size = tiling.fragment->shape.at(axis);
    const Var& loop = loops.at(axis);
    Expr& index = indices[*dimension];
    index = simplify(loop.defined() ? index - loop : index, facts);
    if (alignment_of(index, size) != size) misaligned(access.buffer);
    index = floor_div(index, size) + tiles.at(axis);
  }
  for (const Var& loop : loops) {
    if (loop.defined() && any_uses(indices, loop)) misaligned(access.buffer);
  }
  indices = in_register_order(std::move(indices), tiling);
  indices.push_back(element);
  return {tiling.registers, std::move(indices)};
}

void Tilings::misaligned(const Buffer& buffer) {
  fail(
      "a block does not take '{}' in whole fragments; each axis of the instruction must index "
      "one dimension, from a multiple of its extent, and the loops of the other blocks that "
      "touch it are best left as compute_at made them",
      buffer->name);
}

}  // namespace tw::gpu
