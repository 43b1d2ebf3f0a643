// The rewrites that bring the spellings of one result to the form that schedules best.
#pragma once

#include <cstdint>
#include <optional>

#include "program/program.h"

namespace tw::program {

/// Each gives an intermediate the order of axes that its operands have, or that its last reader
/// takes them in. One that has either order already keeps it.
std::optional<Program> follow_operands(const Program& program, int64_t);
std::optional<Program> follow_readers(const Program& program, int64_t);

/// Turns each intermediate of many points with a few elements each, so that the points are its last
/// axis.
std::optional<Program> put_points_last(const Program& written, int64_t);

/// Where data picks the last subscript for many channels at once, in a scatter or in a reduction
/// over the channels, works on copies that have the channels last.
///
///   y[c, at[i]] += x[c, i]    =>    u[i, c] = x[c, i];  t[at[i], c] += u[i, c];  y[c, j] = t[j, c]
std::optional<Program> put_channels_last(const Program& program, int64_t);

/// Gives a reduction that is written more than once a tensor of its own.
std::optional<Program> share_reductions(const Program& program, int64_t);

/// Has each element collect its own terms, where a scatter's subscripts are made of its indices.
///
///   y[i + r] += x[i] * w[r] for i < N, r < R
///   =>  y[o] = sum(x[o - r] * w[r] if 0 <= o - r < N else 0 for r < R)
std::optional<Program> gather_scatters(const Program& program, int64_t);

/// Takes just the terms that an equation of indices leaves, as `gather_scatters` does.
///
///   sum(x[i] * w[r] if o == i + r else 0 for i < N, r < R)
///   =>  sum(x[o - r] * w[r] if 0 <= o - r < N else 0 for r < R)
std::optional<Program> solve_equations(const Program& program, int64_t);

/// Writes bounds with `min` and `max`, and conditions with `abs` or `not`, as plain comparisons.
///
///   sum(x[j] for max(0, i - 3) <= j < i + 1)
///   =>  sum(x[j] if i - 3 <= j <= i else 0 for j < N)
std::optional<Program> open_conditions(const Program& program, int64_t);

/// Gives the costly subscripts and values of a scatter by data tensors of their own.
std::optional<Program> separate_scatters(const Program& program, int64_t);

/// Reads the one term that an equation with data leaves of a range.
std::optional<Program> read_picked_terms(const Program& program, int64_t);

/// Computes just the elements of a reduction that its one reader takes, if those are few.
///
///   t[e, i] = sum(x[i, k] * w[e, k] for k < K);  y[i] = t[pick[i], i]
///   =>  y[i] = sum(x[i, k] * w[pick[i], k] for k < K)
std::optional<Program> skip_unread_elements(const Program& program, int64_t);

/// Sorts many short rows by counting, for each key, those that come before it.
std::optional<Program> count_ranks(const Program& program, int64_t);

/// The same with no loop, where one place is wanted. A read at that position becomes a choice.
std::optional<Program> write_out_ranks(const Program& program, int64_t);

/// Makes the products of a group that shares an operand the rows of one, if each has few rows.
std::optional<Program> stack_groups(const Program& program, int64_t);

/// Gives the reductions of a softmax the condition under which its scores are not minus infinity.
std::optional<Program> skip_masked_scores(const Program& program, int64_t);

/// Gives each phase of an axis a reduction of its own, over just the terms that count in it.
std::optional<Program> split_phases(const Program& program, int64_t);

/// Runs a reduction over just the window that its conditions leave.
///
///   sum(x[j] if i - 3 <= j <= i else 0 for j < N)
///   =>  sum(x[i - 3 + w] if 0 <= i - 3 + w else 0 for w < 4)
std::optional<Program> reduce_over_windows(const Program& program, int64_t);

/// A long sum of floats stays as accurate as it was.
///
///   y[i] = sum(x[j] for j < i + 1)    =>    y[i] = x[i] + (y[i - 1] if i > 0 else 0)
std::optional<Program> scan_running_sums(const Program& program, int64_t);

/// g[i, j] = sum(a[m, i] * a[m, j] for m < M)    =>    g[i, j] = h[i, j] if j <= i else h[j, i]
std::optional<Program> use_symmetry(const Program& program, int64_t);

/// Makes whole products of rows that pick the same weights, in blocks of that many rows.
std::optional<Program> group_rows(const Program& program, int64_t block);

/// Takes the factors of a sum in pairs, in the order of the fewest operations, and a window one
/// axis at a time.
///
///   sum(x[t, i] * a[i, r] * b[r, o] for i < I, r < R)    =>    sum(xa[t, r] * b[r, o] for r < R)
std::optional<Program> order_contractions(const Program& program, int64_t);
/// The same through the sums among the factors, so that (a b) c may become a (b c).
std::optional<Program> rebracket_products(const Program& program, int64_t);

/// y[i] = max(x[i + k] for k < 60)
/// =>  part[p] = max(x[p + k] for k < 10);  y[i] = max(part[i + 10 * n] for n < 6)
std::optional<Program> split_long_windows(const Program& program, int64_t);

/// y[b, k] = sum(x[b, n] * cos(f * k * n) for n < N)    =>    sum(x[b, n] * table[k, n] for n < N)
std::optional<Program> hoist_invariants(const Program& program, int64_t);

/// sum(x[i, k] * (f32(q[k, j]) * s[k // 32, j]) for k < K)
/// =>  sum(x[i, k] * w[j, k] for k < K)
std::optional<Program> separate_decoding(const Program& program, int64_t);

/// Computes and stores integers in the narrowest types that hold their values, so that a vector has
/// more of them. A long sum is taken in blocks that such a type holds.
///
///   u8(sum(i32(x[i + r]) for r < 9) // 9)    =>    u8(sum(u16(x[i + r]) for r < 9) // 9)
std::optional<Program> narrow_integers(const Program& program, int64_t);

/// Makes one axis of adjacent ones that are only rows to the kernel's products, so that a tile may
/// take its rows from several. Unlike the others, it views the parameters under new shapes.
///
///   y[b, l, n] = sum(x[b, l, k] * w[k, n] ...)    =>    y[r, n] = sum(x[r, k] * w[k, n] ...)
std::optional<Program> merge_rows(const Program& program, int64_t);

/// A matrix product as seven of half the size, if it has at least `size` terms for each element of
/// its operands and its result, at the least sizes. Those of a constant count a quarter.
std::optional<Program> strassen(const Program& program, int64_t size);

/// Takes a scan along two axes by diagonals. No element of a diagonal reads another, so a step is a
/// row of vectors, even where the scan has no free axis. It suits a long scan with few rows, which
/// touches no whole table but its own: one that is stored by rows would have to be gathered.
///
///   d[i, j] = f(d[i - 1, j], d[i, j - 1]);  y = d[N - 1, M - 1]
///   =>  w[s, i] = f(w[s - 1, i - 1], w[s - 1, i]) if 0 <= s - i < M else 0;
///       y = w[N + M - 2, N - 1]
std::optional<Program> take_wavefronts(const Program& program, int64_t size);

}  // namespace tw::program
