// The parts of statistics.cpp that other statistics are made of. Axes have been checked.
#pragma once

#include <cstdint>

#include "kiln/any_tensor.h"

namespace kiln::detail {

/// The number of values behind each result.
std::int64_t sample_size(const AnyTensor& x, const Axes& axes);

/// A real statistic of `x` that has kept its `axes`, in the dtype and shape that the caller gets.
AnyTensor finished_statistic(const AnyTensor& kept, const AnyTensor& x, const Axes& axes, bool keep);

/// Throws `ValueError` unless the correction of a variance is finite.
void check_correction(const char* operation, double correction);

/// The slope, for each element of `x`, of its p-norm `length`, where `p` is finite. It is zero at a length of zero.
AnyTensor norm_slope(const AnyTensor& x, const AnyTensor& length, double p);

}  // namespace kiln::detail
