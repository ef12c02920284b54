// The CPU's entry point for an element-wise program.
#include <algorithm>

#include "backend/cpu/cpu_backend.h"
#include "backend/cpu/elementwise/runner.h"
#include "backend/cpu/parallel/thread_pool.h"
#include "backend/cpu/strided/copy_kernels.h"
#include "backend/cpu/strided/transposed_copy.h"

namespace kiln::detail::cpu {
namespace {

bool gains_by_streaming(const BoundProgram& program, const Array& out) {
  // Where the result replaces an input, its lines have been read anyway.
  return out.layout.count() * element_size(out.dtype) >= streamed_result_bytes && out.layout.is_contiguous() &&
         std::ranges::none_of(program.inputs, [&](const Array& input) { return input.memory == out.memory; });
}

void run_in_order(const BoundProgram& program, const Array& out) {
  const bool streams = gains_by_streaming(program, out);
  const BoundLoop loop(program, {.out = &out, .streams = streams});
  parallel_ranges(loop.count, elementwise_grain, [&](std::int64_t begin, std::int64_t end) {
    Runner(loop).write(begin, end - begin);
    if (streams) finish_streaming();
  });
}

/// Copying a transposed input first costs less than a cache miss for each of its elements. This works on one slab at a
/// time, which is a few indices of the first axis, so that the copies stay in L2.
void run_by_slabs(const BoundProgram& program, const Array& out) {
  const std::int64_t count = count_of(program.shape);
  const std::int64_t rows = program.shape[0];
  const std::int64_t row_length = count / rows;
  const bool rows_are_adjacent =
      std::ranges::any_of(program.inputs, [](const Array& x) { return x.layout.strides[0] == 1; });
  const std::int64_t slab_rows = std::min(rows, round_up(ceil_div(32768, row_length), rows_are_adjacent ? 64 : 1));
  const std::int64_t slabs = ceil_div(rows, slab_rows);
  const std::int64_t slab_length = slab_rows * row_length;
  // If there are few slabs, they run one after another, and the threads share each of them.
  const std::int64_t parts = slabs < 2 * std::int64_t{thread_count()} ? 1 : thread_count();

  const bool streams = gains_by_streaming(program, out);

  // The loop sees the transposed inputs as row-major buffers. All memory is taken before anything is written.
  BoundProgram on_copies = program;
  PoolVector<BufferLink> links;
  for (std::size_t i = 0; i < program.inputs.size(); ++i) {
    if (!is_transposed(program.inputs[i])) continue;
    on_copies.inputs[i].layout = row_major(program.shape);
    links.push_back({i, links.size()});
  }
  const BoundLoop loop(on_copies, {.out = &out, .streams = streams, .links = links});
  PoolVector<Memory> copies;
  for (std::int64_t part = 0; part < parts; ++part) {
    for (const BufferLink& link : links) {
      copies.push_back(allocate_host(slab_length * element_size(program.inputs[link.operand].dtype)));
    }
  }
  PoolVector<std::byte*> addresses(copies.size());

  const auto run_part = [&](std::int64_t part) {
    const std::size_t first = static_cast<std::size_t>(part) * links.size();
    for (std::int64_t slab = slabs * part / parts; slab < slabs * (part + 1) / parts; ++slab) {
      const std::int64_t height = std::min(slab_rows, rows - slab * slab_rows);
      for (const auto& [input, buffer] : links) {
        Array source = program.inputs[input];
        source.layout.offset += slab * slab_rows * source.layout.strides[0];
        source.layout.shape[0] = height;
        std::byte* copy = copies[first + buffer].data();
        is_transposed(source) ? copy_transposed(source, copy, false)
                              : StridedView(source).read(0, height * row_length, copy);
        addresses[first + buffer] = buffer_address(copy, slab * slab_length * element_size(source.dtype));
      }
      parallel_ranges(height * row_length, elementwise_grain, [&](std::int64_t begin, std::int64_t end) {
        Runner(loop, {&addresses[first], links.size()}).write(slab * slab_length + begin, end - begin);
        if (streams) finish_streaming();
      });
    }
  };
  parts == 1 ? run_part(0) : parallel_for(parts, run_part);
}

/// The compiler vectorizes this loop.
template <class T>
void interleave_parts(const T* __restrict real, const T* __restrict imaginary, std::int64_t count, T* __restrict to) {
  for (std::int64_t i = 0; i < count; ++i) {
    to[2 * i] = real[i];
    to[2 * i + 1] = imaginary[i];
  }
}

/// Computes both parts of a chunk of a complex result into buffers in L1, and interleaves them from there.
template <class T>
void run_as_pairs(const BoundProgram& program, const Array& out) {
  constexpr std::int64_t size = sizeof(T);
  constexpr std::int64_t chunk = 2048 / size;
  const bool streams = gains_by_streaming(program, out);
  const BufferLink link = {program.inputs.size(), 0};
  const BoundLoop loop(program, {.links = {&link, 1}});
  parallel_ranges(loop.count, elementwise_grain, [&](std::int64_t begin, std::int64_t end) {
    alignas(64) T real[chunk];
    alignas(64) T imaginary[chunk];
    alignas(64) T pairs[2 * chunk];
    std::byte* address = nullptr;
    Runner runner(loop, {&address, 1});
    for (; begin < end; begin += chunk) {
      const std::int64_t count = std::min(chunk, end - begin);
      std::byte* to = first_element(out) + 2 * begin * size;
      address = buffer_address(reinterpret_cast<std::byte*>(imaginary), begin * size);
      runner.evaluate(begin, count, reinterpret_cast<std::byte*>(real));
      interleave_parts(real, imaginary, count, streams ? pairs : reinterpret_cast<T*>(to));
      if (streams) streaming_copy()(to, reinterpret_cast<const std::byte*>(pairs), 2 * count * size);
    }
    if (streams) finish_streaming();
  });
}

}  // namespace

void CpuBackend::run(const BoundProgram& program, const Array& out) {
  if (is_complex(out.dtype)) {
    (out.dtype == DType::c64 ? run_as_pairs<float> : run_as_pairs<double>)(program, out);
  } else if (std::none_of(program.inputs.begin(), program.inputs.end(), is_transposed)) {
    run_in_order(program, out);
  } else if (program.code.size() == 1 && out.layout.is_contiguous()) {
    copy_transposed(program.inputs[0], first_element(out));
  } else {
    run_by_slabs(program, out);
  }
}

}  // namespace kiln::detail::cpu
