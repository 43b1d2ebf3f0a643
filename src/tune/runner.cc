#include "tune/runner.h"

#include <algorithm>
#include <cstring>
#include <limits>

#include "support/lists.h"
#include "tune/check/inputs.h"

namespace tw {
namespace {

/// With less than this in both sets, passing the check would mean too little.
constexpr double kLeastInformativeShare = 0.25;

/// Each has room for its tensor at any of the points.
std::vector<TensorSlot> slots_of(const Func& plain, std::span<const SizePoint> points) {
  const auto bytes_of = [](const Param& param) {
    return byte_size(param.buffer->dtype, fixed_shape(param.buffer));
  };
  auto slots = mapped(plain.params,
                      [&](const Param& param) { return TensorSlot{bytes_of(param), param.role}; });
  for (const SizePoint& point : points) {
    for (size_t i = 0; i < slots.size(); ++i) {
      slots[i].bytes = std::max(slots[i].bytes, bytes_of(point.plain.params[i]));
    }
  }
  return slots;
}

/// Cuts a sample down to another shape, or repeats it to fill that.
void copy_resized(const TensorView& from, const TensorView& to) {
  const int64_t width = size_of(to.dtype);
  for (int64_t i = 0, count = byte_size(DType::u8, to.shape); i < count; ++i) {
    int64_t source = 0;
    int64_t stride = 1;
    int64_t rest = i;
    for (size_t d = to.shape.size(); d-- > 0; rest /= to.shape[d]) {
      source += rest % to.shape[d] % from.shape[d] * stride;
      stride *= from.shape[d];
    }
    std::memcpy(static_cast<std::byte*>(to.data) + i * width,
                static_cast<const std::byte*>(from.data) + source * width, width);
  }
}

void copy(const TensorView& from, const TensorView& to) {
  std::copy_n(static_cast<const std::byte*>(from.data), byte_size(to.dtype, to.shape),
              static_cast<std::byte*>(to.data));
}

}  // namespace

Runner::Runner(const Task& task, const TuneOptions& options, const Poll& poll,
               const ObjectCode& any_code)
    : plain_(task.points.empty() ? task.plain.func() : task.points[0].plain),
      poll_(poll),
      given_(options.tensors),
      has_points_(!task.points.empty()),
      sizes_(has_points_ ? task.points[0].sizes : std::vector<int64_t>()),
      timed_({sizes_}),
      tensors_(slots_of(plain_, task.points)),
      worker_(options.worker, tensors_, task.plain.target().threads, options.device, poll) {
  worker_.start();
  settle(any_code);
  // Values that serve as indices suit only the sizes that they were chosen for.
  if (!any_code.checks.empty()) return;
  for (const SizePoint& point : task.points) {
    if (point.timed) add_once(timed_, point.sizes);
  }
  repeat_inputs();
}

void Runner::move_to(const SizePoint& point, const ObjectCode& any_code) {
  for (std::optional<OutputChecker>& old : checkers_) old.reset();
  plain_ = point.plain;
  sizes_ = point.sizes;
  has_moved_ = true;
  settle(any_code);
}

void Runner::settle(const ObjectCode& any_code) {
  shapes_ = mapped(plain_.params, [](const Param& param) { return fixed_shape(param.buffer); });
  choose_ordinary_inputs(any_code);
  choose_exact_inputs(any_code);
  if (all_of(kDataSets, [&](DataSet set) {
        return checker(set).informative_share() < kLeastInformativeShare;
      })) {
    throw NotTunable(fmt::format(
        "cannot check schedules of '{}': on the inputs tried, its result is mostly NaN, infinite "
        "or at the mercy of rounding; give sample inputs on which it is not",
        plain_.name));
  }
}

/// Fills the rest of each slot, for the calls that are timed at larger sizes.
void Runner::repeat_inputs() {
  const std::vector<int64_t> used = bytes();
  for (size_t i = 0; i < used.size(); ++i) {
    auto* data = static_cast<std::byte*>(tensors_.addresses(DataSet::ordinary)[i]);
    const auto [room, role] = tensors_.slots()[i];
    for (int64_t at = used[i]; is_given(role) && at > 0 && at < room; at += used[i]) {
      std::memcpy(data + at, data, std::min(used[i], room - at));
    }
  }
}

std::vector<int64_t> Runner::bytes() const {
  std::vector<int64_t> result(shapes_.size());
  for (size_t i = 0; i < shapes_.size(); ++i) {
    result[i] = byte_size(plain_.params[i].buffer->dtype, shapes_[i]);
  }
  return result;
}

std::vector<TensorView> Runner::views(DataSet set) const {
  const std::vector<void*> addresses = tensors_.addresses(set, bytes());
  std::vector<TensorView> result;
  result.reserve(shapes_.size());
  for (size_t i = 0; i < shapes_.size(); ++i) {
    result.push_back({addresses[i], plain_.params[i].buffer->dtype, shapes_[i]});
  }
  return result;
}

WorkerRequest Runner::guarded_run(const ObjectCode& code, DataSet set) const {
  return {.kind = WorkerRequest::Kind::run_guarded,
          .code = code,
          .set = set,
          .sizes = {sizes_},
          .bytes = bytes()};
}

double Runner::try_inputs(DataSet set, const ObjectCode& any_code) {
  checkers_[static_cast<size_t>(set)].emplace(plain_, views(set), poll_);
  // An index may be out of range at a point that was not sampled.
  if (!any_code.checks.empty()) {
    const WorkerRequest request = guarded_run(any_code, set);
    const auto fault = worker_.submit(request, std::numeric_limits<double>::infinity()).fault;
    checker(set).restore();
    if (fault && fault->kind == Fault::Kind::failed) fail("{}", fault->detail);
  }
  return checker(set).informative_share();
}

void Runner::choose_ordinary_inputs(const ObjectCode& any_code) {
  const std::vector<TensorView> tensors = views(DataSet::ordinary);
  std::vector<size_t> missing;
  std::map<size_t, TensorView> resized;  // Samples of other sizes, which are tried first.
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (!is_given(plain_.params[i].role) || is_kept(plain_.params[i])) continue;
    const auto found = given_.find(plain_.params[i].buffer->name);
    if (found == given_.end()) {
      missing.push_back(i);
      continue;
    }
    const auto& [name, tensor] = *found;
    if (has_points_ && tensor.dtype == tensors[i].dtype &&
        tensor.shape.size() == shapes_[i].size() && !std::ranges::equal(tensor.shape, shapes_[i])) {
      missing.push_back(i);
      if (!contains(tensor.shape, 0)) resized[i] = tensor;
      continue;
    }
    if (tensor.dtype != tensors[i].dtype || !std::ranges::equal(tensor.shape, shapes_[i])) {
      fail("'{}' must be {} to tune '{}', not {}", name, describe(tensors[i].dtype, shapes_[i]),
           plain_.name, describe(tensor.dtype, tensor.shape));
    }
    copy(tensor, tensors[i]);
  }

