// The order in which the elements of a scan are computed: which axes its steps go along, which way,
// and which of its definitions share each of those loops.
#pragma once

#include <vector>

#include "arith/facts.h"
#include "program/origins.h"
#include "program/stages/stages.h"

namespace tw::program {

/// One of the tensors of a scan.
struct ScanMember {
  Buffer buffer;
  std::vector<Axis> axes;
};

/// A read of one member by the definition of another, or of itself.
struct ScanRead {
  size_t reader;
  size_t writer;
  std::vector<Expr> subscripts;
  Facts facts;  ///< What holds where it is evaluated.
  Origin origin;
};

struct OrderedMember {
  size_t member;
  SharedLoops loops;  ///< That it must be in, for every read to find its element computed.
};

/// In the order that they are computed within a step: that of the text, as far as the reads allow.
/// Fails if there is no such order.
std::vector<OrderedMember> order_steps(const std::vector<ScanMember>& members,
                                       const std::vector<ScanRead>& reads, const SourceText& text);

}  // namespace tw::program
