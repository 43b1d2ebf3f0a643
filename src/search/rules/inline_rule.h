#pragma once

#include "search/rules/script.h"

namespace tw {

/// Inlines each elementwise stage whose work that would not repeat, or would repeat for less than
/// the cost of storing it.
void inline_stages(Script& script);

}  // namespace tw
