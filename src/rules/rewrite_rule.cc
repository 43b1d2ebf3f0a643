#include "rules/rewrite_rule.h"

#include "program/rewrites/rewrites.h"
#include "support/error.h"

namespace tw {
namespace {

/// In a product with fewer terms for each element, the additions surely cost more than they save.
constexpr int64_t kLeastStrassenTerms = 100;
/// With this many they cost less.
constexpr int64_t kPayingStrassenTerms = 250;

void offer_strassen(Script& script) {
  if (!can_rewrite(script, "strassen", kLeastStrassenTerms)) return;
  const bool pays = can_rewrite(script, "strassen", kPayingStrassenTerms);
  if (script.decide_whether("strassen", pays, Affects::packing))
    script.apply<prim::Rewrite>("strassen", pays ? kPayingStrassenTerms : kLeastStrassenTerms);
}

}  // namespace

bool can_rewrite(Script& script, const std::string& name, int64_t size) {
  const program::Rewrite& rewrite = *program::find_rewrite(name);
  if (script.instance() == nullptr || rewrite.arithmetic > script.arithmetic()) return false;
  // Most suit no kernel, and a refusal takes far longer than that answer.
  bool suits = false;
  try {
    suits = rewritten(*script.instance(), rewrite, size).has_value();
  } catch (const Error&) {
    return false;  // The arithmetic of its indices would overflow.
  }
  return suits && script.would_accept([&] { script.apply<prim::Rewrite>(name, size); });
}

void rewrite_program(Script& script) {
  const auto prefer = [&](const std::string& name) {
    if (can_rewrite(script, name) && script.decide_whether(name, true, Affects::packing))
      script.apply<prim::Rewrite>(name);
  };
  const auto price = [&](const std::string& name, bool is_likely = true) {
    if (can_rewrite(script, name) &&
        script.decide_by_price(name, {is_likely ? 1 : 0, is_likely ? 0 : 1}, Affects::packing)
                .value != 0)
      script.apply<prim::Rewrite>(name);
  };
  // A GPU has threads for all the work that the others save, and no price to choose by.
  const bool is_processor = !script.target().gpu;
  if (is_processor && can_rewrite(script, "follow_operands")) {
    const int64_t way = script.decide_by_price("axes", {1, 2, 0}, Affects::packing).value;
    if (way != 0) script.apply<prim::Rewrite>(way == 1 ? "follow_operands" : "follow_readers");
  }
  prefer("gather_scatters");
  prefer("solve_equations");
  if (is_processor) {
    price("put_channels_last");
    prefer("separate_scatters");
    prefer("read_picked_terms");
    price("skip_unread_elements");
    prefer("write_out_ranks");
    prefer("count_ranks");
    prefer("stack_groups");
    prefer("skip_masked_scores");
  }
  prefer("share_reductions");
  prefer("open_conditions");
  prefer("split_phases");
  if (is_processor) {
    price("reduce_over_windows");
    price("scan_running_sums");
    price("use_symmetry");
    if (can_rewrite(script, "group_rows")) {
      const Decided block = script.decide("group_rows", 16, {0, 8, 24, 32, 48}, Affects::packing);
      if (block.value > 0) script.apply<prim::Rewrite>("group_rows", block.operand());
    }
  }
  prefer("rebracket_products");
  prefer("order_contractions");
  if (is_processor) {
    price("split_long_windows");
    price("hoist_invariants");
    prefer("separate_decoding");
    price("put_points_last", /*is_likely=*/false);
    price("narrow_integers");
  }
  prefer("merge_rows");
  if (is_processor) offer_strassen(script);
  prefer("wavefronts");
}

}  // namespace tw
