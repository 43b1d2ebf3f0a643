#include "lower/lower.h"

#include "ir/intrinsic.h"
#include "ir/rewrite.h"
#include "lower/gpu/passes.h"
#include "lower/passes.h"
#include "lower/pipeline.h"
#include "support/lists.h"

namespace tw {
namespace {

contract::Form lower_loops(Func& func, const Target& target, std::vector<std::string>& unused) {
  Pipeline pipeline(func);
  TW_RUN(drop_idle_blocks);
  TW_RUN(slide_windows);
  TW_RUN(roll_scans);
  TW_RUN(split_long_vectors, target);
  TW_RUN(bind_limits, target);
  TW_RUN(split_edges);
  TW_RUN(lower_sorts, target);
  TW_RUN(lower_reductions);
  TW_RUN(open_blocks);
  TW_RUN(merge_old_values);
  TW_RUN(pad_open_rows);
  TW_RUN(apply_layouts);
  TW_RUN(flatten_buffers);
  TW_RUN(simplify_body);
  TW_RUN(clear_quotients);
  TW_RUN(narrow_loops);
  TW_RUN(hoist_guards);
  TW_RUN(simplify_body);
  TW_RUN(name_task_indices);
  TW_RUN(specialize_tiles);
  TW_RUN(simplify_body);
  TW_RUN(hoist_guards);
  TW_RUN(simplify_body);
  TW_RUN(roll_edges);
  TW_RUN(lower_intrinsics);
  visit<For>(func.body, [&](const For& loop) {
    if (loop.intrinsic != nullptr) add_once(unused, loop.intrinsic->name);
  });
  TW_RUN(insert_prefetches);
  TW_RUN(block_long_sums, target);
  TW_RUN(transpose_tiles);
  TW_RUN(vectorize_loops);
  TW_RUN(skip_idle_vectors);
  TW_RUN(unroll_loops);
  TW_RUN(simplify_body);
  TW_RUN(shuffle_loads);
  TW_RUN(interleave_stores);
  TW_RUN(narrow_indices);
  TW_RUN(merge_prefetches, target);
  TW_RUN(hoist_lookups);
  TW_RUN(merge_choices);
  TW_RUN(speculate_reads);
  TW_RUN(deinterleave_loads);
  TW_RUN(hold_tiles);
  TW_RUN(form_teams, target);
  return pipeline.form();
}

LoweredKernel lower_for_cpu(Func func, const Target& target, std::vector<std::string>& unused) {
  const contract::Form form = lower_loops(func, target, unused);
  LoweredKernel module = extract_constants(std::move(func));
  for (Func* part : {&module.prepare, &module.run}) {
    Pipeline pipeline(*part, form);
    TW_RUN(plan_memory, target);
    TW_RUN(combine_context_calls);
  }
  return module;
}

}  // namespace

LoweredKernel lower(Func func, const Target& target) {
  std::vector<std::string> unused;
  return lower(std::move(func), target, unused);
}

LoweredKernel lower(Func func, const Target& target, std::vector<std::string>& unused) {
  const std::vector<Var> endless = endless_loops(func);
  LoweredKernel module = target.gpu ? gpu::lower(std::move(func), target)
                                    : lower_for_cpu(std::move(func), target, unused);
  require_narrowed(endless, module.prepare.body);
  require_narrowed(endless, module.run.body);
  for (const auto& kernel : module.kernels) require_narrowed(endless, kernel.body);
  return module;
}

}  // namespace tw
