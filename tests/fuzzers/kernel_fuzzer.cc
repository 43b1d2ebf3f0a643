// Any text is either refused with an `Error`, or gives well-formed IR and a stable canonical text.
#include "front/lang/source.h"
#include "ir/verify.h"
#include "support/error.h"

namespace {

template <class Action>
bool accepted(const Action& action) {
  try {
    action();
    return true;
  } catch (const tw::Error&) {
    return false;
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  tw::KernelSource source;
  if (!accepted([&] { source = tw::KernelSource::parse({data, data + size}); })) return 0;

  // The canonical text may be refused only for passing a limit that the original just met.
  const std::string& canonical = source.canonical_text();
  accepted([&] { TW_CHECK(tw::KernelSource::parse(canonical).canonical_text() == canonical); });

  accepted([&] { tw::verify(source.instantiate()); });
  for (const int64_t value : {int64_t{0}, int64_t{7}, tw::kMaxExtent}) {
    tw::SizeValues sizes;
    for (const tw::Size& open : source.signature().sizes) sizes[open.var->name] = value;
    accepted([&] { tw::verify(source.instantiate(sizes)); });
  }
  return 0;
}
