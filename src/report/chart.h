// Charts of lines and dots, as SVG.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "report/markup.h"

namespace tw::report {

class Chart {
 public:
  struct Point {
    double x = 0;
    double y = 0;
  };

  /// It is widened to round numbers. A linear one starts at 0.
  struct Scale {
    std::string title;
    double lo = 0;
    double hi = 1;
    bool is_logarithmic = false;
  };

  Chart(int width, int height, Scale x, Scale y);

  /// The corners of what it shows.
  Point least() const { return {x_.lo, y_.lo}; }
  Point most() const { return {x_.hi, y_.hi}; }

  /// `style` is a class of the page's style sheet.
  void line(std::span<const Point> points, std::string_view style);
  /// The text ends just above the point.
  void label(Point end, std::string_view text);
  /// It shows `number`, tells `title` when pointed at, and leads to the element `anchor`.
  void dot(Point at, size_t number, std::string_view title, std::string_view anchor);

  Markup finish(std::string_view description) const;

 private:
  Point place(Point point) const;

  int width_;
  int height_;
  Scale x_;
  Scale y_;
  Markup body_;
};

}  // namespace tw::report
