// The .npy file, and NumPy's description of an array, which members of an .npz and pickled arrays give too.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "io/common/entry.h"
#include "io/common/sink.h"
#include "io/common/source.h"

namespace kiln::detail::io {

/// The name of the tensor of an .npy, which is NumPy's name for an array that was given none.
inline constexpr const char* npy_tensor_name = "arr_0";

/// The result has one entry, named `npy_tensor_name`.
Contents read_npy(const Source& source);

/// The tensor must not be quantized.
void write_npy(Sink& sink, const LazyTensor& tensor);

inline constexpr std::string_view npy_magic = "\x93NUMPY";

/// The magic string, the version and the length of the header take no more.
inline constexpr std::uint64_t npy_preamble_bytes = 12;

struct NpyHeader {
  /// NumPy's code for the dtype, such as "<f4", or else "structured".
  std::string descr = {};
  bool fortran_order = false;
  std::vector<std::int64_t> sizes = {};

  std::endian order() const { return descr.starts_with('>') ? std::endian::big : std::endian::little; }
};

/// Where the elements start, from the first `npy_preamble_bytes` of `source`. Messages call the array `name`.
std::uint64_t npy_data_offset(const Source& source, std::string_view name);

/// Parses the first `npy_data_offset` bytes of `source`.
NpyHeader parse_npy_header(const Source& source, std::string_view name);

/// All that precedes the elements of `tensor` in an .npy. Throws `FileError` for a dtype that NumPy lacks.
std::string npy_header_of(const std::string& path, const LazyTensor& tensor);

/// Returns nothing if Kiln has no such dtype.
std::optional<DType> numpy_dtype(std::string_view descr);

/// The bytes of each element, if they are strings.
std::optional<std::size_t> numpy_string_width(std::string_view descr);

/// Estimates the memory that an array of strings takes as metadata. Returns nothing for any other array, or on
/// overflow.
std::optional<std::uint64_t> numpy_strings_cost(const NpyHeader& header);

/// Converts an array of strings, whose cost the caller has bounded, to metadata. Returns nothing if `elements` is too
/// short.
std::optional<MetadataValue> numpy_strings(const NpyHeader& header, std::string_view elements);

/// The entry of an array whose elements are at the start of `data`.
Entry numpy_entry(const Source& data, const std::string& name, const NpyHeader& header);

}  // namespace kiln::detail::io
