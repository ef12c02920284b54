// The scheduler of one launch. It merges the axes, chooses how each operand is addressed, and finds the loop for that.
#pragma once

#include <cstdint>
#include <span>

#include "backend/cpu/interpreter/interpreted_loop.h"
#include "backend/cpu/jit/compiler.h"
#include "backend/cpu/loop.h"
#include "backend/cpu/strided/strided_view.h"
#include "backend/pipeline.h"
#include "core/storage/block.h"

namespace kiln::detail::cpu {

/// The most elements that `Runner::read` gives at once, unless they are one run of a plain load.
inline constexpr std::int64_t max_read = 2048;

/// The addresses of a pipeline's buffers for one thread. Only the rows that the thread is working on need be there.
using BufferAddresses = std::span<std::byte* const>;

/// The address that a buffer would have if its bytes from `offset` on were at `part`.
inline std::byte* buffer_address(std::byte* part, std::int64_t offset) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return reinterpret_cast<std::byte*>(reinterpret_cast<std::uintptr_t>(part) - offset);
}

/// Whether each element of `input` is read so often that it is worth a copy which a loop can address.
inline bool is_read_many_times(const Array& input) { return input.layout.distinct_count() <= input.layout.count() / 8; }

struct LoopOptions {
  /// `Runner::read` may be called, which needs a buffer for the results.
  bool buffers_results = false;
  /// Where `Runner::write` puts the results.
  const Array* out = nullptr;
  /// Results may be written past the caches. Each thread must then end with `finish_streaming`.
  bool streams = false;
  /// If this is not zero, the values are wanted only as partial sums, of rows that have this length or parts of them.
  std::int64_t summed_length = 0;
  /// The loop's index space is the program's with its axes in this order, unless this is null.
  const Axes* order = nullptr;
  std::span<const BufferLink> links = {};
};

/// All that the threads of one launch share. Each of them runs it through a `Runner`.
struct BoundLoop {
  /// Finds or compiles the loop, and allocates all the memory that it needs. The program must outlive the loop. Inputs
  /// that are broadcast must have their values by now, unless they are in a pipeline's buffers.
  explicit BoundLoop(const BoundProgram& program, const LoopOptions& options = {});

  enum class Method : std::uint8_t {
    /// The loop addresses the elements where they are.
    direct,
    /// They are copied to or from a temporary, a chunk at a time.
    packed,
    /// They repeat with a short period, and have been copied often enough for a chunk that begins anywhere in it.
    tiled,
  };

  /// An input, a side output, or a result that is not contiguous.
  struct Operand {
    /// The operand's memory, unless that is a pipeline's buffer.
    std::byte* memory = nullptr;
    std::int32_t buffer = -1;
    Method method = Method::direct;
    std::uint8_t size = 0;
    /// For a packed operand, its index in `packed_views`.
    std::uint16_t view = 0;
    /// For a direct operand, the offset of its first element, and for a packed one that of its temporary. For a tiled
    /// one, its period.
    std::int64_t offset = 0;
  };

  std::int64_t row_length() const { return shape.back(); }
  /// Whether the program is a single load or constant, which is a packed operand that needs no loop.
  bool is_copy() const { return compiled.function == nullptr && !interpreted; }

  /// At most one of these is set.
  jit::LoopHandle compiled;
  Ref<const InterpreterCache::Entry> interpreted;
  /// If this is not zero, the compiled loop gives this many partial sums of each row, and not the values.
  std::int64_t sum_lanes = 0;

  PoolVector<Operand> operands;
  std::size_t inputs;
  /// The first element of a contiguous `out`. Any other is the last operand.
  std::byte* contiguous_out = nullptr;
  bool has_strided_out = false;
  const Bits* scalars;
  PoolVector<StridedView> packed_views;
  /// The index space, with those axes merged that all direct operands allow. It has at least one axis.
  Shape shape;
  /// For each axis, the stride in bytes of each operand.
  PoolVector<std::int64_t> strides;
  /// The tiles, and the copies of small inputs that are read many times.
  PoolVector<Memory> copies;

  /// The workspace of the thread that bound the loop, whose stack may be small. The pool's workers have their own. It
  /// begins with the buffer for results.
  Memory workspace;
  std::int64_t interpreter_offset = 0;

  std::int64_t count;
  /// The most elements that the temporaries and tiles can serve at once.
  std::int64_t chunk_length;
  DType dtype;
  std::int64_t result_size;
};

}  // namespace kiln::detail::cpu
