#include "report/chart.h"

#include <algorithm>
#include <cmath>

namespace tw::report {
namespace {

// Margins, in pixels.
constexpr double kLeft = 62;
constexpr double kRight = 18;
constexpr double kTop = 14;
constexpr double kBottom = 42;
/// Imported times may be anything, and an axis must still have few ticks.
constexpr double kWidest = 1e12;

/// Widens the scale to its outer ticks, and returns them all.
std::vector<double> fit_ticks(Chart::Scale& scale) {
  const double hi = std::clamp(scale.hi, 1 / kWidest, kWidest);
  std::vector<double> ticks;
  if (scale.is_logarithmic) {
    ticks = {std::pow(10, std::floor(std::log10(std::clamp(scale.lo, 1 / kWidest, hi))))};
    while (ticks.size() < 2 || ticks.back() < hi) ticks.push_back(10 * ticks.back());
  } else {
    const double unit = std::pow(10, std::floor(std::log10(hi / 5)));
    double step = 10 * unit;
    for (const double factor : {5, 2, 1}) {
      if (hi <= 6 * factor * unit) step = factor * unit;
    }
    ticks = {0};
    while (ticks.back() < hi) ticks.push_back(step * static_cast<double>(ticks.size()));
  }
  scale.lo = ticks.front();
  scale.hi = ticks.back();
  return ticks;
}

double fraction(const Chart::Scale& scale, double value) {
  value = std::clamp(value, scale.lo, scale.hi);
  return scale.is_logarithmic ? std::log(value / scale.lo) / std::log(scale.hi / scale.lo)
                              : value / scale.hi;
}

}  // namespace

Chart::Chart(int width, int height, Scale x, Scale y)
    : width_(width), height_(height), x_(std::move(x)), y_(std::move(y)) {
  const std::vector<double> columns = fit_ticks(x_);
  const std::vector<double> rows = fit_ticks(y_);
  for (const double tick : columns) {
    line({{{tick, y_.lo}, {tick, y_.hi}}}, "grid");
    const Point at = place({tick, y_.lo});
    body_ += markup(R"(<text x="{:.1f}" y="{:.1f}" text-anchor="middle">{:g}</text>)", at.x,
                    at.y + 16, tick);
  }
  for (const double tick : rows) {
    line({{{x_.lo, tick}, {x_.hi, tick}}}, "grid");
    const Point at = place({x_.lo, tick});
    body_ += markup(R"(<text x="{:.1f}" y="{:.1f}" text-anchor="end">{:g}</text>)", at.x - 6,
                    at.y + 4, tick);
  }
  body_ += markup(R"(<text x="{}" y="{}" text-anchor="middle">{}</text>)",
                  (kLeft + width - kRight) / 2, height - 6, x_.title);
  body_ += markup(
      R"svg(<text transform="translate(14 {}) rotate(-90)" text-anchor="middle">{}</text>)svg",
      (kTop + height - kBottom) / 2, y_.title);
}

Chart::Point Chart::place(Point point) const {
  return {kLeft + fraction(x_, point.x) * (width_ - kLeft - kRight),
          height_ - kBottom - fraction(y_, point.y) * (height_ - kTop - kBottom)};
}

void Chart::line(std::span<const Point> points, std::string_view style) {
  Markup places;
  for (const Point point : points)
    places += markup("{:.1f},{:.1f} ", place(point).x, place(point).y);
  body_ += markup(R"(<polyline class="{}" points="{}"/>)", style, places);
}

void Chart::label(Point end, std::string_view text) {
  body_ += markup(R"(<text x="{:.1f}" y="{:.1f}" text-anchor="end">{}</text>)", place(end).x - 4,
                  place(end).y - 6, text);
}

void Chart::dot(Point at, size_t number, std::string_view title, std::string_view anchor) {
  body_ += markup(
      R"(<a class="dot" href="#{0}"><title>{1}</title><circle cx="{2:.1f}" cy="{3:.1f}" r="9"/>)"
      R"(<text x="{2:.1f}" y="{3:.1f}" dy="3.5" text-anchor="middle">{4}</text></a>)",
      anchor, title, place(at).x, place(at).y, number);
}

Markup Chart::finish(std::string_view description) const {
  return markup(R"(<svg viewBox="0 0 {0} {1}" width="{0}" aria-label="{2}">{3}</svg>)", width_,
                height_, description, body_);
}

}  // namespace tw::report
