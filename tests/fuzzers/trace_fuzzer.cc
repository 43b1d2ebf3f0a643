// Any text is either refused with an `Error`, or is a trace that survives JSON, and whose replay is
// either refused, changing nothing, or gives well-formed IR.
#include "front/lang/source.h"
#include "ir/verify.h"
#include "schedule/schedule.h"
#include "support/error.h"

namespace {

// The seeds in seeds.py schedule this kernel.
constexpr const char* kKernel = R"(
kernel layer(x: f32[M, K], w: f32[K, N]) -> (y: f32[M, N]) {
  a[i < M, k < K] = 2 * x[i, k];
  c[i < M, j < N] = sum(a[i, k] * w[k, j] for k < K);
  y[i, j] = relu(c[i, j]);
})";

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const tw::Func plain =
      tw::KernelSource::parse(kKernel).instantiate({{"M", 7}, {"N", 32}, {"K", 12}}, {"w"});

  tw::Trace trace;
  try {
    trace = tw::Trace::from_json({reinterpret_cast<const char*>(data), size});
  } catch (const tw::Error&) {
    return 0;
  }
  const std::string json = trace.to_json();
  TW_CHECK(tw::Trace::from_json(json).to_json() == json);

  tw::Schedule schedule(plain, tw::Target{});
  try {
    schedule.replay(trace);
  } catch (const tw::Error&) {
    TW_CHECK(schedule.trace().steps.empty());
  }
  tw::verify(schedule.func());
  return 0;
}
