// The plain values that checkpoints hold beside tensors, in each of the ways that Python pickles them. Every function
// gives nothing for an object of another kind, and takes time linear in the size of what it gives.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "io/numpy/npy.h"
#include "io/pytorch/pickle.h"
#include "kiln/metadata.h"

namespace kiln::detail::io {

using PythonItems = std::span<const pickle::Object* const>;

/// A bound on the bytes that `python_scalar`, `python_bytes` or `numpy_array` goes through for this object.
std::uint64_t python_value_cost(const pickle::Object& object);

/// A bool, an i64, an f64 or a string, from Python's or NumPy's. A larger integer is a u64, or else its decimal digits.
/// A device, a dtype, a class or a function is its name, and a path its text. An object that is made from one such
/// value and nothing else, as the member of an enum is, counts as that value.
std::optional<MetadataValue> python_scalar(const pickle::Object& object);

/// From bytes or a bytearray.
std::optional<std::string> python_bytes(const pickle::Object& object);

/// The items of a list, tuple, set, torch.Size or NumPy array of objects, or the two parts of a complex number.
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
