// The plain values that checkpoints hold beside tensors, in each of the ways that Python pickles them. Every function
// gives nothing for an object of another kind, and takes time linear in the size of what it gives.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "io/npy.h"
#include "io/pickle.h"
#include "kiln/metadata.h"

namespace kiln::detail::io {

using PythonItems = std::span<const pickle::Object* const>;

/// Whether this global is one of those from which Python rebuilds such values.
bool is_value_global(std::string_view name);

/// A bool, an i64, an f64 or a string, from Python's or NumPy's. A larger integer is a u64, or else its decimal digits.
/// A device or a dtype is its name.
std::optional<MetadataValue> python_scalar(const pickle::Object& object);

/// From bytes or a bytearray.
std::optional<std::string> python_bytes(const pickle::Object& object);

/// The items of a list, tuple, set or torch.Size, or the two parts of a complex number.
std::optional<PythonItems> python_sequence(const pickle::Object& object);

/// Each key followed by its value, from a dict, OrderedDict, defaultdict or Counter.
std::optional<std::vector<const pickle::Object*>> python_mapping(const pickle::Object& object);

/// A short sequence of integers that are not negative.
std::optional<std::vector<std::int64_t>> python_sizes(const pickle::Object& object);

struct PickledArray {
  NpyHeader header;
  std::string elements;
};

/// A NumPy array, or a NumPy scalar as an array of rank 0.
std::optional<PickledArray> numpy_array(const pickle::Object& object);

}  // namespace kiln::detail::io
