// The passes over a model's program. They look at formulas and never at the operators that gave
// them, so each applies however a model was exported. All keep the inputs and the outputs, in order
// and with their elements in the same places, though not their shapes.
#pragma once

#include "program/graph_decisions.h"
#include "program/program.h"
#include "support/arithmetic.h"
#include "target/target.h"

namespace tw::program {

/// Those of the passes below that `arithmetic` allows.
Program optimize(Program program, const Target& target, Arithmetic arithmetic,
                 GraphDecisions& decisions);

/// Makes an index that is out of range fail the call exactly when an output depends on it, however
/// the ops are fused. One in a tensor of which the outputs may use only a part is clamped, and is
/// checked by an output with no name, after the program's own.
Program defer_checks(const Program& program);

/// Has `f16` and `bf16` tensors computed and held in `f32`. Inputs, constants, casts, and what only
/// moves their elements stay narrow. An output is rounded as it leaves, and not for its readers.
Program widen_intermediates(const Program& program);

/// Takes every axis of extent 1 out of every tensor that is not joint.
Program drop_unit_axes(const Program& program);

/// Turns views, transposes, slices and broadcasts into the subscripts of their readers, and
/// round constants into literals. Equal ops become one.
///
///   b[i, j] = a[j, i];  c[i] = sum(b[i, k] for k < K)    =>    c[i] = sum(a[k, i] for k < K)
Program compose_views(const Program& program);

/// A product of two dequantized tensors becomes a product of integers, which is scaled after.
Program fold_quantization(const Program& program);

/// Has products and gathers decode quantized weights as they read them, where folding would store
/// them wide. A sum over blocks with a scale each gets an index for the blocks. Where the model or
/// `arithmetic` allows it, the other factor is rounded to bytes, with a scale for each block too.
///
///   sum(x[i, k] * (f32(q[k, j]) * s[k // 32, j]) for k < K)
///   =>  sum(f32(sum(i32(b[i, g, k]) * i32(q[32 * g + k, j]) for k < 32)) * (t[i, g] * s[g, j])
///   ...)
Program keep_weights_narrow(const Program& program, Arithmetic arithmetic);

/// Computes only the part of a tensor that its readers take, if that is one window of an axis.
Program narrow_to_readers(const Program& program);

/// Where a product's signed bytes are constants of so small a magnitude that the target has a
/// faster instruction for them, says so with a clamp. A kernel knows no constant's value, only its
/// text.
///
///   sum(a[i, k] * i32(w[k, j]) ...)    =>    sum(a[i, k] * i32(clamp(w[k, j], -64, 64)) ...)
Program bound_weights(const Program& program, const Target& target);

/// Divides by a softmax's sum after the product that takes its weights. No other factor is moved
/// past a product: only here do bounds show that nothing overflows or underflows for it.
///
///   sum(e[i, k] / s[i] * v[k, j] for k < K)    =>    sum(e[i, k] * v[k, j] for k < K) / s[i]
Program delay_softmax_division(const Program& program);

/// Folds a batch norm that follows a sum into the sum's weights, unless they are round numbers or
/// would leave the normal ones. Other scales stay in the epilogue, where they keep whole results
/// exact.
Program fold_batch_norms(const Program& program);

/// Stores the result of each convolution with its filters innermost, and what follows from it in
/// the same way, so that nothing is turned between two convolutions. For each region of such
/// tensors, a search may decide to leave them as they were written.
Program choose_layouts(const Program& program, const Target& target, GraphDecisions& decisions);

/// Where all readers take a tensor through one permutation or splitting of its axes, has it
/// computed so in the first place. They can then be its epilogue.
Program align_producers(const Program& program);

/// Decides for the tensors around a depthwise convolution or a pool whether to store their channels
/// in blocks, each of which is an image of its own.
///
///   t[i, j, c]    =>    t[c // 16, i, j, c % 16]
Program block_channels(const Program& program, const Target& target, GraphDecisions& decisions);

/// Adds the copies that give each output, and each tensor that is updated, memory of its own, and
/// those that put the new value of an `inout` in its place.
Program own_storage(const Program& program);

// These are for the small program of one kernel.

/// Writes each map into the one stage that reads it, if that reads it in place.
Program inline_maps(const Program& kernel);
/// Makes one axis of two that always go together, as the rows and columns under a 1 x 1
/// convolution, or the batch and the length under a dense layer. If both are open, their product is
/// a new size, which the result's `sizing` has too.
Program merge_axes(Program kernel);
/// Views an input with more axes where that gives each index of a reduction a subscript of its own.
/// Each view is a further input, in the memory of the first.
///
///   sum(q[i, 32 * h + k] ... for k < 32)    =>    sum(q[i, h, k] ... for k < 32)
Program split_input_axes(const Program& kernel);

}  // namespace tw::program
