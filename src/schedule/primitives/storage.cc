// Primitives that say how an intermediate lies in memory. Blocks keep its logical indices, so none
// of them can part a reader from a writer, or an update from its initialiser.
#include <cmath>

#include "analysis/region.h"
#include "analysis/threads.h"
#include "arith/simplify.h"
#include "ir/build.h"
#include "schedule/define.h"
#include "schedule/operands.h"

namespace tw {
namespace {

constexpr int64_t kLargestAlignment = 4096;
constexpr int64_t kDeepestPipeline = 8;

size_t stored_rank(const Temp& temp) {
  return temp.layout.to.empty() ? temp.buffer->shape.size() : temp.layout.to.size();
}

struct SetScope {
  static constexpr std::string_view called = "set_scope";
  static constexpr std::string_view doc =
      "Keep the intermediate that `block` writes in scratch memory (\"global\"), or on the stack "
      "or in registers (\"local\") if it is small enough. A GPU also has \"shared\", for all "
      "threads of a block, and \"warp\", for the fragments of a matrix instruction.";
  BlockRef block;
  BufferIndex buffer_index;
  std::string storage_scope;
  TW_FIELDS(block, buffer_index, storage_scope)

  void apply(Editor& editor) const {
    editor.edit_temp(written_buffer(editor.stage(block), buffer_index), [&](Temp& temp) {
      temp.scope = scope_named(storage_scope, editor.target());
      if (temp.scope != Scope::shared) temp.staging = {};
    });
  }
};

struct StorageAlign {
  static constexpr std::string_view called = "storage_align";
  static constexpr std::string_view doc =
      "Pad the intermediate that `block` writes, so that the stride of dimension `axis`, in "
      "elements, is `offset` more than a multiple of `factor`.";
  BlockRef block;
  BufferIndex buffer_index;
  int64_t axis;
  int64_t factor;
  int64_t offset;
  TW_FIELDS(block, buffer_index, axis, factor, offset)

  void apply(Editor& editor) const {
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
};

struct TransformLayout {
  static constexpr std::string_view called = "transform_layout";
  static constexpr std::string_view doc =
      "Store an intermediate that `block` reads or writes at the indices that `index_map` gives. "
      "`buffer` is a name, (\"read\", position) or (\"write\", 0). Places that no element maps to "
      "hold `pad_value` if it is given, and never reach a result either way.";
  static constexpr size_t optional_count = 1;
  BlockRef block;
  BufferPick buffer;
  IndexMap index_map;
  std::optional<double> pad_value;
  TW_FIELDS(block, buffer, index_map, pad_value)

  void apply(Editor& editor) const {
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
      temp.layout = temp.layout.to.empty() ? index_map : after(temp.layout);
      if (!is_one_to_one(temp.layout, temp.buffer->shape, facts)) {
        refuse(stage,
               "the map may put two elements of '{}' in one place; use splits, fusions, "
               "permutations and shifts",
               tensor);
      }
      require_bounded(stage, temp, facts);
      if (pad_value) temp.pad_value = padding(stage, temp.buffer->dtype);
    });
  }

  IndexMap after(const IndexMap& first) const {
    Substitution values;
    for (size_t d = 0; d < first.to.size(); ++d)
      values.emplace_back(index_map.from[d], first.to[d]);
    IndexMap both = {first.from, substitute(index_map.to, values)};
    for (Expr& e : both.to) e = simplify(std::move(e));
    return both;
  }

  static void require_bounded(const Site* stage, const Temp& temp, Facts& facts) {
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

  Expr padding(const Site* stage, DType dtype) const {
    if (is_float(dtype)) return float_imm(dtype, *pad_value);
    const int64_t whole = std::abs(*pad_value) < 0x1p53 ? static_cast<int64_t>(*pad_value) : 0;
    if (static_cast<double>(wrap_to(dtype, whole)) != *pad_value) {
      refuse(stage, "the pad value {} is not a value of {}", *pad_value, name_of(dtype));
    }
    return int_imm(dtype, whole);
  }
};

struct RollingBuffer {
  static constexpr std::string_view called = "rolling_buffer";
  static constexpr std::string_view doc =
      "Where `block` is computed at a serial loop in windows that overlap, compute only the new "
      "rows of each window, and keep the others from the last iteration in a circular buffer.";
  BlockRef block;
  BufferIndex write_buffer_index;
  TW_FIELDS(block, write_buffer_index)

  void apply(Editor& editor) const {
    const Site* stage = editor.stage(block);
    // That the windows do slide is checked after this step and every later one.
    editor.edit_temp(written_buffer(stage, write_buffer_index), [&](Temp& temp) {
      if (!temp.layout.to.empty())
        refuse(stage, "'{}' has a transformed layout; choose one or the other", temp.buffer->name);
      temp.rolls = true;
    });
  }
};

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

struct PipelineFetch {
  static constexpr std::string_view called = "pipeline";
  static constexpr std::string_view doc =
      "Keep `depth` copies of the shared tensor that `block` writes at a serial loop, and fill "
      "those of later iterations while this one is read: 2 is double buffering. Plain copies are "
      "asynchronous where the GPU can do that, and the rest wait in registers.";
  static constexpr size_t optional_count = 1;
  BlockRef block;
  int64_t depth = 2;
  TW_FIELDS(block, depth)

  void apply(Editor& editor) const {
    const Site* stage = editor.stage(block);
    if (depth < 1 || depth > kDeepestPipeline) {
      refuse(stage, "the depth must be from 1 to {}, not {}", kDeepestPipeline, depth);
    }
    edit_staging(editor, stage, [&](Staging& s) { s.pipeline_depth = static_cast<int>(depth); });
    if (depth > 1) Editor::require(check_pipeline(editor.outline(), target_of(*stage->block)));
  }
};

struct SwizzleRows {
  static constexpr std::string_view called = "swizzle";
  static constexpr std::string_view doc =
      "Permute the 16-byte chunks in each row of the shared tensor that `block` writes, so that "
      "eight rows of a column lie in different banks. Unlike `storage_align`, it takes no room.";
  BlockRef block;
  TW_FIELDS(block)

  void apply(Editor& editor) const {
    edit_staging(editor, editor.stage(block), [](Staging& s) { s.swizzle = Swizzle::chunks; });
  }
};

}  // namespace

std::vector<Primitive> storage_primitives() {
  return define<SetScope, StorageAlign, TransformLayout, RollingBuffer, PipelineFetch,
                SwizzleRows>();
}

}  // namespace tw
