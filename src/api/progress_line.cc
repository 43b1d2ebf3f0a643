#include "api/progress_line.h"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cstdio>

namespace tw {
namespace {

constexpr const char* kEraseLine = "\r\x1b[K";

size_t terminal_columns() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

ProgressLine::ProgressLine(bool wanted, std::string kernel)
    : enabled_(wanted && isatty(STDERR_FILENO) != 0), kernel_(std::move(kernel)) {}

void ProgressLine::draw(const TuneProgress& progress) {
  if (!enabled_) return;
  std::string text =
      fmt::format("tuning {}: {:.1f} s, {} trials", kernel_, progress.seconds, progress.trials);
  if (progress.best_us > 0) {
    text += fmt::format(", best {} ({:.2f}x)", format_time(progress.best_us),
                        progress.default_us / progress.best_us);
  }
  // A line that wrapped could not be drawn over.
  text = kEraseLine + text.substr(0, terminal_columns() - 1);
  visible_ = std::fputs(text.c_str(), stderr) >= 0;
}

void ProgressLine::erase() noexcept {
  if (visible_) visible_ = std::fputs(kEraseLine, stderr) < 0;
}

std::string format_time(double microseconds) {
  if (microseconds < 1) return fmt::format("{:.0f} ns", microseconds * 1e3);
  if (microseconds < 1e3) return fmt::format("{:.2f} us", microseconds);
  if (microseconds < 1e6) return fmt::format("{:.2f} ms", microseconds / 1e3);
  return fmt::format("{:.2f} s", microseconds / 1e6);
}

}  // namespace tw
