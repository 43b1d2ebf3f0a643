#include "differential/examine.h"

#include <cmath>
#include <cstring>

#include "analysis/conditions.h"
#include "analysis/outline.h"
#include "codegen/host.h"
#include "differential/data.h"
#include "differential/simulator.h"
#include "interp/interpret.h"
#include "interp/reference.h"
#include "interp/scalar.h"
#include "ir/equal.h"
#include "ir/verify.h"
#include "lower/lower.h"
#include "plan/interpreted.h"
#include "plan/loaded_plan.h"
#include "plan/lone_code.h"
#include "portable_intrinsics.h"
#include "runtime/tensor.h"
#include "schedule/catalog.h"
#include "support/lists.h"
#include "support/random.h"

namespace tw::differential {
namespace {

// A chain of 128 equal terms can be off by 32 roundings, and a schedule may nest a few.
constexpr double kLongSumRoundings = 96;

std::vector<TensorView> views_of(const std::vector<Tensor>& tensors) {
  return mapped(tensors, [](const Tensor& tensor) { return tensor.view(); });
}

std::vector<void*> addresses_of(const std::vector<Tensor>& tensors) {
  return mapped(tensors, [](const Tensor& tensor) -> void* { return tensor.data(); });
}

/// A program's data, and its right results.
class Oracle {
 public:
  Oracle(const Program& program, const Func& plain, Tally& tally)
      : program_(program),
        plain_(plain),
        tally_(tally),
        random_(program.seed),
        sizes_(mapped(plain.sizes, [&](const Size& s) { return program.sizes.at(s.var->name); })),
        given_(draw_data(program, plain, sizes_, random_)),
        expected_(
            mapped(given_, [](const Tensor& tensor) { return Tensor::copy_of(tensor.view()); })),
        reference_(plain, views_of(given_), sizes_) {
    interpret(plain, views_of(expected_), sizes_);
    // The two references share little but the scalar operations, so each vouches for the other.
    for (size_t param = 0; param < expected_.size(); ++param) {
      if (!is_output(param) || expected_[param].size() == 0) continue;
      for (int sample = 0; sample < 4; ++sample) {
        require_within_bound(param, expected_[param],
                             static_cast<int64_t>(random_.below(expected_[param].size())));
      }
    }
  }

  const std::vector<int64_t>& sizes() const { return sizes_; }

  /// The inputs, and poisoned outputs.
  std::vector<Tensor> arguments(Placement placement) const {
    std::vector<Tensor> tensors;
    for (const Tensor& tensor : given_) {
      const bool poisons = !is_given(plain_.params[tensors.size()].role) && tensor.bytes() > 0;
      tensors.push_back(Tensor::copy_of(tensor.view(), placement));
      const int poison = placement == Placement::after_guard ? 0xa5 : 0x5b;
      if (poisons) std::memset(tensors.back().data(), poison, tensor.bytes());
    }
    return tensors;
  }

  void require_right(const std::vector<Tensor>& tensors) {
    for (size_t param = 0; param < tensors.size(); ++param) {
      const Tensor& actual = tensors[param];
      const int64_t width = size_of(actual.dtype());
      if (is_output(param)) tally_.elements += actual.size();
      for (int64_t at = 0; at < actual.size(); ++at) {
        if (std::memcmp(actual.data() + at * width, expected_[param].data() + at * width, width) ==
            0) {
          continue;
        }
        if (!is_output(param)) internal_error("the input '{}' was changed", name_of(param));
        if (!require_within_bound(param, actual, at)) ++tally_.undecided;
      }
    }
  }

 private:
  bool is_output(size_t param) const { return is_written(plain_.params[param].role); }
  const std::string& name_of(size_t param) const { return plain_.params[param].buffer->name; }
  bool must_be_zero(size_t param) const {
    return any_of(program_.tensors,
                  [&](const TensorText& t) { return t.is_zero && t.name == name_of(param); });
  }

