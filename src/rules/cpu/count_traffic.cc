// A loop fetches what it touches just once if one iteration's data fits the cache. If not, each
// iteration fetches its own.
#include <algorithm>
#include <cmath>
#include <map>
#include <utility>
#include <vector>

#include "arith/linear.h"
#include "ir/build.h"
#include "ir/intrinsic.h"
#include "ir/rewrite.h"
#include "rules/cpu/executed_work.h"
#include "rules/profile.h"
#include "support/lists.h"

namespace tw {
namespace {

constexpr double kLineBytes = 64;
/// A working set starts to lose lines at this share of a cache.
constexpr double kUsableShare = 0.8;
constexpr double kRareBranch = 0.1;

/// Accesses of one buffer that move alike with the loops around them.
struct Walk {
  Buffer buffer;
  Linear moving;  ///< The offset in elements, less a constant.
  double lo;      ///< The span of the rest, in bytes.
  double hi;
  double bytes;  ///< What is touched of that span.
};

struct Touched {
  std::vector<Walk> walks;
  double fetched = 0;
};

class TrafficCounter {
 public:
  TrafficCounter(IndexValues& values, double capacity) : values_(values), capacity_(capacity) {}

  double bytes_of(const Stmt& nest) {
    Touched all;
    add(nest, all);
    return footprint(all.walks) <= capacity_ ? 0 : all.fetched;
  }

 private:
  double footprint(const std::vector<Walk>& walks) const {
    std::map<Buffer, double> largest;
    for (const Walk& walk : walks) {
      double& bytes = largest[walk.buffer];
      bytes = std::max({bytes, walk.bytes, kLineBytes});
    }
    double total = 0;
    for (const auto& [buffer, bytes] : largest) total += std::min(bytes, size_in_bytes(buffer));
    return total;
  }

  double size_in_bytes(const Buffer& buffer) const {
    return real(values_.of(buffer->shape[0]).value_or(kMaxExtent)) * size_of(buffer->dtype);
  }

  static void merge(std::vector<Walk>& walks, const Walk& walk) {
    const auto known = std::ranges::find_if(walks, [&](const Walk& other) {
      return other.buffer == walk.buffer && other.moving == walk.moving;
    });
    if (known == walks.end()) {
      walks.push_back(walk);
      return;
    }
    const bool repeats = known->lo == walk.lo || known->hi == walk.hi;
    known->lo = std::min(known->lo, walk.lo);
    known->hi = std::max(known->hi, walk.hi);
    known->bytes = repeats ? std::max(known->bytes, walk.bytes)
                           : std::min(known->bytes + walk.bytes, known->hi - known->lo);
  }

  void add_access(const Buffer& buffer, const Expr& index, Touched& into) const {
    const auto* lanes = index.as<Ramp>();
    const Expr first = substitute(lanes != nullptr ? lanes->base : index, lets_);
    const double size = size_of(buffer->dtype);
    Walk walk = {buffer};
    if (first.lanes() == 1) {
      walk.moving = Linear(first);
    } else {
      walk.moving.terms = {{first, 1}};
    }
    const double step = lanes != nullptr
                            ? real(std::abs(values_.of(lanes->stride).value_or(1))) * size
                            : kLineBytes;
    walk.lo = real(std::exchange(walk.moving.constant, 0)) * size;
    walk.hi = walk.lo + step * (index.lanes() - 1) + size;
    walk.bytes = std::min(walk.hi - walk.lo, kLineBytes * index.lanes());
    merge(into.walks, walk);
  }

  void add_loop(const For& loop, Touched& into) {
    const int64_t count = values_.trips(loop.extent);
    if (count == 0) return;
    const double trips = real(count);
    values_.set(loop.var, count / 2);
    Touched body;
    add(loop.body, body);
    const double once = footprint(body.walks);
    std::vector<Walk> walks;
    for (Walk walk : body.walks) {
      const double step = real(walk.moving.factor_of(loop.var)) * size_of(walk.buffer->dtype);
      walk.moving.add(loop.var, -walk.moving.factor_of(loop.var));
      const bool jumps = any_of(
          walk.moving.terms, [&](const Linear::Term& term) { return uses(term.atom, loop.var); });
      const double apart = std::max(walk.bytes, kLineBytes) * trips;
      (step < 0 ? walk.lo : walk.hi) += step * (trips - 1);
      if (jumps) walk.hi = walk.lo + size_in_bytes(walk.buffer);
      if (jumps || step != 0) walk.bytes = std::min(apart, walk.hi - walk.lo);
      merge(walks, walk);
    }
    into.fetched += once <= capacity_ ? footprint(walks) : trips * std::max(body.fetched, once);
    for (const Walk& walk : walks) merge(into.walks, walk);
  }

  void add(const Stmt& s, Touched& into) {
    if (!s.defined() || s.as<Prefetch>() != nullptr) return;
    if (const auto* loop = s.as<For>()) {
      add_loop(*loop, into);
      return;
    }
    if (const auto* branch = s.as<If>()) {
      const double chance = values_.chance_of(branch->condition);
      // One point of a loop says nothing of how often a condition on it holds.
      const bool fails = chance < kRareBranch && (chance > 0 || branch->else_body.defined());
      add(fails ? branch->else_body : branch->then_body, into);
      return;
    }
    if (const auto* let = s.as<Let>(); let != nullptr && let->value.type() == DType::index) {
      values_.set(let->var, values_.of(let->value));
      lets_.emplace_back(let->var, substitute(let->value, lets_));
    }
    if (const auto* store = s.as<Store>()) {
      add_access(store->buffer, store->indices[0], into);
      visit<Load>(store->value,
                  [&](const Load& read) { add_access(read.buffer, read.indices[0], into); });
    }
    if (const auto* step = s.as<TileStep>(); step != nullptr && step->first.defined()) {
      const Load& first = *step->first.as<Load>();
      const auto rows = static_cast<int>(step->intrinsic->tiles->rows);
      add_access(first.buffer, ramp(first.indices[0], step->stride, rows), into);
    }
    each_child(s, [&](const Stmt& child) { add(child, into); });
  }

  IndexValues& values_;
  double capacity_;
  Substitution lets_;
};

}  // namespace

double count_traffic(const Stmt& nest, IndexValues& values, int64_t capacity) {
  return TrafficCounter(values, kUsableShare * real(capacity)).bytes_of(nest);
}

}  // namespace tw
