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

#include "core/dtype/dtype.h"
#include "core/shape/layout.h"
#include "io/common/errors.h"
#include "io/common/float8.h"
#include "io/common/source.h"
#include "kiln/files.h"

namespace kiln::detail::io {

struct Entry {
  TensorInfo info;
  /// Gives an independent tensor on each call, on any thread, or throws `FileError`.
  std::function<AnyTensor()> make;
};

struct Contents {
  FileFormat format;
  /// The entries are in the order of the file. A reader need not check their number, or that their names differ.
  std::vector<Entry> entries = {};
  Metadata metadata = {};
  /// The names of stored tensors that have no entry, since they are parts of others.
  std::set<std::string> companions = {};
};

/// How the elements of a file differ from those of the tensor that is made of them.
struct Encoding {
  std::endian order = std::endian::little;
  /// If the file holds 8-bit floats, this is their type, and the tensor is f32.
  std::optional<Float8> float8 = {};
  /// Whether the file holds pairs of f16, and the tensor is c64.
  bool half_pairs = false;

  bool widens() const { return float8 || half_pairs; }
  std::int64_t stored_size(DType dtype) const { return float8 ? 1 : element_size(dtype) / (half_pairs ? 2 : 1); }
};

/// Returns `item_size` times the product of `sizes`. Throws `FileError` if a size is negative or those that are not
/// zero overflow.
std::int64_t checked_bytes(const Source& source, std::string_view name, std::span<const std::int64_t> sizes,
                           std::int64_t item_size);

/// The number of elements from the first of `layout`, which is not empty, to its last. Throws `FileError` if the layout
/// overflows, has a negative stride or reaches outside `stored` elements.
std::int64_t checked_reach(const Source& source, std::string_view name, const Layout& layout, std::int64_t stored);

/// A tensor with a block of its own, whose elements are at the positions of `layout` in `data`. It views the memory of
/// `data` if there is some that needs no conversion or alignment, and else owns its memory. Throws `FileError`.
AnyTensor stored_tensor(const Source& data, std::string_view name, const Layout& layout, DType dtype,
                        const Encoding& encoding = {});

/// An entry whose description cannot be understood, and whose `make` throws `error`.
Entry damaged_entry(std::string name, const FileError& error);

/// An entry without a dtype, whose `make` throws "load: path: tensor "name": `cause`".
Entry refused_entry(TensorInfo info, const Source& source, std::string cause);

/// The entry of a row-major tensor that is all of `data`. It is refused if `info.dtype` is absent or `sizes` are more
/// than `max_rank`. `info.shape` and `info.stored_bytes` are filled in here.
Entry row_major_entry(TensorInfo info, const Source& data, std::span<const std::int64_t> sizes,
                      const Encoding& encoding = {});

/// Reverses the bytes of each item, which has 1, 2, 4 or 8.
void swap_bytes(std::span<std::byte> items, std::size_t item_size);

}  // namespace kiln::detail::io
