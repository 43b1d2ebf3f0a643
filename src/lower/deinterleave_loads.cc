#include <algorithm>
#include <bit>
#include <numeric>
#include <optional>
#include <set>

#include "arith/linear.h"
#include "ir/build.h"
#include "ir/equal.h"
#include "ir/rewrite.h"
#include "lower/passes.h"
#include "lower/vectors.h"

namespace tw {
namespace {

/// Strided loads of one buffer that differ by constants: the fields of the same records.
struct Records {
  Buffer buffer;
  Linear start;
  Expr stride;
  int lanes;
  std::set<int64_t> fields;

  bool has_places_of(const Records& other) const {
    return buffer == other.buffer && start == other.start && equal(stride, other.stride) &&
           lanes == other.lanes;
  }
};

std::optional<Records> records_of(const Load& read) {
  const auto* steps = read.indices[0].as<Ramp>();
  const int lanes = read.indices[0].lanes();
  if (steps == nullptr || read.mask.defined() || has_node<Load>(read.indices[0]) ||
      !std::has_single_bit(static_cast<unsigned>(lanes)) ||
      std::abs(as_int(steps->stride).value_or(kShuffledStride)) < kShuffledStride) {
    return std::nullopt;
  }
  Linear start(steps->base);
  const int64_t field = std::exchange(start.constant, 0);
  return Records{read.buffer, std::move(start), steps->stride, lanes, {field}};
}

bool is_straight(const Stmt& s) {
  // The copies of an unrolled loop give one name to different subscripts.
  if (const auto* let = s.as<Let>()) return let->var.type() != DType::index;
  return s.as<Seq>() != nullptr || s.as<Store>() != nullptr;
}

/// Statements of which all run if one does, with the loops and branches among them left out.
class StraightCode {
 public:
  explicit StraightCode(const Stmt& s) { collect(s); }

  Stmt rewritten(Stmt s) const {
    const bool is_own = is_straight(s);
    return map_children(
        std::move(s),
        [&](Stmt child) {
          return is_own ? rewritten(std::move(child)) : StraightCode(child).rewritten(child);
        },
        [&](Expr e) {
          if (all_.empty()) return e;
          return rewrite<Load>(std::move(e), [&](Ref<Load> read) { return transposed(read); });
        });
  }

 private:
  void collect(const Stmt& s) {
    if (!is_straight(s)) return;
    if (const auto* store = s.as<Store>()) written_.insert(store->buffer);
    each_child(s, [&](const Stmt& child) { collect(child); }, [&](const Expr& e) { collect(e); });
  }

  void collect(const Expr& e) {
    // What a scalar condition does not choose may lie outside its buffer.
    const auto* choice = e.as<Select>();
    if (e.lanes() == 1 || (choice != nullptr && choice->condition.lanes() == 1)) return;
    each_child(e, [&](const Expr& child) { collect(child); });
    const auto own = e.as<Load>() != nullptr ? records_of(*e.as<Load>()) : std::nullopt;
    if (!own) return;
    const auto known =
        std::ranges::find_if(all_, [&](const Records& each) { return each.has_places_of(*own); });
    if (known == all_.end()) {
      all_.push_back(*own);
    } else {
      known->fields.insert(*own->fields.begin());
    }
  }

  /// The fields of one run make the same loads and mostly the same shuffles, which LLVM then
  /// shares.
  Expr transposed(const Ref<Load>& read) const {
    const auto own = records_of(*read);
    if (!own || written_.contains(read->buffer)) return read;
    const auto known =
        std::ranges::find_if(all_, [&](const Records& each) { return each.has_places_of(*own); });
    const int64_t field = *own->fields.begin();
    if (known == all_.end() || !known->fields.contains(field)) return read;
    // Nothing is read before the first field or past the last.
    const int run = group_lanes(Type(read->buffer->dtype, own->lanes));
    const int64_t least = *known->fields.begin();
    const int64_t last_run = *known->fields.rbegin() + 1 - run;
    if (last_run < least) return read;
    const int64_t first = std::min(field - (field - least) % run, last_run);
    if (std::distance(known->fields.lower_bound(first), known->fields.lower_bound(first + run)) < 2)
      return read;

    std::vector<int> in_order(own->lanes);
    std::iota(in_order.begin(), in_order.end(), 0);
    std::vector<Expr> rows;
    for (int row = 0; row < run; ++row) {
      std::vector<Expr> pieces;
      for (int lane = row; lane < own->lanes; lane += run) {
        const Linear place = own->start + Linear(own->stride) * lane + first;
        pieces.push_back(load(read->buffer, {ramp(place.to_expr(), 1, run)}));
      }
      rows.push_back(pieces.size() == 1 ? pieces[0] : shuffle_all(std::move(pieces), in_order));
    }
    return transpose_squares(std::move(rows), 1, [](Expr e) { return e; })[field - first];
  }

  std::vector<Records> all_;
  std::set<Buffer> written_;
};

}  // namespace

Func deinterleave_loads(Func func) {
  func.body = StraightCode(func.body).rewritten(func.body);
  return func;
}

}  // namespace tw
