#include "arith/elimination.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "support/integers.h"

namespace tw {
namespace {

constexpr size_t kMostRows = 128;
// Products of two entries, and their sums, are taken in 128 bits and kept only below this.
constexpr int64_t kLargestEntry = int64_t{1} << 62;

// About a fifth of a second.
constexpr int64_t kBudgetSteps = 20000000;

thread_local int64_t steps_left = std::numeric_limits<int64_t>::max();

using Row = std::vector<int64_t>;  // A factor for each unknown, then the constant.

class System {
 public:
  bool contradictory() const { return contradictory_; }

  void add(Row row) {
    steps_left -= std::ssize(rows_) + 4 * std::ssize(row);
    const auto factors_end = row.end() - 1;
    const int64_t divisor = std::accumulate(row.begin(), factors_end, int64_t{0},
                                            [](int64_t a, int64_t b) { return std::gcd(a, b); });
    if (divisor == 0) {
      contradictory_ = contradictory_ || row.back() < 0;
      return;
    }
    // Rounding the constant down is what uses that the unknowns are integers.
    if (divisor > 1) {
      for (int64_t& entry : row) entry = floor_div(entry, divisor);
    }
    for (Row& other : rows_) {
      if (!std::equal(row.begin(), factors_end, other.begin())) continue;
      other.back() = std::min(other.back(), row.back());
      return;
    }
    if (rows_.size() < kMostRows) rows_.push_back(std::move(row));
  }

  /// Removes one unknown. Returns false if none was left, or if that would take long.
  bool eliminate() {
    if (rows_.empty()) return false;
    const size_t column = cheapest_column();
    std::vector<Row> lower;
    std::vector<Row> upper;
    for (Row& row : std::exchange(rows_, {})) {
      if (row[column] == 0) {
        rows_.push_back(std::move(row));
      } else {
        (row[column] > 0 ? lower : upper).push_back(std::move(row));
      }
    }
    // The rows can multiply at every step, and a proof that needs so many is rare.
    if (lower.size() * upper.size() > kMostRows) return false;
    for (const Row& a : lower) {
      for (const Row& b : upper) add_combination(a, -b[column], b, a[column]);
    }
    return true;
  }

 private:
  /// Prefers an unknown whose elimination is exact over the integers, then one that makes few rows.
  size_t cheapest_column() const {
    size_t best = 0;
    int64_t best_cost = kLargestEntry;
    for (size_t column = 0; column + 1 < rows_[0].size(); ++column) {
      int64_t lower = 0;
      int64_t upper = 0;
      int64_t least = 0;
      int64_t most = 0;
      for (const Row& row : rows_) {
        lower += row[column] > 0 ? 1 : 0;
        upper += row[column] < 0 ? 1 : 0;
        least = std::min(least, row[column]);
        most = std::max(most, row[column]);
      }
      if (lower + upper == 0) continue;
      const bool exact = least >= -1 || most <= 1;
      const int64_t cost = lower * upper + (exact ? 0 : 1000);
      if (cost < best_cost) std::tie(best, best_cost) = std::pair(column, cost);
    }
    return best;
  }

  void add_combination(const Row& a, int64_t a_times, const Row& b, int64_t b_times) {
    __extension__ using Wide = __int128;
    const int64_t shared = std::gcd(a_times, b_times);
    Row row(a.size());
    for (size_t i = 0; i < row.size(); ++i) {
      const Wide entry = Wide{a[i]} * (a_times / shared) + Wide{b[i]} * (b_times / shared);
      // Dropping a constraint can only make the answer more cautious.
      if (entry > kLargestEntry || entry < -kLargestEntry) return;
      row[i] = static_cast<int64_t>(entry);
    }
    add(std::move(row));
  }

  std::vector<Row> rows_;
  bool contradictory_ = false;
};

}  // namespace

ProofBudget::ProofBudget() : outer_(std::exchange(steps_left, kBudgetSteps)) {}

ProofBudget::~ProofBudget() { steps_left = outer_; }

bool ProofBudget::is_spent() { return steps_left < 0; }

bool is_infeasible(const std::vector<Linear>& constraints) {
  std::vector<Expr> unknowns;
  for (const Linear& form : constraints) {
    for (const Linear::Term& term : form.terms) find_or_add(unknowns, term.atom);
  }
  System system;
  for (const Linear& form : constraints) {
    Row row(unknowns.size() + 1);
    for (const Linear::Term& term : form.terms) row[find_or_add(unknowns, term.atom)] = term.factor;
    row.back() = form.constant;
    system.add(std::move(row));
  }
  while (!system.contradictory() && system.eliminate()) {
  }
  return system.contradictory();
}

}  // namespace tw
