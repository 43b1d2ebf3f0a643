// Primitives that say how an intermediate lies in memory. Blocks keep its logical indices, so none
// of them can part a reader from a writer, or an update from its initialiser.
#include <cmath>

#include "analysis/iteration.h"
#include "analysis/region.h"
#include "analysis/threads.h"
#include "arith/simplify.h"
#include "ir/build.h"
#include "schedule/editor.h"
#include "schedule/operands.h"
#include "schedule/primitives.h"

namespace tw {
namespace {

constexpr int64_t kLargestAlignment = 4096;
constexpr int64_t kDeepestPipeline = 8;

size_t stored_rank(const Temp& temp) {
  return temp.layout.to.empty() ? temp.buffer->shape.size() : temp.layout.to.size();
}

IndexMap composed(const IndexMap& first, const IndexMap& second) {
  IndexMap both = {first.from, image_of(second, first.to)};
  for (Expr& e : both.to) e = simplify(std::move(e));
  return both;
}

void require_bounded(const Site* stage, const Temp& temp, Facts& facts) {
  std::vector<Iterator> domain;
  for (const Expr& extent : temp.buffer->shape)
    domain.push_back({temp.layout.from[domain.size()], extent});
  Expr places = 1;
  for (const Expr& index : temp.layout.to) {
    const auto range = range_of(index, domain, facts);
    places = range ? places * range->extent : Expr(Interval::kHighest);
  }
  if (facts.bounds(places).lo > kMaxExtent) {
    refuse(stage, "the map spreads '{}' over too much memory; use smaller strides",
           temp.buffer->name);
  }
}

Expr pad_constant(const Site* stage, DType dtype, double value) {
  if (is_float(dtype)) return float_imm(dtype, value);
  const int64_t whole = std::abs(value) < 0x1p53 ? static_cast<int64_t>(value) : 0;
  if (static_cast<double>(wrap_to(dtype, whole)) != value) {
    refuse(stage, "the pad value {} is not a value of {}", value, name_of(dtype));
  }
  return int_imm(dtype, whole);
}

/// Changes how the shared tensor that `stage` writes is stored.
void edit_staging(Editor& editor, const Site* stage, FunctionRef<void(Staging&)> change) {
  editor.edit_temp(target_of(*stage->block), [&](Temp& temp) {
    if (temp.scope != Scope::shared) {
      refuse(stage, "'{}' is not in the shared memory of a GPU; {}", temp.buffer->name,
             editor.target().gpu ? "use cache_read or set_scope first" : "the target is a CPU");
    }
    change(temp.staging);
  });
}

}  // namespace

void prim::SetScope::apply(Editor& editor) const {
  editor.edit_temp(written_buffer(editor.stage(block), buffer_index), [&](Temp& temp) {
    temp.scope = scope_named(storage_scope, editor.target());
    if (temp.scope != Scope::shared) temp.staging = {};
  });
}

void prim::StorageAlign::apply(Editor& editor) const {
  const Site* stage = editor.stage(block);
  if (factor < 1 || factor > kLargestAlignment || offset < 0 || offset >= factor) {
    refuse(stage, "the factor must be from 1 to {}, and the offset from 0 to under the factor",
           kLargestAlignment);
  }
  editor.edit_temp(written_buffer(stage, buffer_index), [&](Temp& temp) {
    const auto rank = static_cast<int64_t>(stored_rank(temp));
    const int64_t dimension = axis < 0 ? axis + rank : axis;
    if (dimension < 0 || dimension >= rank - 1) {
      refuse(stage, "'{}' has {} dimensions; name any of them but the last", temp.buffer->name,
             rank);
    }
    std::erase_if(temp.alignments,
                  [&](const StrideAlignment& a) { return a.dimension == dimension; });
    temp.alignments.push_back({dimension, factor, offset});
  });
}

void prim::TransformLayout::apply(Editor& editor) const {
  const Site* stage = editor.stage(block);
  Facts facts(editor.func());
  editor.edit_temp(picked_buffer(stage, buffer), [&](Temp& temp) {
    const std::string& tensor = temp.buffer->name;
    if (index_map.from.size() != stored_rank(temp) || index_map.to.empty()) {
      refuse(stage, "the map must take the {} indices of '{}', and give at least one",
             stored_rank(temp), tensor);
    }
    if (!temp.alignments.empty() || temp.rolls) {
      refuse(stage, "'{}' is already aligned or rolling; take this step first", tensor);
    }
    temp.layout = temp.layout.to.empty() ? index_map : composed(temp.layout, index_map);
    if (!is_one_to_one(temp.layout, temp.buffer->shape, facts)) {
      refuse(stage,
             "the map may put two elements of '{}' in one place; use splits, fusions, "
             "permutations and shifts",
             tensor);
    }
    require_bounded(stage, temp, facts);
    if (pad_value) temp.pad_value = pad_constant(stage, temp.buffer->dtype, *pad_value);
  });
}

void prim::RollingBuffer::apply(Editor& editor) const {
  const Site* stage = editor.stage(block);
  // That the windows do slide is checked after this step and every later one.
  editor.edit_temp(written_buffer(stage, write_buffer_index), [&](Temp& temp) {
    if (!temp.layout.to.empty())
      refuse(stage, "'{}' has a transformed layout; choose one or the other", temp.buffer->name);
    temp.rolls = true;
  });
}

void prim::PipelineFetch::apply(Editor& editor) const {
  const Site* stage = editor.stage(block);
  if (depth < 1 || depth > kDeepestPipeline) {
    refuse(stage, "the depth must be from 1 to {}, not {}", kDeepestPipeline, depth);
  }
  edit_staging(editor, stage, [&](Staging& s) { s.pipeline_depth = static_cast<int>(depth); });
  if (depth > 1) Editor::require(check_pipeline(editor.outline(), target_of(*stage->block)));
}

void prim::SwizzleRows::apply(Editor& editor) const {
  edit_staging(editor, editor.stage(block), [](Staging& s) { s.swizzle = Swizzle::chunks; });
}

}  // namespace tw
