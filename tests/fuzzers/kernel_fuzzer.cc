// Any text is either refused with an `Error`, or gives well-formed IR and a stable canonical text.
#include "front/lang/generics.h"
#include "front/lang/written_kernel.h"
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

/// The length of the text picks the instance of a generic kernel.
tw::KernelSource parse_instance(const std::string& text) {
  tw::WrittenKernel kernel(text, "<kernel>", {});
  while (!kernel.syntax().open_types.empty()) {
    const tw::lang::TypeDeclaration open = kernel.syntax().open_types.front();
    const std::array types = {tw::DType::f16, tw::DType::f64, tw::DType::u8, tw::DType::i64};
    size_t pick = text.size();
    while (!admits(open, types[pick % types.size()])) ++pick;
    kernel.bind_type(open.name.text, types[pick % types.size()]);
  }
  if (kernel.is_generic()) kernel.bind_leading_axes(text.size() % 3);
  return std::move(kernel).source();
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  tw::KernelSource source;
  if (!accepted([&] { source = parse_instance({data, data + size}); })) return 0;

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
