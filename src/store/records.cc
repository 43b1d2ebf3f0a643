#include "store/records.h"

#include <algorithm>

#include "front/lang/source.h"
#include "program/print.h"
#include "support/error.h"
#include "support/lists.h"

namespace tw {

std::string kernel_name(const RecordKey& key) {
  constexpr std::string_view kBefore = "\nkernel ";
  const size_t found = key.kernel.find(kBefore);
  if (found == std::string::npos) return "";
  const size_t start = found + kBefore.size();
  return key.kernel.substr(start, key.kernel.find_first_of("[(\n", start) - start);
}

std::string describe_sizes(const RecordKey& key) {
  std::vector<std::string> words = mapped(
      key.sizes, [](const auto& size) { return fmt::format("{}={}", size.first, size.second); });
  for (const auto& [name, part] : key.ranges) {
    words.push_back(fmt::format("{}={}..{}", name, part.lo, part.hi));
    if (part.up_to < part.hi) words.back() += fmt::format(" (up to {})", part.up_to);
  }
  return joined(words, " ");
}

RecordKey key_for(RecordKey key, const Trace& trace) {
  if (key.arithmetic == Arithmetic::standard) {
    key.arithmetic = std::max(key.arithmetic, needed_arithmetic(trace));
  }
  return key;
}

bool is_same_program(const std::string& a, const std::string& b) try {
  return to_text(KernelSource::parse(a).program()) == to_text(KernelSource::parse(b).program());
} catch (const Error&) {
  return false;  // A listing tells of the damage.
}

}  // namespace tw
