// Tensors whose axes have labels, and the product of two of them.
#pragma once

#include "kiln/any_tensor.h"
#include "patterns/contraction_order.h"

namespace kiln::detail {

/// A list of labels, one for each axis.
using Labels = Axes;

LabelSet label_set(const Labels& labels);

/// No label is repeated, and one that two tensors share has the same size in both.
struct Labelled {
  AnyTensor tensor;
  Labels labels;
};

/// `x` summed over the labels that are not `kept`, in its own dtype.
Labelled summed_to(const Labelled& x, const LabelSet& kept);

/// A view of `x` with the axes in `order`, which has all its labels, and with size 1 for those that it lacks.
AnyTensor arranged(const Labelled& x, const Labels& order);

/// The product of two tensors of one dtype, summed over the labels that are not `kept`, which both have. Its axes
/// follow `preferred` where that costs no copy. Throws `ShapeError` if it is too large for a tensor.
Labelled contracted(const Labelled& a, const Labelled& b, const LabelSet& kept, const Labels& preferred);

}  // namespace kiln::detail
