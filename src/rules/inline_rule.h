// The rules that decide which values get a stage of their own.
#pragma once

#include "rules/profile.h"
#include "rules/script.h"

namespace tw {

/// Whether a constant is smaller as it is given than as it is computed, as quantized weights are.
bool expands(const Profile& p);

/// Gives padding that is written inside a contraction a stage of its own, so that both ways to
/// spell a convolution meet the same rules.
void separate_padding(Script& script);

/// The same for an edge that is clamped, mirrored or periodic, in a reduction that reads each
/// element many times.
void separate_folds(Script& script);

/// Gives a costly term of a reduction a stage of its own, if a later stage computes it again.
void share_terms(Script& script);

/// Inlines each elementwise stage whose work that would not repeat, or would repeat for less than
/// the cost of storing it.
void inline_stages(Script& script);

/// Inlines, from the last stage to the first, each that would then be computed no more often than
/// now. That counts what its readers have come to share, and what the values of a short axis share
/// once it is unrolled.
void inline_shared_stages(Script& script);

/// Returns false if that would move a read of an `inout` past its write.
bool inline_if_legal(Script& script, const std::string& stage);

/// Whether a subscript by which `reader` reads `buffer` is data, so that it cannot be inlined
/// there.
bool gathers_from(const Block& reader, const Buffer& buffer);

}  // namespace tw
