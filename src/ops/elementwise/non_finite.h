// Help for composed operations that must take more care where an infinity or a NaN occurs.
//
// On the CPU an operation can look at an intermediate result, and skip that care if it is not needed. Looking would
// make the host wait for a GPU, so nothing is ever known of a tensor there, and the careful way is always taken.
#pragma once

#include "kiln/any_tensor.h"

namespace kiln::detail {

/// Whether the functions below can look at `x`.
inline bool can_inspect(const AnyTensor& x) { return x.device() == Device::cpu(); }

/// Whether each element of `x`, which is f32 or f64, is known to be zero or to have a magnitude from `least` to `most`.
/// Its dtype must hold those bounds.
bool is_known_within(const AnyTensor& x, double least, double most);

/// Whether `x`, which is f32 or f64, is known to hold no infinity and no NaN.
bool is_known_finite(const AnyTensor& x);

/// `x` with zeros for its infinities and NaN.
AnyTensor finite_part(const AnyTensor& x);

/// The same only where `unused` is true, because a zero is about to multiply the element. Finite elements stay, so
/// that the derivative with respect to that zero is still right.
AnyTensor finite_where(const AnyTensor& unused, const AnyTensor& x);

}  // namespace kiln::detail
