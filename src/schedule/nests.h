// Building loop nests around stages, and putting them where their data is made or used.
#pragma once

#include <vector>

#include "analysis/coverage.h"
#include "analysis/iteration.h"
#include "schedule/editor.h"

namespace tw {

/// `body` inside one new serial loop for each iterator, the first outermost.
Stmt in_loops(const std::vector<Iterator>& loops, Stmt body);

/// Puts new values for loop variables into the bindings and guards of all stages in `body`.
/// `outer` is the loop that `body` will be in, or null.
Stmt rebind(const Outline& outline, const Site* outer, Stmt body, const Substitution& values);

/// A new stage with no loops yet, which defines `target` as `value(indices)`.
Block new_stage(const Buffer& target, FunctionRef<Expr(const std::vector<Expr>&)> value);

/// `stage` in new loops, one for each axis, over the elements of `box` and all their terms.
Stmt nest_covering(Block stage, const Coverage& box);

/// Inserts `stage` into `loop`, before the first reader of its tensor, with new loops over just
/// what is read in one iteration. With a null loop it goes to the top level and computes all.
void place_before_readers(Editor& editor, Block stage, const Site* loop, bool keep_unit_loops);

/// Inserts `stage` into `loop`, after its last producer there, with new loops over just what one
/// iteration makes ready. With a null loop it goes to the top level and computes all.
void place_after_producers(Editor& editor, Block stage, const Site* loop, bool keep_unit_loops);

/// The innermost loop that holds `all` and one of `some`, or null. A stage that comes between the
/// writers and the readers of a tensor must be there.
const Site* innermost_shared(const Sites& all, const Sites& some);

/// Makes a stage read `replacement(load)` in place of each load of `buffer`.
void redirect_reads(Editor& editor, const Site* stage, const Buffer& buffer,
                    FunctionRef<Expr(const Load&)> replacement);

/// Refuses unless `stage` alone writes its tensor.
void require_sole_writer(const Outline& outline, const Site* stage);

/// Refuses unless `stage` is in its plain loops.
void require_plain_nest(const Outline& outline, const Site* stage);

// The primitives of these names, which `sample_compute_location` also tries out.
void compute_at(Editor& editor, const Site* stage, const Site* loop, bool keep_unit_loops);
void compute_inline(Editor& editor, const Site* stage);

}  // namespace tw
