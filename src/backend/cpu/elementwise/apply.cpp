// A single element-wise operation on a few elements, without the cost of a program. Each step runs over all the
// elements: gather the operands, convert them, call the operation's block kernel, convert the result, and scatter it.
// Most calls have contiguous operands of one dtype, or one of them and a number, and go straight to the kernel.
#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "backend/cpu/cpu_backend.h"
#include "backend/cpu/interpreter/block_kernels.h"
#include "backend/cpu/strided/elements.h"
#include "backend/cpu/strided/runs.h"
#include "core/memory/free_lists.h"

namespace kiln::detail::cpu {
namespace {

/// The axes of a layout that is broadcast to a shape, from the last to the first, merged where the strides allow. There
/// are at least two.
struct MergedAxes {
  MergedAxes(const Layout& layout, const Shape& shape) {
    for (int axis = shape.rank() - 1, own = layout.rank() - 1; axis >= 0; --axis, --own) {
      const std::int64_t size = shape.data()[axis];
      if (size == 1) continue;
      const std::int64_t stride = own >= 0 && layout.shape.data()[own] == size ? layout.strides.data()[own] : 0;
      if (count > 0 && stride == sizes[count - 1] * strides[count - 1]) {
        sizes[count - 1] *= size;
      } else {
        add(size, stride);
      }
    }
    while (count < 2) add(1, 0);
  }

  void add(std::int64_t size, std::int64_t stride) {
    sizes[count] = size;
    strides[count++] = stride;
  }

  int count = 0;
  std::int64_t sizes[max_rank];
  std::int64_t strides[max_rank];
};

template <class T>
T element_at(const std::byte* address) {
  T element;
  std::memcpy(&element, address, sizeof(T));
  return element;
}

/// Copies the elements along the axes up to `outermost` from `strided` to `flat` if `Gathers`, and else the other way.
/// Returns the end of the flat elements.
template <bool Gathers, class T>
T* copy_along(const MergedAxes& axes, int outermost, T* strided, T* flat) {
  const std::int64_t rows = axes.sizes[outermost];
  const std::int64_t row_stride = axes.strides[outermost];
  if (outermost > 1) {
    for (std::int64_t row = 0; row < rows; ++row) {
      flat = copy_along<Gathers>(axes, outermost - 1, strided + row * row_stride, flat);
    }
    return flat;
  }
  const std::int64_t length = axes.sizes[0];
  const std::int64_t stride = axes.strides[0];
  for (std::int64_t row = 0; row < rows; ++row, flat += length) {
    T* run = strided + row * row_stride;
    if (length >= short_run && stride == 1) {
      std::copy_n(Gathers ? run : flat, length, Gathers ? flat : run);
    } else if (!Gathers) {
      for (std::int64_t i = 0; i < length; ++i) run[i * stride] = flat[i];
    } else if (length >= short_run && stride == 0) {
      std::fill_n(flat, length, *run);
    } else {
#pragma GCC unroll 4
      for (std::int64_t i = 0; i < length; ++i) flat[i] = run[i * stride];
    }
  }
  return flat;
}

template <bool Gathers>
void copy_array(const ArrayRef& array, const Shape& shape, std::int64_t count, std::byte* flat) {
  visit_size(element_size(array.dtype), [&]<class T>(std::type_identity<T>) {
    auto* first = reinterpret_cast<T*>(array.first);
    if (Gathers && array.contiguous_count == 1) {
      std::fill_n(reinterpret_cast<T*>(flat), count, element_at<T>(array.first));
    } else {
      const MergedAxes axes(*array.layout, shape);
      copy_along<Gathers>(axes, axes.count - 1, first, reinterpret_cast<T*>(flat));
    }
  });
}

/// The steps before and after the kernel, and the buffers between them. A step writes to `to`, or to a new buffer if
/// that is null, and returns where its result is.
class Steps {
 public:
  Steps(const Shape& shape, std::int64_t count) : shape_(shape), count_(count) {}
  Steps(const Steps&) = delete;
  Steps& operator=(const Steps&) = delete;
  ~Steps() {
    while (used_ > 0) free_lists::give(buffers_[--used_], buffer_bytes());
  }

  std::byte* destination(std::byte* to) {
    if (to != nullptr) return to;
    buffers_[used_] = static_cast<std::byte*>(free_lists::take(buffer_bytes()));
    return buffers_[used_++];
  }

  /// The elements of `operand` in row-major order, as `dtype`. If `to` is null, they may stay where they are.
  std::byte* read(const ArrayRef& operand, DType dtype, std::byte* to = nullptr) {
    return operand.dtype == dtype ? gather(operand, to) : convert(gather(operand, nullptr), operand.dtype, dtype, to);
  }

