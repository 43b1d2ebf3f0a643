// Kernel text as a `Source`.
#pragma once

#include <memory>

#include "front/lang/source.h"
#include "front/source.h"

namespace tw {

/// `files` are those that it was read from.
std::shared_ptr<const Source> text_source(KernelSource text, ProtectedFiles files = {});

}  // namespace tw
