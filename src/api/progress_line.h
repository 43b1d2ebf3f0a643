// The line on a terminal that shows how a search is going.
#pragma once

#include <string>

#include "tune/options.h"

namespace tw {

/// It draws on standard error, and only if that is a terminal. The line is gone when this is.
class ProgressLine {
 public:
  ProgressLine(bool wanted, std::string kernel);
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine() { erase(); }

  void draw(const TuneProgress& progress);
  /// Makes room for other text.
  void erase() noexcept;

 private:
  bool enabled_;
  bool visible_ = false;
  std::string kernel_;
};

/// A time in the unit that suits it: "12.3 us", "4.56 ms".
std::string format_time(double microseconds);

}  // namespace tw
