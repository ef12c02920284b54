// NumPy's description of an array, as .npy files, members of an .npz and pickled arrays all give it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "io/entry.h"

namespace kiln::detail::io {

inline constexpr std::string_view npy_magic = "\x93NUMPY";

/// The magic string, the version and the length of the header take no more.
inline constexpr std::uint64_t npy_preamble_bytes = 12;

struct NpyHeader {
  /// Such as "<f4", or "structured".
  std::string descr = {};
  bool fortran_order = false;
  std::vector<std::int64_t> sizes = {};

  std::endian order() const { return descr.starts_with('>') ? std::endian::big : std::endian::little; }
};

/// Where the elements start, from the first `npy_preamble_bytes` of `source`. Messages call the array `name`.
std::uint64_t npy_data_offset(const Source& source, std::string_view name);

/// From the first `npy_data_offset` bytes of `source`.
NpyHeader parse_npy_header(const Source& source, std::string_view name);

/// All that precedes the elements of `tensor` in an .npy. Throws `FileError` for a dtype that NumPy lacks.
std::string npy_header_of(const std::string& path, std::string_view name, const AnyTensor& tensor);

/// Absent if Kiln has no such dtype.
std::optional<DType> numpy_dtype(std::string_view descr);

/// The entry of an array that has `available` bytes of elements, which `elements` supplies when it is made.
Entry numpy_entry(const Source& source, const std::string& name, const NpyHeader& header, std::uint64_t available,
                  std::function<Source()> elements);

}  // namespace kiln::detail::io
