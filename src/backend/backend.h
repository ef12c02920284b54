// The interface of a device, and the one way in which an operation reaches a kernel:
//
//   if (has_kernel(device, problem)) launch_on(device).softmax(problem, ...); else run the reference implementation
//
// Every device has the primitives, so a call of one needs only `launch_on`.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "backend/attention.h"
#include "backend/convolution.h"
#include "backend/distribution.h"
#include "backend/fft.h"
#include "backend/normalization.h"
#include "backend/pipeline.h"
#include "backend/pooling.h"
#include "backend/program.h"
#include "backend/quantized.h"
#include "backend/reduction_dims.h"
#include "backend/softmax.h"
#include "core/context.h"
#include "core/storage/block.h"
#include "kiln/device.h"
#include "kiln/generator.h"
#include "platform/floating_point_mode.h"

namespace kiln::detail {

/// An operand or the result of `Backend::apply`. Unlike an `Array`, it only refers to its layout.
struct ArrayRef {
  /// The address of the element whose coordinates are all zero.
  std::byte* first;
  const Layout* layout;
  /// As `Layout::contiguous_count` gives it.
  std::int64_t contiguous_count;
  DType dtype;
};

/// A row-major matrix of f32, f64, i64 or u64.
struct Rows {
  const std::byte* data;
  DType dtype;
  std::int64_t count;
  std::int64_t length;
};

/// Selects elements as `torch.gather` does: each position of `array` stands for the element at the same position, but
/// with its coordinate along `axis` replaced by the index that is stored there.
struct IndexArray {
  /// The indices, which are i64.
  Array array;
  int axis;
  /// Negative indices count from the end, rather than being out of range.
  bool from_end;
};

/// The address of the element whose coordinates are all zero. It is null for an absent operand, which is `Array{}`.
template <class T = std::byte>
T* first_element(const Array& array) {
  return reinterpret_cast<T*>(array.memory + array.layout.offset * element_size(array.dtype));
}

/// Callers have checked all arguments, no kernel is given an empty result, and a plain pointer is to row-major
/// elements. No result depends on the number of threads, or on how an input was computed. Every kernel is pure
/// virtual, so that neither a back end nor the tracer in traced_backend.cpp compiles without it.
class Backend {
 public:
  /// Whether the device computes in f64. Some OpenCL devices do not.
  virtual bool has_f64() const = 0;

  // Memory.

  virtual Memory allocate(std::int64_t bytes) = 0;

  /// Kernels may return before they have run, but run in order. These three wait as far as they need to. For a bad
  /// index that a gather or scatter could not yet report, `download` throws `IndexError` if the bytes depend on it, and
  /// `synchronize` does if the calling thread gave it.
  virtual void upload(const std::byte* host, std::int64_t bytes, std::byte* to) = 0;
  virtual void download(const std::byte* from, std::int64_t bytes, std::byte* host) = 0;
  virtual void synchronize() = 0;
  /// `synchronize` for a destructor: a bad index, or a failure of the device, is left for a later call to report.
  virtual void wait() noexcept = 0;

  // The primitives. Every device has these kernels, and the reference implementations are composed of them.

  /// Writes the program's values to `out`, which may be one of its inputs but must not overlap any other. It throws
  /// before it has written anything, or not at all. On the CPU `out` may be a contiguous complex array. Its imaginary
  /// parts are then the first side output, which has no memory of its own.
  virtual void run(const BoundProgram& program, const Array& out) = 0;

  /// Reduces the program's values to [outer, inner] of their dtype, or of i64 for argmax and argmin. The length is not
  /// zero. The other reductions are sum, prod, max and min. All take f32, f64, i64 or u64; argmax and argmin also
  /// boolean; and max and min also boolean, i32 and u8. The CPU also takes the mean of floats, and its sums and means
  /// overflow only if their exact value does.
  virtual void reduce(ReduceOp reduction, const BoundProgram& program, const ReductionDims& dims, std::byte* out) = 0;

  /// [batch..., m, k] x [batch..., k, n] with k > 0: in f32 or f64, or in i32 or i64 if the rows of `b` are contiguous.
  /// Beside an f32 operand, the other may be f16, bf16 or qfloat, and is widened a part at a time. Both may be bf16.
  /// `epilogue`, unless null, then runs in place: it finds the product in an input that is `out`, and no side output
  /// replaces an input.
  virtual void matmul(const Array& a, const Array& b, Precision precision, const BoundProgram* epilogue,
                      std::byte* out) = 0;

