// The tensor intrinsics that this process knows. All of these are safe from many threads.
#pragma once

#include <string_view>
#include <vector>

#include "ir/intrinsic.h"
#include "target/intrinsics.h"
#include "target/target.h"

namespace tw {

/// Throws an `Error` if the description is not of the form that `Intrinsic` needs.
Intrinsic parse_intrinsic(const IntrinsicText& text);

/// Throws an `Error` if a different intrinsic has that name.
void register_intrinsic(Intrinsic intrinsic);

/// Null if there is none of that name.
const Intrinsic* find_intrinsic(std::string_view name);

/// Those that the target has, the built-in ones first.
std::vector<const Intrinsic*> intrinsics_for(const Target& target);

}  // namespace tw
