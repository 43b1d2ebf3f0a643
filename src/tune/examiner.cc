#include "tune/examiner.h"

#include <algorithm>
#include <limits>

#include "support/lists.h"
#include "tune/inputs.h"

namespace tw {
namespace {

/// With less than this in both sets, passing the check would mean too little.
constexpr double kLeastInformativeShare = 0.25;

std::vector<TensorSlot> slots_of(const Func& plain) {
  return mapped(plain.params, [](const Param& param) {
    return TensorSlot{byte_size(param.buffer->dtype, fixed_shape(param.buffer)), param.role};
  });
}

void copy(const TensorView& from, const TensorView& to) {
  std::copy_n(static_cast<const std::byte*>(from.data), byte_size(to.dtype, to.shape),
              static_cast<std::byte*>(to.data));
}

}  // namespace

Examiner::Examiner(const Func& plain, const Setup& setup, const ObjectCode& probe)
    : plain_(plain),
      poll_(setup.poll),
      shapes_(mapped(plain.params, [](const Param& param) { return fixed_shape(param.buffer); })),
      tensors_(slots_of(plain)),
      worker_(setup.worker, tensors_, setup.threads, setup.device, setup.poll) {
  worker_.start();
  choose_ordinary_inputs(setup.tensors, probe);
  choose_exact_inputs(probe);
  if (all_of(kDataSets, [&](DataSet set) {
        return checker(set).informative_share() < kLeastInformativeShare;
      })) {
    fail(
        "cannot check schedules of '{}': on the inputs tried, its result is mostly NaN, infinite "
        "or at the mercy of rounding; give sample inputs on which it is not",
        plain.name);
  }
}

std::vector<TensorView> Examiner::views(DataSet set) const {
  std::vector<TensorView> result;
  result.reserve(shapes_.size());
  for (size_t i = 0; i < shapes_.size(); ++i) {
    result.push_back({tensors_.addresses(set)[i], plain_.params[i].buffer->dtype, shapes_[i]});
  }
  return result;
}

double Examiner::try_inputs(DataSet set, const ObjectCode& probe) {
  checkers_[static_cast<size_t>(set)].emplace(plain_, views(set), poll_);
  // An index may be out of range at a point that was not sampled.
  if (!probe.checks.empty()) {
    const WorkOrder order{.kind = WorkOrder::Kind::run_guarded, .code = probe, .set = set};
    const auto fault = worker_.submit(order, std::numeric_limits<double>::infinity()).fault;
    if (fault && fault->kind == Fault::Kind::failed) fail("{}", fault->detail);
  }
  return checker(set).informative_share();
}

void Examiner::choose_ordinary_inputs(const std::map<std::string, TensorView>& given,
                                      const ObjectCode& probe) {
  const std::vector<TensorView> tensors = views(DataSet::ordinary);
  std::vector<size_t> missing;
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (plain_.params[i].role == ParamRole::output) continue;
    const auto found = given.find(plain_.params[i].buffer->name);
    if (found == given.end()) {
      missing.push_back(i);
      continue;
    }
    const auto& [name, tensor] = *found;
    if (tensor.dtype != tensors[i].dtype || !std::ranges::equal(tensor.shape, shapes_[i])) {
      fail("'{}' must be {} to tune '{}', not {}", name, describe(tensors[i].dtype, shapes_[i]),
           plain_.name, describe(tensor.dtype, tensor.shape));
    }
    copy(tensor, tensors[i]);
  }

  const InputGenerator generator(plain_);
  try {
    settle_on_inputs(missing.empty() ? 1 : recipes().size(), [&](size_t attempt) {
      for (const size_t i : missing) {
        poll_();
        generator.fill(plain_.params[i].buffer, tensors[i], recipes()[attempt]);
      }
      return try_inputs(DataSet::ordinary, probe);
    });
  } catch (const Error& error) {
    if (missing.empty()) throw;
    fail("no generated inputs suit '{}'; give sample inputs to tune on.\n{}", plain_.name,
         error.what());
  }
}

void Examiner::choose_exact_inputs(const ObjectCode& probe) {
  // Where no small integers suit the kernel, the ordinary values still meet the other guard page.
  enum Attempt : uint8_t { any_sign, positive, ordinary, attempts };
  const std::vector<TensorView> known = views(DataSet::ordinary);
  const std::vector<TensorView> tensors = views(DataSet::exact);
  const InputGenerator generator(plain_);
  settle_on_inputs(attempts, [&](size_t attempt) {
    for (size_t i = 0; i < tensors.size(); ++i) {
      const auto& [buffer, role] = plain_.params[i];
      if (role == ParamRole::output) continue;
      poll_();
      if (attempt == ordinary || !is_float(buffer->dtype) || generator.leads_to_index(buffer)) {
        copy(known[i], tensors[i]);
      } else {
        generator.fill_small_integers(buffer, tensors[i], attempt == positive);
      }
    }
    // The fallback adds no strength, so it must not win for being more informative.
    const double share = try_inputs(DataSet::exact, probe);
    return attempt == ordinary ? 0 : share;
  });
}

std::optional<Fault> Examiner::check(const ObjectCode& code, bool approximate,
                                     double timeout_seconds) {
  for (const DataSet set : kDataSets) {
    checker(set).poison();
    const WorkOrder order{.kind = WorkOrder::Kind::run_guarded, .code = code, .set = set};
    if (auto fault = worker_.submit(order, timeout_seconds).fault) return fault;
    if (auto fault = checker(set).judge(approximate)) return fault;
  }
  return {};
}

int Examiner::epoch() const { return checkers_[0]->reversals() + checkers_[1]->reversals(); }

WorkerProcess::Outcome Examiner::time(int64_t id, const ObjectCode& code, TimingPlan plan,
                                      double timeout_seconds) {
  return worker_.submit({.code = code, .id = id, .plan = std::move(plan)}, timeout_seconds);
}

}  // namespace tw