  const InputGenerator generator(plain_);
  try {
    const size_t count = recipes().size();
    settle_on_inputs(missing.empty() ? 1 : count * (resized.empty() ? 1 : 2), [&](size_t attempt) {
      for (const size_t i : missing) {
        poll_();
        if (attempt < count && resized.contains(i)) {
          copy_resized(resized.at(i), tensors[i]);
        } else {
          generator.fill(plain_.params[i].buffer, tensors[i], recipes()[attempt % count]);
        }
      }
      return try_inputs(DataSet::ordinary, any_code);
    });
  } catch (const Error& error) {
    if (missing.empty()) throw;
    throw NotTunable(
        fmt::format("no generated inputs suit '{}'; give sample inputs to tune on.\n{}",
                    plain_.name, error.what()));
  }
}

void Runner::choose_exact_inputs(const ObjectCode& any_code) {
  // Where no small integers suit the kernel, the ordinary values still meet the other guard page.
  enum Attempt : uint8_t { any_sign, positive, ordinary, attempts };
  const std::vector<TensorView> known = views(DataSet::ordinary);
  const std::vector<TensorView> tensors = views(DataSet::exact);
  const InputGenerator generator(plain_);
  settle_on_inputs(attempts, [&](size_t attempt) {
    for (size_t i = 0; i < tensors.size(); ++i) {
      const auto& [buffer, role] = plain_.params[i];
      if (!is_given(role) || is_kept(plain_.params[i])) continue;
      poll_();
      if (attempt == ordinary || !is_float(buffer->dtype) || generator.leads_to_index(buffer)) {
        copy(known[i], tensors[i]);
      } else {
        generator.fill_small_integers(buffer, tensors[i], attempt == positive);
      }
    }
    // The fallback adds no strength, so it must not win for being more informative.
    const double share = try_inputs(DataSet::exact, any_code);
    return attempt == ordinary ? 0 : share;
  });
}

std::optional<Fault> Runner::check(const ObjectCode& code, Arithmetic level,
                                   double timeout_seconds) {
  for (const DataSet set : kDataSets) {
    checker(set).poison();
    auto fault = worker_.submit(guarded_run(code, set), timeout_seconds).fault;
    if (!fault) fault = checker(set).check(level);
    checker(set).restore();
    if (fault) return fault;
  }
  return {};
}

int Runner::epoch() const { return checkers_[0]->reversals() + checkers_[1]->reversals(); }

WorkerProcess::Outcome Runner::time(int64_t id, const ObjectCode& code, TimingPlan plan,
                                    double timeout_seconds) {
  return worker_.submit({.code = code, .id = id, .plan = std::move(plan), .sizes = timed_},
                        timeout_seconds);
}

}  // namespace tw
