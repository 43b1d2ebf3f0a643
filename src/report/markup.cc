#include "report/markup.h"

namespace tw::report {

std::string escaped(std::string_view text) {
  std::string result;
  for (const char c : text) {
    if (std::string_view("&<>\"'").find(c) != std::string_view::npos) {
      result += fmt::format("&#{};", int{c});
    } else if (static_cast<unsigned char>(c) < ' ' && c != '\n' && c != '\t') {
      result += "&#xfffd;";
    } else {
      result += c;
    }
  }
  return result;
}

}  // namespace tw::report
