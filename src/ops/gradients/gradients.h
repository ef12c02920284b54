// What the optimizers and clipping read from `Gradients`, and how they change it.
#pragma once

#include "autodiff/backward.h"
#include "kiln/autodiff.h"

namespace kiln::detail {

using GradientEntry = GradientTable::Entry;

/// The gradient in the dtype of arithmetic, as it was before it was rounded to f16 or bf16.
AnyTensor unrounded_value(const GradientEntry& entry);

/// The entry of `leaf` for a new tensor in the dtype of arithmetic. Its rounding stays pending until someone reads it.
GradientEntry entry_from(const Ref<Node>& leaf, AnyTensor value);

/// Moves `changes` into the table of `gradients`, at a cost in proportion to their number.
void replace_entries(Gradients& gradients, GradientTable changes);

/// The gradient of `leaf`, which must have one, in the dtype of arithmetic. For an f16 or bf16 leaf, it is the result
/// of `+=`, `*=` or clipping before that was rounded.
AnyTensor unrounded_gradient(const Gradients& gradients, const AnyTensor& leaf);

}  // namespace kiln::detail
