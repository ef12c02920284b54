// Operators of several steps compute in f32 or f64, and round once at the end.
#pragma once

#include "kiln/tensor.h"

namespace kiln::onnx {

/// Unlike `to`, this leaves a view of that dtype as it is.
inline AnyTensor with_dtype(const AnyTensor& x, DType dtype) { return x.dtype() == dtype ? x : x.to(dtype); }

inline AnyTensor at_least_f32(const AnyTensor& x) { return x.dtype() == DType::f64 ? x : with_dtype(x, DType::f32); }

/// The dtype of `x`, or f32 if it is quantized.
inline DType result_dtype_for(const AnyTensor& x) { return x.dtype() == DType::qfloat ? DType::f32 : x.dtype(); }

}  // namespace kiln::onnx