  /// Returns whether there was a bound.
  bool require_within_bound(size_t param, const Tensor& tensor, int64_t at) {
    Reference::Point point = must_be_zero(param) ? Reference::Point{} : reference_.at(param, at);
    if (must_be_zero(param) && std::isnan(tensor.get(at))) return true;
    if (program_.data == Data::level) {
      // The reference's own sum of doubles drifts, and the interpreter's does not.
      const bool is_double = tensor.dtype() == DType::f64;
      if (is_double) point.value = expected_[param].get(at);
      point.error_bound = kLongSumRoundings * (is_double ? 0x1p-53 : 0x1p-24) * point.value;
    }
    if (std::isinf(point.error_bound)) return false;
    const double actual = tensor.get(at);
    // A boolean is read as a byte, so that poison does not pass for true.
    const DType bits = tensor.dtype() == DType::boolean ? DType::u8 : tensor.dtype();
    const bool right = is_float(bits)
                           ? actual == point.value ||
                                 std::abs(actual - point.value) <= point.error_bound ||
                                 (std::isnan(actual) && std::isnan(point.value))
                           : interp::read_element(tensor.data(), bits, at).whole == point.bits;
    if (right) return true;
    internal_error("element {} of '{}' is {}, but should be {} within {}", at, name_of(param),
                   actual, point.value, point.error_bound);
  }

