#include "ir/rewrite.h"

#include <gtest/gtest.h>

#include "ir/build.h"
#include "ir/equal.h"
#include "ir/print.h"
#include "support/random.h"

namespace tw {
namespace {

const Var kX = new_var("x");
const Buffer kOut("out", DType::index, {100});

Expr random_expr(Random& random, int depth) {
  if (depth == 0) return random.chance(0.4) ? Expr(kX) : Expr(random.between(2, 9));
  Expr a = random_expr(random, depth - 1);
  Expr b = random_expr(random, static_cast<int>(random.below(depth)));
  return binary(random.chance(0.5) ? BinaryOp::add : BinaryOp::mul, std::move(a), std::move(b));
}

Stmt random_stmt(Random& random, int depth) {
  if (depth == 0) return Store{kOut, {random_expr(random, 1)}, random_expr(random, 3)};
  if (random.chance(0.5)) return Seq{{random_stmt(random, depth - 1), random_stmt(random, 0)}};
  return For{new_var("i"), random_expr(random, 1), LoopKind::serial,
             random_stmt(random, depth - 1)};
}

/// The addresses of all nodes but the leaves, in order.
std::vector<const void*> inner_addresses(const Stmt& root) {
  std::vector<const void*> addresses;
  visit_stmts(root, [&](const Stmt& s) { addresses.push_back(s.address()); });
  visit_exprs(root, [&](const Expr& e) {
    if (e.as<Binary>() != nullptr) addresses.push_back(e.address());
  });
  return addresses;
}

Stmt replace_x(Stmt tree) { return substitute(std::move(tree), {{kX, 77}}); }

template <class Family>
void expect_aliases_unchanged(uint64_t seed,
                              void (*each)(const Stmt&, FunctionRef<void(const Family&)>)) {
  const auto make = [&] {
    Random random(seed);
    return random_stmt(random, 4);
  };
  const std::string expected = to_string(replace_x(make()));
  for (int held = 0;; ++held) {
    Stmt tree = make();
    Family alias;
    int position = 0;
    each(tree, [&](const Family& node) {
      if (position++ == held) alias = node;
    });
    if (!alias.defined()) break;
    const std::string before = to_string(alias);
    EXPECT_EQ(to_string(replace_x(std::move(tree))), expected) << "seed " << seed;
    EXPECT_EQ(to_string(alias), before) << "seed " << seed << ", node " << held;
  }
}

TEST(CopyOnWrite, AnAliasAtAnyDepthNeverSeesAChange) {
  for (uint64_t seed = 0; seed < 25; ++seed) {
    expect_aliases_unchanged<Stmt>(seed, visit_stmts);
    expect_aliases_unchanged<Expr>(seed, visit_exprs);
  }
}

TEST(CopyOnWrite, ATreeThatIsMovedInKeepsItsAddresses) {
  Random random(1);
  Stmt tree = random_stmt(random, 5);
  const auto addresses = inner_addresses(tree);
  const MutationCounts before = mutation_counts();
  tree = replace_x(std::move(tree));
  EXPECT_FALSE(uses(tree, kX));
  EXPECT_EQ(inner_addresses(tree), addresses);
  EXPECT_GT(mutation_counts().in_place, before.in_place);
  EXPECT_EQ(mutation_counts().copied, before.copied);
}

TEST(CopyOnWrite, NoChangeGivesTheSameNode) {
  Random random(2);
  const Stmt tree = random_stmt(random, 5);
  EXPECT_TRUE(substitute(tree, {{new_var("absent"), 1}}).same_as(tree));
}

TEST(CopyOnWrite, AUniqueChildOfASharedParentIsShared) {
  const Stmt tree = Seq{{Store{kOut, {0}, kX + 1}, Store{kOut, {1}, Expr(5)}}};
  const std::vector<Stmt>& children = tree.as<Seq>()->stmts;
  ASSERT_TRUE(children[0].unique());
  const Stmt result = replace_x(tree);
  EXPECT_TRUE(uses(tree, kX));
  EXPECT_FALSE(result.as<Seq>()->stmts[0].same_as(children[0]));
  EXPECT_TRUE(result.as<Seq>()->stmts[1].same_as(children[1]));
}

TEST(CopyOnWrite, AThrowLeavesNoHoleThatCanBeSeen) {
  Random random(3);
  const Stmt kept = random_stmt(random, 3);
  const std::string before = to_string(kept);
  for (int allowed = 0; allowed < 12; ++allowed) {
    int calls = 0;
    const auto give_up = [&](const Expr& e) -> Expr {
      if (calls++ == allowed) fail("enough");
      return e.as<IntImm>() != nullptr ? Expr(0) : e;
    };
    EXPECT_THROW(rewrite_exprs(For{new_var("i"), 2, LoopKind::serial, kept}, give_up), Error);
    EXPECT_EQ(to_string(kept), before);
  }
}

TEST(CopyOnWrite, TakeAndEditCopyOnlyWhatIsShared) {
  Ref<For> loop(For{new_var("i"), 4, LoopKind::serial, Store{kOut, {0}, Expr(1)}});
  const Ref<For> alias = loop;
  loop.edit().kind = LoopKind::parallel;
  EXPECT_EQ(alias->kind, LoopKind::serial);
  const void* address = loop.address();
  loop.edit().extent = 8;
  EXPECT_EQ(loop.address(), address);
  EXPECT_FALSE(Ref<For>(alias).take().body.unique());
  EXPECT_TRUE(Ref<For>(For{new_var("i"), 4, LoopKind::serial, Store{kOut, {0}, Expr(1)}})
                  .take()
                  .body.unique());
}

TEST(Substitute, ReplacesAllAtOnce) {
  const Var y = new_var("y");
  EXPECT_EQ(to_string(substitute(kX - y, {{kX, y}, {y, kX}})), "y - x");
}

}  // namespace
}  // namespace tw
