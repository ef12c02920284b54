// What tools/gdb/kiln_gdb.py needs from a library that has no debugging information.
#pragma once

#include <cstddef>

namespace kiln::detail {

struct View;

/// The script reads these in order, as words.
struct DebuggerTable {
  // Offsets in a `View`,
  std::size_t storage, shape, strides, offset, dtype, node;
  // in a `Storage`,
  std::size_t block;
  // and in a `Block`.
  std::size_t state, device, data;
  /// A plain, computed copy on the host, which lives until the next call; or null if that fails.
  const View* (*readable_copy)(View* view) noexcept;
};

extern const DebuggerTable debugger_table;

/// Makes a static link take the table.
[[gnu::used]] inline const DebuggerTable* const debugger_anchor = &debugger_table;

}  // namespace kiln::detail
