// Making a check fail the call exactly when a result depends on it.
//
// A schedule is free to compute more of an intermediate than is read, or less. So a check stays in
// its stage only if every schedule must make it: the results use all of that stage's elements, and
// lowering cannot pass over it. Any other is clamped, so that it cannot fail. Whether it would have
// goes to a tensor of faults, which is read under the same conditions as the values are, up to a
// stage whose elements are all used. There a stage of its own fails the call. A scatter's points
// all count, so one into an intermediate that is read in part has such a stage too.
//
//   s[t] = x[k[t]]                    s.fault[t] = 0 if 0 <= k[t] < N else 1
//                               =>    s[t] = x[clamp(k[t], 0, N - 1)]
//   y = sum(s[t] for t < n)           y.check = max(fail_if(s.fault[t] == 1) for t < n)
//                                     y = sum(s[t] for t < n)
#pragma once

#include "program/stages/stages.h"

namespace tw::program {

/// `stages` has all the definitions of `func`.
void settle_checks(Stages& stages, const Func& func);

}  // namespace tw::program
