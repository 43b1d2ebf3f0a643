// How much a kernel may ask for. Text past a limit is refused while it is read, so that no later
// recursion overflows the stack and no pass runs for long. docs/language.md lists them.
#pragma once

#include <cstddef>
#include <cstdint>

namespace tw {

/// Of parentheses and square brackets.
constexpr int kMaxNesting = 64;
/// Of an expression's tree. Each operator of a flat chain adds a level.
constexpr size_t kMaxDepth = 256;
/// The operations of one definition, counting an operand once for each time that it is evaluated.
constexpr size_t kMaxOperations = 10000;
constexpr size_t kMaxRank = 12;
/// The indices in scope at any place.
constexpr size_t kMaxIndices = 16;
constexpr size_t kMaxParameters = 256;
constexpr size_t kMaxSizes = 64;
/// A model's size that comes from data, if nothing else bounds it.
constexpr int64_t kMostFound = (int64_t{1} << 31) - 1;
constexpr size_t kMaxDefinitions = 4096;

}  // namespace tw
