// Reading one element of an array in a kernel, which decodes it if it is quantized.
#pragma once

#include <string_view>

#include "backend/gpu/launch.h"
#include "backend/program.h"

namespace kiln::detail::gpu {

/// Declares the macro `name(position)`, which gives an element as `dtype`: that of the array, or for a quantized one
/// f32 for its value or i8 for its code. The layout's offset is not part of the position.
void declare_reader(Launch& launch, std::string_view name, const Array& array, DType dtype);

/// Adds to `key` all the properties of `array` that the text of its reader depends on.
void add_reader_to_key(ProgramKey& key, const Array& array);

}  // namespace kiln::detail::gpu