  const Program& program_;
  const Func& plain_;
  Tally& tally_;
  Random random_;
  std::vector<int64_t> sizes_;
  std::vector<Tensor> given_;
  std::vector<Tensor> expected_;
  Reference reference_;
};

void require_replays(const Program& program, const Schedule& scheduled) {
  const std::string json = scheduled.trace().to_json();
  Schedule again(program.instance(), scheduled.target(), 0, scheduled.arithmetic());
  again.replay(Trace::from_json(json));
  if (!equal(again.func(), scheduled.func()))
    internal_error("the trace replays to another function");
  if (again.trace().to_json() != json) internal_error("the trace changes when it is replayed");
}

void run_on_device(const LoweredKernel& module, const Target& target, Oracle& oracle) {
  const bool is_cuda = target.gpu->api == GpuApi::cuda;
  const std::vector<Tensor> tensors = oracle.arguments(Placement::aligned);
  const std::vector<TensorView> views = views_of(tensors);
  const LoadedPlan plan(plan_of_code(emit_object(module, target), target,
                                     roles_of(module.run.params), views, oracle.sizes().size()));
  plan.run({.inputs = views,
            .sizes = oracle.sizes(),
            .device = {is_cuda ? Device::Kind::cuda : Device::Kind::opencl}});
  oracle.require_right(tensors);
}

Target draw_gpu(Random& random) {
  Gpu gpu = random.chance(0.35) ? Gpu() : cuda_gpu(random.chance(0.8) ? 90 : 75);
  // So that grids of a few blocks have to be remapped and folded.
  if (random.chance(0.3)) gpu.max_grid = {random.chance(0.5) ? 5 : 4096, 3, 1 << 20};
  return gpu_target(gpu);
}

// Overhanging tiles and recomputation multiply up, and the interpreter runs every iteration.
constexpr double kMostIterations = 1e7;

double iterations_of(const Func& func, const Program& program) {
  Facts facts;
  for (const Size& size : func.sizes)
    facts.bind(size.var, Interval::point(program.sizes.at(size.var->name)));
  const Outline outline(func);
  const auto length = [&](const Expr& extent) {
    // A ragged loop stops at its bound.
    const int64_t most = facts.bounds(extent).hi;
    return static_cast<double>(most > kEndlessExtent >> 12 ? 1 : most);
  };
  const auto runs_of = [&](const Site* site) {
    double count = 1;
    for (; site != nullptr; site = site->parent)
      count *= site->loop != nullptr ? length(site->loop->extent) : 1;
    return count;
  };
  double total = 0;
  for (const Site* stage : outline.stages()) total += runs_of(stage);
  // It also makes a whole intermediate anew in each iteration of its loop.
  for (const Temp& temp : func.temps) {
    double elements = 1;
    for (const Expr& extent : temp.buffer->shape) elements *= length(extent);
    total += runs_of(outline.home(temp.buffer)) * elements / 100;
  }
  return total;
}

}  // namespace

std::string_view name_of(Phase phase) {
  constexpr std::array kNames = {
      "drawing the kernel",         "interpreting the plain kernel",     "scheduling",
      "replaying the trace",        "interpreting the scheduled kernel", "compiling",
      "running the compiled kernel"};
  return kNames.at(static_cast<size_t>(phase));
}

void Tally::add(const Tally& other) {
  for (auto count :
       {&Tally::programs, &Tally::with_open_sizes, &Tally::searched, &Tally::too_large,
        &Tally::elements, &Tally::undecided, &Tally::failed_calls, &Tally::sound_calls}) {
    this->*count += other.*count;
  }
  for (size_t i = 0; i < kMostPrimitives; ++i) {
    tried[i] += other.tried[i];
    accepted[i] += other.accepted[i];
  }
}

std::string Tally::report() const {
  std::string text = fmt::format("{:<26}{:>10}{:>10}\n", "primitive", "tried", "accepted");
  for (size_t i = 0; i < primitives().size(); ++i) {
    text += fmt::format("{:<26}{:>10}{:>10}\n", primitives()[i].name, tried[i], accepted[i]);
  }
  if (failed_calls + sound_calls > 0)
    text += fmt::format("{} calls had to fail a check, and {} not to\n", failed_calls, sound_calls);
  return text + fmt::format(
                    "{} programs: {} with open sizes, {} scheduled by the search, {} refused by "
                    "lowering or too long to interpret\n{} elements compared, {} of them undecided "
                    "because of rounding\n",
                    programs, with_open_sizes, searched, too_large, elements, undecided);
}

Schedule plain_schedule(const Program& program) {
  test::register_portable_intrinsics();
  Random random(program.seed);
  if (program.seed >= kFirstGpuSeed) {
    return {program.instance(), draw_gpu(random), program.seed, program.arithmetic};
  }
  Target target = host_target(static_cast<int>(random.between(1, 3)));
  // Any processor runs vectors of any width, so the rules for the others are tried here too.
  if (random.chance(0.4)) {
    target.vector_bytes = random.chance(0.5) ? 16 : 64;
    target.vector_registers = 32;
  }
  return {program.instance(), target, program.seed, program.arithmetic};
}

void examine(const Program& program, const Func& plain, const Schedule& scheduled, Tally& tally) {
  if (iterations_of(scheduled.func(), program) > kMostIterations) {
    ++tally.too_large;
    return;
  }
  if (program.has_wrong_indices) {
    examine_checks(program, plain, scheduled, tally);
    return;
  }
  tally.phase = Phase::plain;
  verify(plain);
  Oracle oracle(program, plain, tally);

  tally.phase = Phase::replaying;
  require_replays(program, scheduled);

  tally.phase = Phase::interpreting;
  const std::vector<Tensor> interpreted = oracle.arguments(Placement::aligned);
  interpret_at(scheduled.func(), addresses_of(interpreted), oracle.sizes());
  oracle.require_right(interpreted);

  tally.phase = Phase::compiling;
  LoweredKernel module;
  try {
    module = lower(scheduled.func(), scheduled.target());
  } catch (const Error&) {
    ++tally.too_large;
    return;
  }
  if (scheduled.target().gpu) {
    tally.phase = Phase::running;
    const std::vector<Tensor> tensors = oracle.arguments(Placement::aligned);
    simulate(module, *scheduled.target().gpu, views_of(tensors), oracle.sizes());
    oracle.require_right(tensors);
    if (scheduled.target().gpu->api == device_to_run_on)
      run_on_device(module, scheduled.target(), oracle);
    return;
  }
  const ObjectCode code = emit_object(module, scheduled.target());

  tally.phase = Phase::running;
  for (const Placement placement : {Placement::before_guard, Placement::after_guard}) {
    const std::vector<Tensor> tensors = oracle.arguments(placement);
    run_code(code, scheduled.target().threads, roles_of(module.run.params), addresses_of(tensors),
             oracle.sizes());
    oracle.require_right(tensors);
  }
}

}  // namespace tw::differential
