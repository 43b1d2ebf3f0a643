#include "tune/task.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "support/lists.h"
#include "tune/fault.h"

namespace tw {
namespace {

using Point = std::vector<int64_t>;

/// A call of fewer iterations is so short that more sizes can be timed.
constexpr double kFewIterations = 0x1p26;
/// Where in a part its candidates are timed, from its least size to its greatest in ratio. The
/// first is also where each is checked.
constexpr std::array kTimedAt = {0.2, 1.0, 0.62, 0.85};

/// So far from the least sizes to the greatest, in ratio. Odd sizes leave every tile an edge.
Point between(const SizeBox& box, double share) {
  Point point;
  for (size_t i = 0; i < box.lo.size(); ++i) {
    const auto lo = static_cast<double>(std::max<int64_t>(box.lo[i], 1));
    const auto size =
        static_cast<int64_t>(lo * std::pow(static_cast<double>(box.hi[i]) / lo, share));
    point.push_back(share == 1 ? box.hi[i] : std::clamp(size | 1, box.lo[i], box.hi[i]));
  }
  return point;
}

/// The sizes that the samples' shapes show, if they are a part's own.
std::optional<Point> sampled_point(const Func& func, const Part& part,
                                   const std::map<std::string, TensorView>& samples) {
  Point point = between(part.aim, kTimedAt[0]);
  bool found = false;
  const SizeValues shown = sizes_shown(func.params, samples);
  for (size_t i = 0; i < point.size(); ++i) {
    const auto size = shown.find(func.sizes[i].var->name);
    if (size == shown.end()) continue;
    point[i] = size->second;
    if (point[i] < part.aim.lo[i] || point[i] > part.box.hi[i]) return std::nullopt;
    found = true;
  }
  return found ? std::optional(point) : std::nullopt;
}

/// It leaves out those at which the kernel has no meaning.
std::vector<SizePoint> points_of(const Parts& parts, const Part& part,
                                 const std::map<std::string, TensorView>& samples) {
  const Func& func = parts.func();
  std::vector<SizePoint> points;
  if (func.sizes.empty()) return points;
  std::vector<Point> seen;
  const auto add = [&](const Point& point, bool timed) {
    if (contains(seen, point)) return;
    seen.push_back(point);
    try {
      SizePoint size_point{parts.instantiate({point, point}), {}, timed || points.empty()};
      for (size_t i = 0; i < point.size(); ++i) {
        if (part.box.lo[i] != part.box.hi[i]) size_point.sizes.push_back(point[i]);
      }
      points.push_back(std::move(size_point));
    } catch (const Error&) {
      return;  // As where an image would be smaller than the window that slides over it.
    }
  };
  if (const auto point = sampled_point(func, part, samples)) add(*point, true);
  const size_t timed = iterations_at(func, part.aim.hi) < kFewIterations ? kTimedAt.size() : 2;
  for (const double share : std::span(kTimedAt).first(timed)) add(between(part.aim, share), true);
  // Each size is also checked at the least that the code can be given, alone and with the others.
  add(part.box.lo, false);
  for (size_t i = 0; i < part.box.lo.size(); ++i) {
    Point point = between(part.aim, kTimedAt[0]);
    point[i] = std::max<int64_t>(part.box.lo[i], 1);
    add(point, false);
  }
  return points;
}

}  // namespace

SizeValues sizes_shown(const std::vector<Param>& params,
                       const std::map<std::string, TensorView>& samples) {
  SizeValues sizes;
  for (const auto& [buffer, role] : params) {
    const auto sample = samples.find(buffer->name);
    if (sample == samples.end() || sample->second.shape.size() != buffer->shape.size()) continue;
    if (role == ParamRole::output) continue;
    for (size_t axis = 0; axis < buffer->shape.size(); ++axis) {
      const auto* size = buffer->shape[axis].as<Variable>();
      if (size != nullptr) sizes.emplace(size->name, sample->second.shape[axis]);
    }
  }
  return sizes;
}

Task make_task(const Parts& parts, const Part& part,
               const std::map<std::string, TensorView>& samples) {
  std::vector<SizePoint> points = points_of(parts, part, samples);
  if (!part.box.lo.empty() && points.empty()) {
    throw NotTunable(fmt::format("'{}' has no meaning at any of the sizes that would be tried",
                                 parts.func().name));
  }
  return {parts.plain(part), parts.key(part.box), std::move(points)};
}

KernelSpec spec_of(const RecordKey& key, const Target& target) {
  KernelSpec spec{KernelSource::parse(key.kernel), {}, key.constants, target, key.arithmetic};
  for (const auto& [name, size] : key.sizes) spec.sizes[name] = Interval::point(size);
  for (const auto& [name, part] : key.ranges) spec.sizes[name] = {part.lo, part.hi};
  return spec;
}

const Part& part_of(const Parts& parts, const RecordKey& key) {
  for (const Part& part : parts.all()) {
    if (parts.key(part.box) == key) return part;
  }
  fail("no compile by this release would ask for its kernel text and sizes");
}

Task make_task(const RecordKey& key, const Target& target,
               const std::map<std::string, TensorView>& samples) {
  const KernelSpec spec = spec_of(key, target);
  const Parts parts(spec);
  return make_task(parts, part_of(parts, key), samples);
}

}  // namespace tw