  /// Writes the elements of a quantized array: their values if `dtype` is f32, and their codes if it is i8.
  virtual void decode(const Array& x, DType dtype, std::byte* out) = 0;

  /// Scans [outer, length, inner] along its middle axis, for f32, f64, i64 or u64. `reduction` is sum or prod, which
  /// accumulate f32 in f64, or argmax or argmin, which give as i64 the index of the latest extreme or NaN. `factors` is
  /// null but for a sum of f64, which then is `out[i] = factors[i] * out[i - 1] + values[i]`.
  virtual void scan(ReduceOp reduction, DType dtype, const std::byte* values, const std::byte* factors,
                    const ReductionDims& dims, std::byte* out) = 0;

  /// Writes the i64 indices of the first `count` elements of each row in sorted order. Equal elements, among them 0.0
  /// and -0.0, keep their order in either direction, and NaN is the largest.
  virtual void sort(const Rows& rows, bool descending, std::int64_t count, std::byte* out) = 0;

  /// For each of `values`, counts as i64 the elements in the same row of `sorted` that are lower, or if `right` those
  /// that are not higher.
  virtual void search(const Rows& sorted, const Rows& values, bool right, std::byte* out) = 0;

  /// Returns the i64 indices of each true element in row-major order, as [count, rank]. The rank is not zero.
  virtual Memory nonzero(const std::byte* mask, const Shape& shape) = 0;

  /// Writes the elements of `source` that `indices` select. It returns false, and leaves `out` unfinished, if it finds
  /// an index that is out of range.
  [[nodiscard]] virtual bool gather(const Array& source, const IndexArray& indices, std::byte* out) = 0;

  /// The reverse of `gather`, with the same check. Each of `values` replaces its element of `out`, in row-major order,
  /// or is combined with it by add, maximum or minimum. Long sums, and all of 16-bit floats, accumulate wider.
  [[nodiscard]] virtual bool scatter(std::optional<Op> combine, const Array& values, const IndexArray& indices,
                                     const Array& out) = 0;

  /// Draws `count` values from the stream at `state`. They are f32 or f64, or u64 for `bits`, and each takes as many
  /// bits from the stream as its dtype has.
  virtual void random(Distribution distribution, const Generator::State& state, DType dtype, std::int64_t count,
                      std::byte* out) = 0;

  // The optional kernels. Each is called only for a problem that the device `supports`, and the operation runs its
  // reference implementation for any other. Arrays are row-major unless a comment says otherwise.

  /// If it throws, it may have written a part of the buffers. None of them is an input.
  virtual bool supports(const Pipeline& /*problem*/) const { return false; }
  virtual void run_pipeline(const Pipeline& problem) = 0;

  virtual bool supports(const Softmax& /*problem*/) const { return false; }
  virtual void softmax(const Softmax& problem, const Array& x, float* out) = 0;
  virtual void softmax_backward(const Softmax& problem, const Array& result, const Array& gradient, float* out) = 0;

  virtual bool supports(const Normalization& /*problem*/) const { return false; }
  /// `weight` and `bias` may be absent. It also writes the statistics of each set, unless that pointer is null.
  virtual void normalization(const Normalization& problem, const Array& x, const Array& weight, const Array& bias,
                             SetStatistics* statistics, float* out) = 0;
  virtual void normalization_backward(const Normalization& problem, const Array& x, const Array& weight,
                                      const SetStatistics* statistics, const Array& gradient,
                                      const NormalizationGradients& out) = 0;

  /// Asks for the kernel that computes `wanted` from the other two parts. In all three, a term with a factor of zero,
  /// such as padding or a masked weight, is zero even if its other factor is infinite or NaN. An `epilogue` is as for
  /// `matmul`.
  virtual bool supports(const Convolution& /*problem*/, Convolution::Part /*wanted*/) const { return false; }
  virtual void convolution(const Convolution& problem, const Array& input, const Array& weight,
                           const BoundProgram* epilogue, const Array& out) = 0;
  /// This is also the transposed convolution.
  virtual void convolution_backward_input(const Convolution& problem, const Array& gradient, const Array& weight,
                                          const BoundProgram* epilogue, const Array& out) = 0;
  virtual void convolution_backward_weight(const Convolution& problem, const Array& input, const Array& gradient,
                                           const BoundProgram* epilogue, const Array& out) = 0;

