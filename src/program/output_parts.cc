#include "program/output_parts.h"

#include <algorithm>

#include "ir/build.h"
#include "program/formulas.h"
#include "program/sizes/sizing.h"
#include "support/lists.h"
#include "support/words.h"

namespace tw::program {
namespace {

std::vector<Slice> for_each_axis(std::vector<Slice> slices, const Output& output) {
  const size_t rank = output.tensor->shape.size();
  const auto gap = std::ranges::find(slices, Slice::Kind::ellipsis, &Slice::kind) - slices.begin();
  const auto is_ellipsis = [](const Slice& slice) { return slice.kind == Slice::Kind::ellipsis; };
  if (std::erase_if(slices, is_ellipsis) > 1)
    fail("the part of the output '{}' has more than one ellipsis", output.name);
  if (slices.size() > rank) {
    fail("the part of the output '{}' has {}, but the output has rank {}", output.name,
         counted(slices.size(), "slice"), rank);
  }
  slices.insert(slices.begin() + gap, rank - slices.size(), Slice());
  return slices;
}

Expr from_either_end(int64_t position, const Expr& extent) {
  position = std::clamp(position, -kMaxExtent, kMaxExtent);
  return position < 0 ? extent + position : position;
}

Buffer add_part(Program& program, const Output& output, const std::vector<Slice>& slices) {
  Define part;
  Dims subscripts;
  for (const Slice& slice : for_each_axis(slices, output)) {
    const Expr& extent = output.tensor->shape[subscripts.size()];
    if (slice.kind == Slice::Kind::index) {
      const Expr position = program.simplified(from_either_end(slice.start.value_or(0), extent));
      if (!program.facts().proves_in_range(position, extent)) {
        fail("the index {} may be out of range for axis {} of the output '{}', whose extent is {}",
             slice.start.value_or(0), subscripts.size(), output.name,
             spelled(program.sizing->in_named(extent)));
      }
      subscripts.push_back(position);
      continue;
    }
    if (slice.step < 1 || slice.step > kMaxExtent)
      fail("the step of a part of the output '{}' must be positive, not {}", output.name,
           slice.step);
    const auto cut = [&](int64_t position) {
      return program.simplified(min(max(from_either_end(position, extent), 0), extent));
    };
    const Expr start = slice.start ? cut(*slice.start) : 0;
    const Expr length = max((slice.stop ? cut(*slice.stop) : extent) - start, 0);
    part.axes.push_back({new_var(fmt::format("i{}", part.axes.size())),
                         {},
                         program.simplified(ceil_div(length, slice.step))});
    subscripts.push_back(start + part.axes.back().var * slice.step);
  }
  part.value = element(output.tensor, subscripts);
  return program.add(
      {program.new_tensor(output.tensor->dtype, ends_of(part.axes)), output.name, part});
}

}  // namespace

Program with_output_parts(Program program, const OutputParts& parts) {
  const auto is_returned = [](const Output& own) {
    return own.role == Output::Role::result && !own.overwrites.defined();
  };
  std::erase_if(program.outputs,
                [&](const Output& own) { return is_returned(own) && !parts.contains(own.name); });
  for (Output& output : program.outputs) {
    if (!is_returned(output)) continue;
    const std::vector<Slice>& slices = parts.at(output.name);
    if (!slices.empty()) output.tensor = add_part(program, output, slices);
  }
  return program;
}

}  // namespace tw::program