  std::byte* gather(const ArrayRef& operand, std::byte* to) {
    if (operand.contiguous_count == count_ && to == nullptr) return operand.first;
    to = destination(to);
    copy_array<true>(operand, shape_, count_, to);
    return to;
  }

  std::byte* convert(const std::byte* elements, DType from, DType dtype, std::byte* to) {
    // The 16-bit floats convert only to and from f32.
    if ((is_half(from) || is_half(dtype)) && from != DType::f32 && dtype != DType::f32) {
      return convert(convert(elements, from, DType::f32, nullptr), DType::f32, dtype, to);
    }
    to = destination(to);
    cast_kernel(from, dtype)(to, elements, nullptr, nullptr, count_);
    return to;
  }

 private:
  std::size_t buffer_bytes() const { return static_cast<std::size_t>(count_) * sizeof(double); }

  const Shape& shape_;
  std::int64_t count_;
  std::size_t used_ = 0;
  /// Each of three operands takes at most three buffers, and so does the result.
  std::array<std::byte*, 12> buffers_;
};

DType computed_dtype(Op op, DType compute) { return is_comparison(op) ? DType::boolean : compute; }

[[gnu::noinline]] void apply_in_steps(Op op, DType compute, std::span<const ArrayRef> operands, const ArrayRef& out) {
  const bool is_flat = out.contiguous_count >= 0;
  const std::int64_t count = is_flat ? out.contiguous_count : out.layout->count();
  const DType computed = computed_dtype(op, compute);
  std::byte* const last = is_flat ? out.first : nullptr;
  std::byte* result = computed == out.dtype ? last : nullptr;
  Steps steps(out.layout->shape, count);
  if (op == Op::cast) {
    result = steps.read(operands[0], compute, result);
  } else {
    std::array<const std::byte*, 3> data = {};
    for (std::size_t i = 0; i < operands.size(); ++i) {
      data[i] = steps.read(operands[i], op == Op::where && i == 0 ? DType::boolean : compute);
    }
    result = steps.destination(result);
    block_kernel(op, compute)(result, data[0], data[1], data[2], count);
  }
  if (computed != out.dtype) result = steps.convert(result, computed, out.dtype, last);
  if (!is_flat) copy_array<false>(out, out.layout->shape, count, result);
}

/// Runs a binary kernel whose first or second operand is one element that repeats.
[[gnu::noinline]] void apply_with_number(BlockKernel kernel, const ArrayRef& elements, const ArrayRef& number,
                                         bool number_is_first, const ArrayRef& out) {
  constexpr std::int64_t piece = 256;
  const std::int64_t count = out.contiguous_count;
  const std::int64_t size = element_size(number.dtype);
  alignas(allocation_alignment) std::byte repeated[piece * sizeof(double)];
  visit_size(size, [&]<class T>(std::type_identity<T>) {
    // Whole cache lines are filled, which needs no tail.
    constexpr std::int64_t line = cache_line_bytes / sizeof(T);
    const T element = element_at<T>(number.first);
    for (std::int64_t i = 0; i < std::min(count, piece); i += line) {
      std::fill_n(reinterpret_cast<T*>(repeated) + i, line, element);
    }
  });
  for (std::int64_t done = 0; done < count; done += piece) {
    const std::byte* part = elements.first + done * size;
    kernel(out.first + done * element_size(out.dtype), number_is_first ? repeated : part,
           number_is_first ? part : repeated, nullptr, std::min(piece, count - done));
  }
}

}  // namespace

void CpuBackend::apply(Op op, DType compute, std::span<const ArrayRef> operands, const ArrayRef& out) {
  const ArrayRef& a = operands.front();
  const ArrayRef& b = operands.back();
  const std::int64_t count = out.contiguous_count;
  const bool converts = a.dtype != compute || b.dtype != compute || out.dtype != computed_dtype(op, compute);
  if (op != Op::cast && op != Op::where && !converts && count > 0) {
    const bool a_is_whole = a.contiguous_count == count;
    const ArrayRef& other = a_is_whole ? b : a;
    if (a_is_whole && b.contiguous_count == count) {
      return block_kernel(op, compute)(out.first, a.first, b.first, nullptr, count);
    }
    if ((a_is_whole || b.contiguous_count == count) && other.contiguous_count == 1) {
      return apply_with_number(block_kernel(op, compute), a_is_whole ? a : b, other, !a_is_whole, out);
    }
  }
  apply_in_steps(op, compute, operands, out);
}

}  // namespace kiln::detail::cpu
