#include "api/compiled_kernel.h"

#include <algorithm>
#include <functional>
#include <ranges>
#include <utility>

#include "api/stages.h"
#include "export/export.h"
#include "rules/fallback.h"
#include "runtime/core/state.h"
#include "support/lists.h"
#include "support/small_buffer.h"

namespace tw {
namespace {

constexpr size_t kMostKernelBuilds = 64;
/// Each has a packed copy of the weights. There are several only where no range serves the calls.
constexpr size_t kMostModelBuilds = 8;
/// A range reaches this many times as far as the calls have so far.
constexpr int64_t kHeadroom = 8;

/// The build for a new layout needs the constants as they were given. Beside larger ones, a copy of
/// an argument costs less than keeping them would.
constexpr int64_t kMostKeptBytes = 16 << 20;

bool can_take_strides(const Compilation& compilation, bool frees_constants) {
  int64_t bytes = 0;
  for (const auto& [name, tensor] : compilation.constants()) bytes += tensor.bytes();
  return compilation.interface().is_kernel && runs_strided(compilation.settings().machine) &&
         (!frees_constants || bytes <= kMostKeptBytes);
}

using CallValues = SmallBuffer<int64_t, kUsualSizes>;

/// All the values that the first `sizes` numbers have had in keys that are otherwise like `key`.
KeyRanges seen_with(std::span<const int64_t> key, size_t sizes,
                    const std::vector<KeyRanges>& earlier) {
  KeyRanges seen = mapped(key, Interval::point);
  for (const KeyRanges& other : earlier) {
    const auto is_alike = [&](size_t i) {
      const bool may_vary = i < sizes && std::min(key[i], other[i].lo) != Signature::kOpen;
      return may_vary || other[i].lo == key[i];
    };
    if (other.size() != key.size() ||
        !std::ranges::all_of(std::views::iota(size_t{0}, key.size()), is_alike))
      continue;
    for (size_t i = 0; i < sizes; ++i) seen[i] = hull(seen[i], other[i]);
  }
  return seen;
}

}  // namespace

CompiledKernel::CompiledKernel(Compilation compilation, std::unique_ptr<Build> first,
                               std::optional<Tuning> tuning)
    : compilation_(std::move(compilation)),
      recent_(compilation_.interface().is_kernel ? kMostKernelBuilds : kMostModelBuilds) {
  state_functions_ = {tw_state_length, tw_state_rewind,  tw_state_copy,
                      tw_state_reset,  tw_state_destroy, tw_error};
  compilation_.require_constants();
  const Signature& signature = compilation_.signature();
  // A schedule by hand is code for every value of the sizes that it leaves open.
  serves_all_ = compilation_.is_settled() ||
                (first != nullptr && first->choice().by_hand &&
                 compilation_.partial_binding().sizes.size() < signature.sizes().size());
  if (can_take_strides(compilation_, serves_all_) &&
      (first == nullptr || !first->choice().is_users))
    strided_ = std::make_unique<StridedBuilds>(compilation_, kMostKernelBuilds);
  const bool has_usual = serves_all_ || compilation_.is_determined();
  if (first == nullptr && has_usual) {
    program::Program program = compilation_.instantiate(compilation_.binding("compiling"));
    // Each weight can then be freed as soon as it has been folded or packed.
    if (serves_all_) compilation_.release();
    first = std::make_unique<Build>(compilation_, compilation_.blueprint(std::move(program)));
  }
  description_ = (serves_all_ ? first->signature() : signature).description(std::move(tuning));
  // A plan knows only the codes of a small type.
  for (auto [infos, ports] : {std::tie(description_.inputs, compilation_.interface().inputs),
                              std::tie(description_.outputs, compilation_.interface().outputs)}) {
    for (TensorInfo& info : infos)
      info.encoding = std::ranges::find(ports, info.name, &Port::name)->encoding;
  }
  description_.compiles_for_shapes = !serves_all_ && !compilation_.interface().is_kernel;
  description_.takes_strides = strided_ != nullptr;
  if (first == nullptr) {
    // An error in a kernel's text should not wait for the first call.
    if (compilation_.interface().is_kernel) compilation_.blueprint(compilation_.partial_binding());
    return;
  }
  first->prepare();
  SharedBuild build = std::move(first);
  if (has_usual) usual_ = build;
  if (serves_all_) {
    compilation_.release();  // The build has all that it still needs.
    return;
  }
  usual_key_ = compilation_.key_of(compilation_.binding("compiling"));
  recent_.get(usual_key_, {}, [&](const auto&) { return RecentBuilds::Made{build}; });
}

bool CompiledKernel::is_usual(std::span<const int64_t> values) const {
  if (serves_all_) return true;
  const auto fits = [](int64_t own, int64_t value) {
    return own == Signature::kOpen || own == value;
  };
  return usual_ != nullptr && std::ranges::equal(usual_key_, values, fits) &&
         usual_->signature().meets(values);
}

SharedBuild CompiledKernel::build_for(std::span<const TensorView> inputs,
                                      std::span<const int64_t> values) const {
  CallValues kept(values.size());
  std::ranges::copy(values, kept.span().begin());
  compilation_.keep_compiled_in(kept.span());
  const auto binding = [&] { return compilation_.binding(kept.span(), inputs); };
  const auto get = [&](std::span<const int64_t> key) {
    return recent_.get(key, values, [&](const std::vector<KeyRanges>& earlier) {
      if (auto wide = for_ranges(binding(), values, key, earlier)) return *wide;
      return RecentBuilds::Made{prepared(
          compilation_, compilation_.blueprint(compilation_.instantiate(binding(), values)))};
    });
  };
  // Where the sizes are the whole key, finding a build allocates nothing.
  return compilation_.has_telling_inputs() ? get(compilation_.key_of(binding())) : get(kept.span());
}

std::optional<RecentBuilds::Made> CompiledKernel::for_ranges(
    Binding binding, std::span<const int64_t> values, std::span<const int64_t> key,
    const std::vector<KeyRanges>& earlier) const {
  const std::vector<Size>& sizes = signature().sizes();
  const KeyRanges seen = seen_with(key, sizes.size(), earlier);
  if (compilation_.interface().is_kernel || all_of(seen, std::mem_fn(&Interval::is_point)))
    return std::nullopt;
  // A model may take another form at a size of 1.
  for (const int64_t least : {1, 2}) {
    KeyRanges keys = seen;
    for (size_t i = 0; i < sizes.size(); ++i) {
      if (seen[i].is_point()) continue;
      // A range that holds the call already does not grow.
      const int64_t reach = std::max(key[i], kHeadroom) * kHeadroom;
      const auto holds = [&](const KeyRanges& other) {
        return !other[i].is_point() && other[i].hi >= key[i];
      };
      keys[i].lo = std::min(seen[i].lo, least);
      if (!any_of(earlier, holds)) keys[i].hi = std::clamp(reach, seen[i].hi, sizes[i].hi);
      binding.sizes[sizes[i].var->name] = keys[i];
    }
    std::optional<Blueprint> blueprint;
    if (failure_of(
            [&] { blueprint = compilation_.blueprint(compilation_.instantiate(binding, values)); }))
      continue;
    return RecentBuilds::Made{prepared(compilation_, *std::move(blueprint)), keys};
  }
  return std::nullopt;
}

tilewright_state* CompiledKernel::new_state() const {
  if (!compilation_.has_state())
    fail("'{}' keeps no state; compile it with the option 'state'", description_.name);
  compilation_.settings().machine.require_present();
  return usual_->plan().new_state().release();
}

std::vector<Shape> CompiledKernel::output_shapes(const KernelCall& call) const {
  CallValues values(signature().sizes().size());
  signature().bind(call, values.span());
  // A kernel states them, so nothing has to be compiled.
  if (compilation_.interface().is_kernel) return signature().output_shapes(values.span());
  if (is_usual(values.span())) return usual_->signature().output_shapes(values.span());
  return build_for(call.inputs, values.span())->signature().output_shapes(values.span());
}

int64_t CompiledKernel::scratch_bytes(const KernelCall& call) const {
  CallValues values(signature().sizes().size());
  signature().bind(call, values.span());
  return (is_usual(values.span()) ? usual_ : build_for(call.inputs, values.span()))
      ->scratch_bytes(values.span());
}

void CompiledKernel::bind(const KernelCall& call, std::span<int64_t> values) const {
  const Machine& machine = compilation_.settings().machine;
  machine.require_present();
  if (call.stream != nullptr && machine.device.kind != Device::Kind::cuda) {
    fail("only a kernel for CUDA takes a stream");
  }
  signature().bind(call, values);
}

bool CompiledKernel::run_in_place(const KernelCall& call, std::span<const Layout> layouts) const {
  if (strided_ == nullptr) return false;
  CallValues values(signature().sizes().size());
  bind(call, values.span());
  // The outputs' layouts mean nothing unless their ranks are right.
  signature().check_call(call, values.span(), {});
  const SharedBuild build = strided_->get(call.inputs, values.span(), layouts);
  if (build == nullptr) return false;
  if (!was_strided_) was_strided_ = true;
  build->check(call, values.span(), [&](const PlanCall& checked) { build->run(checked); });
  return true;
}

void CompiledKernel::dispatch(const KernelCall& call,
                              FunctionRef<void(const Build&, const PlanCall&)> use) const {
  CallValues values(signature().sizes().size());
  bind(call, values.span());
  if (was_strided_) was_strided_ = false;
  const SharedBuild other =
      is_usual(values.span()) ? nullptr : build_for(call.inputs, values.span());
  const Build& build = other != nullptr ? *other : *usual_;
  build.check(call, values.span(), [&](const PlanCall& checked) { use(build, checked); });
}

void CompiledKernel::run(const KernelCall& call) const {
  dispatch(call, [](const Build& build, const PlanCall& checked) { build.run(checked); });
}

std::string CompiledKernel::source(std::string_view stage) const {
  const SharedBuild build = was_strided_  ? strided_->latest()
                            : serves_all_ ? usual_
                                          : recent_.latest();
  return build != nullptr ? stage_text(*build, stage) : stage_text(compilation_, stage);
}

std::filesystem::path CompiledKernel::export_to(const std::filesystem::path& path,
                                                FunctionRef<void(const Plan&)> note) const {
  compilation_.settings().machine.require_native("exported");
  SharedBuild build = usual_;
  if (build == nullptr) {
    const Binding binding = compilation_.binding("exporting");
    for (const auto& [name, tensor] : binding.constants) {
      if (compilation_.constants().contains(name)) continue;
      fail("exporting needs input '{}' of '{}' as a constant, since its value decides a shape",
           name, description_.name);
    }
    build = recent_.get(compilation_.key_of(binding), {}, [&](const auto&) {
      return RecentBuilds::Made{prepared(compilation_, compilation_.blueprint(binding))};
    });
  }
  const ProtectedFiles kept = compilation_.protected_files();
  const std::vector<Settings>& others = compilation_.settings().others;
  if (others.empty()) {
    note(build->plan().plan());
    return export_plan(build->plan(), path, kept);
  }
  check_export(path, kept);
  std::vector<Plan> plans = {build->unloaded_plan()};
  for (const Settings& settings : others) {
    const Compilation other = compilation_.under(settings);
    plans.push_back(Build(other, other.blueprint(other.binding("exporting"))).unloaded_plan());
  }
  std::ranges::sort(plans, is_preferred, &Plan::target);
  std::ranges::for_each(plans, note);
  return export_plans(plans, path, kept);
}

}  // namespace tw
