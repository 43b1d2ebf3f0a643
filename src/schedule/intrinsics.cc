#include "schedule/intrinsics.h"

#include <cmath>
#include <deque>
#include <mutex>

#include "analysis/blocks.h"
#include "front/lang/source.h"
#include "ir/build.h"
#include "ir/print.h"
#include "support/lists.h"

namespace tw {
namespace {

// An operand is one vector, which the compiler takes apart lane by lane.
constexpr int64_t kMostElements = 1024;
constexpr int64_t kLongestAxis = 64;
constexpr size_t kMostAxes = 4;

struct Registry {
  Registry() {
    for (const IntrinsicText& text : builtin_intrinsics()) all.push_back(parse_intrinsic(text));
  }

  const Intrinsic* find(std::string_view name) const {
    const auto found = std::ranges::find(all, name, &Intrinsic::name);
    return found == all.end() ? nullptr : &*found;
  }

  std::mutex mutex;
  std::deque<Intrinsic> all;  // Whose addresses last.
};

/// It is never destroyed, since schedules may outlive any other static object.
Registry& registry() {
  static auto* const instance = new Registry;
  return *instance;
}

[[noreturn]] void reject(const std::string& name, const std::string& rule) {
  fail("the description of the intrinsic '{}' must {}", name, rule);
}

void check_operand(const Intrinsic& intrinsic, const Buffer& operand) {
  const Block& stage = *intrinsic.stage;
  const auto reads = loads_of(stage, operand);
  if (reads.size() != 1) reject(intrinsic.name, fmt::format("read '{}' once", operand->name));
  std::vector<const Axis*> seen;
  int64_t elements = 1;
  for (const Expr& index : reads[0]->indices) {
    const auto axis =
        std::ranges::find_if(stage.axes, [&](const Axis& a) { return a.var.same_as(index); });
    if (axis == stage.axes.end() || contains(seen, &*axis) ||
        as_int(axis->extent) != as_int(operand->shape[seen.size()])) {
      reject(
          intrinsic.name,
          fmt::format("read all of '{}', with a different axis as each subscript", operand->name));
    }
    seen.push_back(&*axis);
    elements *= *as_int(axis->extent);
  }
  if (seen.empty() || elements > kMostElements || operand->dtype == DType::boolean) {
    reject(intrinsic.name,
           fmt::format("give '{}' from 2 to {} numbers", operand->name, kMostElements));
  }
}

}  // namespace

Intrinsic parse_intrinsic(const IntrinsicText& text) {
  const Func func = KernelSource::parse(text.description, "<intrinsic>").instantiate();
  const Outline outline(func);
  const Sites stages = outline.stages();
  if (stages.size() != 1 || !reduces(*stages[0]->block) ||
      target_of(*stages[0]->block)->shape.empty())
    reject(func.name, "be one reduction, to a tensor of a type that it accumulates in");
  Intrinsic intrinsic = {func.name,
                         Ref<Block>(*stages[0]->stmt),
                         {},
                         text.llvm,
                         text.features,
                         text.cost,
                         text.flushes_subnormals,
                         text.ptx,
                         text.fragments,
                         text.limit,
                         text.steps,
                         text.tiles};
  const auto is_short = [](const Axis& axis) {
    const int64_t extent = as_int(axis.extent).value_or(0);
    return extent > 1 && extent <= kLongestAxis;
  };
  const std::vector<Axis>& axes = intrinsic.stage->axes;
  if (axes.size() > kMostAxes || axes.size() == intrinsic.rank() || !all_of(axes, is_short)) {
    reject(func.name, fmt::format("have at most {} axes, each of a fixed extent from 2 to {}",
                                  kMostAxes, kLongestAxis));
  }
  for (const Param& param : func.params) {
    if (param.role != ParamRole::input) continue;
    check_operand(intrinsic, param.buffer);
    intrinsic.operands.push_back(param.buffer);
  }
  const Expr rest = rewrite<Load>(store_of(*intrinsic.stage).value, [](const Ref<Load>& read) {
    return load(Buffer("", read.dtype(), {}), {});
  });
  if (!variables_of(rest).empty()) reject(func.name, "use its axes only as subscripts");
  if (!std::isfinite(text.cost) || text.cost <= 0)
    fail("the cost of the intrinsic '{}' must be a positive number, not {}", func.name, text.cost);
  return intrinsic;
}

void register_intrinsic(Intrinsic intrinsic) {
  const std::scoped_lock lock(registry().mutex);
  const Intrinsic* known = registry().find(intrinsic.name);
  if (known == nullptr) {
    registry().all.push_back(std::move(intrinsic));
    return;
  }
  const auto meaning = [](const Intrinsic& i) {
    return std::tuple(to_string(Stmt(i.stage)), i.llvm, i.features, i.cost, i.flushes_subnormals);
  };
  if (meaning(*known) != meaning(intrinsic))
    fail("there is already a different intrinsic named '{}'; choose another name", known->name);
}

const Intrinsic* find_intrinsic(std::string_view name) {
  const std::scoped_lock lock(registry().mutex);
  return registry().find(name);
}

std::vector<const Intrinsic*> intrinsics_for(const Target& target) {
  const std::scoped_lock lock(registry().mutex);
  std::vector<const Intrinsic*> found;
  for (const Intrinsic& intrinsic : registry().all) {
    const auto is_there = [&](const std::string& feature) { return has_feature(target, feature); };
    const bool suits = target.gpu ? !intrinsic.ptx.empty() && target.gpu->has_tensor_cores()
                                  : !intrinsic.llvm.empty();
    if (suits && all_of(intrinsic.features, is_there)) found.push_back(&intrinsic);
  }
  return found;
}

}  // namespace tw
