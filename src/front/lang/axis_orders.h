// A kernel for transposes of its arguments.
#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <vector>

namespace tw::lang {

struct KernelSyntax;

/// From an input or an output to its written axes, in the order that they take.
using AxisOrders = std::map<std::string, std::vector<size_t>>;

/// Reorders the shapes of those tensors of a checked kernel, and their subscripts wherever they
/// stand.
void reorder_axes(KernelSyntax& kernel, const AxisOrders& orders);

}  // namespace tw::lang
