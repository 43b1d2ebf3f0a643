#include "lower/lower.h"

#include <cstdio>
#include <cstdlib>

#include "arith/simplify.h"
#include "ir/print.h"
#include "ir/verify.h"
#include "lower/passes.h"

namespace tw {
namespace {

Func simplify_body(Func func) {
  Facts facts(func);
  func.body = simplify(std::move(func.body), facts);
  return func;
}

/// Runs passes on one function, watching them if asked to.
class Pipeline {
 public:
  Pipeline(Func& func, const Target& target) : func_(func), target_(target) {}

  void run(const char* name, Func (*pass)(Func)) {
    func_ = pass(std::move(func_));
    watch(name);
  }

  void run(const char* name, Func (*pass)(Func, const Target&)) {
    func_ = pass(std::move(func_), target_);
    watch(name);
  }

 private:
  void watch(const char* name) {
    static const bool dumping = std::getenv("TILEWRIGHT_DUMP") != nullptr;
    if (dumping) {
      std::string text = to_string(func_);
      if (text != shown_) std::fprintf(stderr, "# after %s\n%s\n", name, text.c_str());
      shown_ = std::move(text);
    }
    if (verification_enabled()) verify(func_);
  }

  Func& func_;
  const Target& target_;
  std::string shown_;
};

}  // namespace

#define TW_RUN(pass) pipeline.run(#pass, pass)

Module lower(Func func, const Target& target) {
  {
    Pipeline pipeline(func, target);
    TW_RUN(slide_windows);
    TW_RUN(split_long_vectors);
    TW_RUN(lower_reductions);
    TW_RUN(open_blocks);
    TW_RUN(apply_layouts);
    TW_RUN(flatten_buffers);
    TW_RUN(simplify_body);
    TW_RUN(hoist_guards);
    TW_RUN(simplify_body);
    TW_RUN(specialize_tiles);
    TW_RUN(simplify_body);
    TW_RUN(hoist_guards);
    TW_RUN(simplify_body);
    TW_RUN(lower_intrinsics);
    TW_RUN(insert_prefetches);
    TW_RUN(transpose_tiles);
    TW_RUN(vectorize_loops);
    TW_RUN(unroll_loops);
    TW_RUN(simplify_body);
    TW_RUN(interleave_stores);
    TW_RUN(merge_prefetches);
    TW_RUN(form_teams);
  }
  Module module = extract_constants(std::move(func));
  for (Func* part : {&module.prepare, &module.run}) {
    Pipeline pipeline(*part, target);
    TW_RUN(plan_memory);
    TW_RUN(combine_context_calls);
  }
  return module;
}

#undef TW_RUN

}  // namespace tw
