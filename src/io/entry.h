// What a reader finds in a file: descriptions of tensors, each with a way to make it later.
#pragma once

#include <bit>
#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "core/layout.h"
#include "io/source.h"
#include "kiln/files.h"

namespace kiln::detail::io {

struct Entry {
  TensorInfo info;
  /// Gives an independent tensor on each call, on any thread, or throws `FileError`.
  std::function<AnyTensor()> make;
};

struct Contents {
  FileFormat format;
  /// In the order of the file. `opened` refuses a name that occurs twice, and too many.
  std::vector<Entry> entries = {};
  Metadata metadata = {};
  /// The names of stored tensors that have no entry, since they are parts of others.
  std::set<std::string> companions = {};
};

/// `item_size` times the product of `sizes`. Throws `FileError` if a size is negative or those that are not zero
/// overflow.
std::int64_t checked_bytes(const Source& source, std::string_view name, std::span<const std::int64_t> sizes,
                           std::int64_t item_size);

/// A tensor with a block of its own, whose elements are at the positions of `layout` in `data`. It reads `data` in
/// place unless that is unaligned, is in the other byte order, or has bools other than 0 and 1. Throws `FileError` if
/// the layout overflows, has a negative stride or reaches outside `data`.
AnyTensor stored_tensor(const Source& data, std::string_view name, const Layout& layout, DType dtype,
                        std::endian order = std::endian::little);

/// The entry that calls `stored_tensor`, whose checks are made now. `info.dtype` is set; `info.shape` and
/// `info.stored_bytes` are filled in here.
Entry stored_entry(TensorInfo info, const Source& data, const Layout& layout, std::endian order = std::endian::little);

/// An entry without a dtype, whose `make` throws "load: path: tensor "name": `cause`".
Entry refused_entry(TensorInfo info, const Source& source, std::string cause);

/// The entry of a row-major tensor that is all of `data`. It is refused if `info.dtype` is absent or `sizes` are more
/// than `max_rank`. `info.shape` and `info.stored_bytes` are filled in here.
Entry row_major_entry(TensorInfo info, const Source& data, std::span<const std::int64_t> sizes,
                      std::endian order = std::endian::little);

/// Reverses the bytes of each item, which has 1, 2, 4 or 8.
void swap_bytes(std::span<std::byte> items, std::size_t item_size);

}  // namespace kiln::detail::io