  virtual bool supports(const MaxPool& /*problem*/) const { return false; }
  /// Writes the first largest element or NaN of each window and, unless `indices` is null, its row-major index in its
  /// plane.
  virtual void max_pool(const MaxPool& problem, const Array& x, float* out, std::int32_t* indices) = 0;
  /// Writes planes of zeros, with each element of `gradient` added at its index.
  virtual void max_pool_backward(const MaxPool& problem, const Array& gradient, const Array& indices, float* out) = 0;

  virtual bool supports(const Resize& /*problem*/) const { return false; }
  virtual void resize(const Resize& problem, const Array& x, std::byte* out) = 0;

  virtual bool supports(const AttentionSettings& /*problem*/) const { return false; }
  /// `statistics`, unless null, receives two numbers for each query, which the backward pass needs. Neither kernel
  /// needs memory for all the scores.
  virtual void attention(const AttentionSettings& problem, const AttentionArrays& operands, std::byte* statistics,
                         std::byte* out) = 0;
  /// `gradient` has any strides.
  virtual void attention_backward(const AttentionSettings& problem, const AttentionArrays& operands,
                                  const Array& result, const std::byte* statistics, const Array& gradient,
                                  const AttentionGradients& out) = 0;

  virtual bool supports(const Rope& /*problem*/) const { return false; }
  /// `x` needs only contiguous rows. The `positions` broadcast to those, and count along them if they are absent. The
  /// `frequencies` may be absent too. Both have any plain dtype and any strides.
  virtual void rope(const Rope& problem, const Array& x, const Array& positions, const Array& frequencies,
                    float* out) = 0;

  virtual bool supports(const QuantizedMatmul& /*problem*/) const { return false; }
  /// Multiplies `x`, which is [rows, depth] and needs only contiguous rows, by the transpose of `weight`. Each group of
  /// `x` is first rounded to int8, except for its outliers, which are multiplied in f32. It may instead be quantized
  /// itself, if `has_exact_product` holds. An `epilogue` is as for `matmul`.
  virtual void quantized_matmul(const Array& x, const Array& weight, const BoundProgram* epilogue, std::byte* out) = 0;

  // The kernels that are launched only on the CPU.

  /// `run` for a single operation on a few elements, without the cost of a program. The operands are broadcast to `out`
  /// and, except for a condition, converted to `compute`; the result is converted to the dtype of `out`.
  /// On a GPU a launch costs more than a program does, so even tiny operations are fused there.
  virtual void apply(Op op, DType compute, std::span<const ArrayRef> operands, const ArrayRef& out) = 0;

  /// Quantizes `values`, which fill whole blocks of `format`, and leaves `out` unfinished unless the status is `done`.
  /// The bytes of GGUF's blocks are fixed to the last bit, so the CPU makes them for every device.
  virtual EncodeStatus encode(const SchemeFormat& format, std::span<const float> values, std::byte* out) = 0;

  /// Transforms each line of the row-major `x` on its own. `out` does not overlap it.
  virtual void fft(const Fft& problem, const std::byte* x, std::byte* out) = 0;

 protected:
  Backend() = default;
  Backend(const Backend&) = default;
  Backend& operator=(const Backend&) = default;
  ~Backend() = default;  // trivial, so that back ends outlive every static tensor
};

/// Throws `DeviceError` if the device is not present.
Backend& backend_for(Device device);

/// Chooses between an optional kernel and the reference implementation. `problem` is the arguments of `supports`.
template <class... Problem>
bool has_kernel(Device device, const Problem&... problem) {
  return !current_context.reference_only && backend_for(device).supports(problem...);
}

/// Returns the back end for one call of a kernel, which is counted, traced, and run in the default floating-point mode.
/// The mode lasts until the end of the caller's expression, so the call must be part of that expression.
Backend& launch_on(Device device, std::int64_t elements = 0, const DefaultFloatingPointMode& mode = {});

}  // namespace kiln::detail
