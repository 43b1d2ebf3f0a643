#include <cctype>

#include "ir/build.h"
#include "ir/rewrite.h"
#include "ir/verify.h"
#include "lower/gpu/passes.h"
#include "lower/passes.h"
#include "lower/pipeline.h"
#include "support/lists.h"

namespace tw::gpu {
namespace {

contract::Form lower_blocks(Func& func, const Target& target) {
  Pipeline pipeline(func);
  RegisterLayouts layouts;
  TW_RUN(drop_idle_blocks);
  TW_RUN(check_launches);
  TW_RUN(unclamp_divisors);
  TW_RUN(carry_in_place);
  TW_RUN(keep_unbounded_whole);
  TW_RUN(choose_scopes, layouts);
  TW_RUN(slide_windows);
  TW_RUN(roll_scans);
  TW_RUN(split_long_vectors, target);
  TW_RUN(separate_steps);
  TW_RUN(bind_limits, target);
  TW_RUN(lower_sorts, target);
  TW_RUN(accumulate_in_registers, target);
  TW_RUN(open_blocks);
  TW_RUN(merge_old_values);
  TW_RUN(separate_inner_tiles);
  TW_RUN(apply_register_layouts, layouts);
  TW_RUN(spread_fragments);
  TW_RUN(guard_empty_reads);
  TW_RUN(apply_layouts);
  TW_RUN(flatten_buffers);
  TW_RUN(drop_guards);
  // However small it is, what outlives a launch is in the memory of the device.
  for (Temp& temp : func.temps) temp.scope = Scope::global;
  return pipeline.form();
}

void lower_thread(ThreadCode& code, contract::Form form, const Target& target) {
  Pipeline pipeline(code.func, form | contract::kOneThread);
  const Var& lane = code.indices.at(static_cast<size_t>(ThreadAxis::thread_x));
  const auto is_one = [](const Expr& extent) { return is_const(extent, 1); };
  TW_RUN(pipeline_fetches, target);
  TW_RUN(simplify_body);
  if (!all_of(std::span(code.extents).last(3), is_one)) TW_RUN(place_barriers);
  TW_RUN(peel_tails);
  TW_RUN(unroll_register_loops);
  TW_RUN(narrow_loops);
  // A barrier has no condition, so none moves out past it.
  TW_RUN(hoist_guards);
  TW_RUN(simplify_body);
  TW_RUN(block_long_sums, target);
  TW_RUN(use_matrix_instructions, lane);
  TW_RUN(fence_products);
  TW_RUN(widen_accesses);
  TW_RUN(unroll_small_loops);
  TW_RUN(apply_swizzles, lane);
  TW_RUN(simplify_body);
}

std::string identifier(const std::string& name, size_t position) {
  std::string text = fmt::format("tw_{}_{}", name, position);
  std::ranges::replace_if(
      text, [](unsigned char c) { return c >= 128 || std::isalnum(c) == 0; }, '_');
  return text;
}

/// The tensor that a nest writes last, by which users know it.
std::string last_written(const Stmt& nest) {
  std::string name;
  visit<Store>(nest, [&](const Store& store) { name = store.buffer->name; });
  return name;
}

/// Moves each nest of `host` to a device function, and leaves its launch.
Func split_off_kernels(Func host, contract::Form form, const Target& target,
                       std::vector<DeviceFunc>& kernels) {
  std::vector<Stmt> launches;
  for (Stmt& nest : statements(std::exchange(host.body, {}))) {
    const std::string stage = last_written(nest);
    ThreadCode code = assign_threads(host, std::move(nest));
    lower_thread(code, form, target);
    const auto is_empty = [](const Expr& extent) { return as_int(extent).value_or(1) <= 0; };
    if (!code.func.body.defined() || any_of(code.extents, is_empty)) continue;
    DeviceFunc kernel =
        make_device_function(std::move(code), identifier(host.name, kernels.size()));
    kernel = fold_grid(order_grid_axes(std::move(kernel), *target.gpu), *target.gpu);
    check_limits(kernel, *target.gpu, stage);
    if (verification_enabled()) verify(kernel);
    launches.emplace_back(Launch{kernels.size(),
                                 mapped(kernel.params, [](const Param& p) { return p.buffer; }),
                                 context(ContextKind::stream)});
    kernels.push_back(std::move(kernel));
  }
  host.body = seq(std::move(launches));
  return host;
}

}  // namespace

LoweredKernel lower(Func func, const Target& target) {
  const contract::Form form = lower_blocks(func, target);
  LoweredKernel module = extract_constants(std::move(func));
  for (Func* host : {&module.prepare, &module.run}) {
    Pipeline pipeline(*host, form);
    TW_RUN(split_off_kernels, form, target, module.kernels);
    TW_RUN(plan_memory, target);
    TW_RUN(combine_context_calls);
  }
  return module;
}

}  // namespace tw::gpu
