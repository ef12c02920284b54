// The body of each element-wise operation, in the dialect.
#pragma once

#include <string>
#include <string_view>

#include "kiln/detail/op.h"
#include "kiln/dtype.h"

namespace kiln::detail::gpu {

/// The expression for `op` on operands of `dtype`, which are names. It is still to be converted to its result's type.
std::string operation_text(Op op, DType dtype, std::string_view a, std::string_view b = {}, std::string_view c = {});

/// The expression for a cast, with the meaning that the CPU gives it.
std::string cast_text(DType from, DType to, std::string_view x);

/// The functions that the text of `op` calls. They may be repeated.
std::string_view functions_for(Op op, DType dtype);

}  // namespace kiln::detail::gpu
