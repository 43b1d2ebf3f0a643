#include "analysis/region.h"
#include "arith/simplify.h"
#include "ir/build.h"
#include "ir/rewrite.h"
#include "lower/buffers.h"
#include "lower/gpu/limits.h"
#include "lower/passes.h"
#include "lower/walks.h"
#include "support/lists.h"

namespace tw {
namespace {

// An intermediate this small is best left to the register allocator, whatever its scope.
constexpr int64_t kTinyBytes = 512;

/// Where the elements of a buffer go in its flat form.
struct Flat {
  Buffer buffer;
  std::vector<Expr> origin;
  std::vector<Expr> strides;
};

class Flattener {
 public:
  explicit Flattener(const Func& func) : facts_(func), homes_(temps_by_loop(func)) {}

  Func run(Func func) {
    func.body = rewrite_in_scope(std::move(func.body), facts_,
                                 [&](Stmt s) { return allocate_in(std::move(s)); });
    std::erase_if(func.temps, [&](const Temp& temp) { return flats_.contains(temp.buffer); });
    for (auto& [buffer, role] : func.params) {
      const std::vector<Expr> strides = own_strides(func, buffer);
      buffer = strides.empty() ? flatten({buffer}, whole_region(buffer->shape))
                               : flatten_strided(buffer, strides);
    }
    func.strided.clear();
    std::vector<Stmt> stmts;
    for (Temp& temp : func.temps) {
      const Buffer flat = flatten(temp, whole_region(temp.buffer->shape));
      stmts.push_back(padding(temp, flat));
      temp = {.buffer = flat,
              .scope = is_local(temp, flat) ? Scope::local : Scope::global,
              .per_call = temp.per_call};
    }
    stmts.push_back(std::move(func.body));
    func.body =
        rewrite_accesses(seq(std::move(stmts)), [&](Buffer& buffer, std::vector<Expr>* indices) {
          const auto found = flats_.find(buffer);
          if (found == flats_.end()) return;
          const Flat& flat = found->second;
          buffer = flat.buffer;
          if (indices == nullptr) return;
          Expr offset = 0;
          for (size_t d = 0; d < indices->size(); ++d)
            offset = offset + ((*indices)[d] - flat.origin[d]) * flat.strides[d];
          *indices = {offset};
        });
    return func;
  }

 private:
  Stmt allocate_in(Stmt s) {
    if (s.as<For>() == nullptr) return s;
    Ref<For> node(std::move(s));
    for (const Temp& temp : homes_[node->var->id]) {
      Stmt& body = node.edit().body;
      Region region = written_region(body, temp.buffer);
      // Its memory is as large as it can ever need, and matrix instructions need fixed rows.
      for (size_t d = 1; temp.scope == Scope::shared && d < region.size(); ++d) {
        if (const auto most = gpu::tile_bound(region[d].extent, facts_)) region[d].extent = *most;
      }
      const Buffer flat = flatten(temp, region);
      body = Allocate{.buffer = flat,
                      .arena = is_local(temp, flat) ? Expr() : context(ContextKind::call_arena),
                      .body = seq({padding(temp, flat), std::move(body)}),
                      .shared = temp.scope == Scope::shared,
                      .staging = temp.staging,
                      .row_length = temp.scope == Scope::shared ? row_length(temp.buffer) : 0};
    }
    return node;
  }

  /// A legal schedule reads nothing that the same iteration did not write, so the stores say how
  /// much memory an iteration needs.
  Region written_region(const Stmt& body, const Buffer& buffer) {
    std::vector<std::optional<Range>> ranges;
    std::vector<Iterator> loops;
    const auto search = [&](const auto& self, const Stmt& s) -> void {
      if (const auto* store = s.as<Store>(); store != nullptr && store->buffer == buffer) {
        for (size_t d = 0; d < store->indices.size(); ++d) {
          const auto range = range_of(store->indices[d], loops, facts_);
          if (ranges.size() == d) {
            ranges.push_back(range);
          } else {
            ranges[d] = range && ranges[d] ? hull(*ranges[d], *range, facts_) : std::nullopt;
          }
        }
      }
      const auto* loop = s.as<For>();
      if (loop != nullptr) loops.push_back({loop->var, loop->extent});
      each_child(s, [&](const Stmt& child) { self(self, child); });
      if (loop != nullptr) loops.pop_back();
    };
    search(search, body);
    Region region;
    for (size_t d = 0; d < ranges.size(); ++d) {
      region.push_back(clipped(ranges[d], buffer->shape[d], facts_));
    }
    return region;
  }

  Buffer flatten(const Temp& temp, const Region& region) {
    Flat flat{.strides = std::vector<Expr>(region.size())};
    Expr size = 1;
    for (size_t d = region.size(); d-- > 0;) {
      for (const auto& [dimension, factor, offset] : temp.alignments) {
        if (dimension == static_cast<int64_t>(d)) size = size + floor_mod(offset - size, factor);
      }
      flat.strides[d] = simplify(size);
      size = flat.strides[d] * region[d].extent;
    }
    flat.origin = mapped(region, [](const Range& range) { return range.min; });
    flat.buffer = Buffer(temp.buffer->name, temp.buffer->dtype, {simplify(size)});
    return (flats_[temp.buffer] = std::move(flat)).buffer;
  }

  /// The result reaches from the lowest element to the highest, so no read goes past either.
  Buffer flatten_strided(const Buffer& param, const std::vector<Expr>& strides) {
    Flat flat;
    Expr size = 1;
    for (size_t d = 0; d < strides.size(); ++d) {
      const Expr& stride = flat.strides.emplace_back(simplify(strides[d]));
      const Expr last = param->shape[d] - 1;
      const bool is_reversed = as_int(stride).value_or(0) < 0;
      flat.origin.push_back(is_reversed ? last : 0);
      size = is_reversed ? size - last * stride : size + last * stride;
    }
    flat.buffer = Buffer(param->name, param->dtype, {simplify(size)});
    return (flats_[param] = std::move(flat)).buffer;
  }

  /// 0 if there are no rows, or their length is open.
  int64_t row_length(const Buffer& buffer) const {
    int64_t length = 0;
    for (const Expr& stride : flats_.at(buffer).strides) {
      if (!is_const(stride, 1)) length = as_int(stride).value_or(0);
    }
    return length;
  }

  static bool is_local(const Temp& temp, const Buffer& flat) {
    return temp.scope == Scope::local ||
           as_int(flat->shape[0]).value_or(kMaxExtent) <= kTinyBytes / size_of(flat->dtype);
  }

  static Stmt padding(const Temp& temp, const Buffer& flat) {
    if (!temp.pad_value.defined()) return {};
    const Var place = new_var("pad");
    return For{place, flat->shape[0], LoopKind::serial, Store{flat, {place}, temp.pad_value}};
  }

  Facts facts_;
  std::map<uint64_t, std::vector<Temp>> homes_;
  std::map<Buffer, Flat> flats_;
};

}  // namespace

Func flatten_buffers(Func func) {
  Flattener flattener(func);
  return flattener.run(std::move(func));
}

}  // namespace tw
