// The primitives that a device provides. All else is composed of them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "backend/distribution.h"
#include "backend/program.h"
#include "core/tensor/block.h"
#include "kiln/device.h"
#include "kiln/generator.h"
#include "platform/floating_point_mode.h"

namespace kiln::detail {

/// An operand of `Backend::apply`: contiguous elements, or one element that repeats.
struct Dense {
  const std::byte* data = nullptr;
  bool repeats = false;
};

/// A program's row-major index space seen as [outer, length, inner], of which the middle axis is reduced.
struct ReductionDims {
  std::int64_t outer = 1;
  std::int64_t length = 1;
  std::int64_t inner = 1;
};

/// A row-major matrix of f32, f64, i64 or u64.
struct Rows {
  const std::byte* data;
  DType dtype;
  std::int64_t count;
  std::int64_t length;
};

/// Elements of an array: for each index of `indices`, the one at that index with its place along `axis` replaced.
struct IndexArray {
  /// Of i64.
  Array array;
  int axis;
  /// Negative indices count from the end, rather than being out of range.
  bool from_end;
};

inline constexpr std::int64_t max_apply = 2048;

/// Callers have checked all arguments, no primitive is given an empty result, and a plain pointer is to row-major
/// elements. No result depends on the number of threads, or on how an input was computed.
class Backend {
 public:
  virtual Memory allocate(std::int64_t bytes) = 0;

  /// Primitives may return before they have run, but run in order. These three wait as far as they need to. For a
  /// bad index that a gather or scatter could not yet report, `download` throws `IndexError` if the bytes depend on it,
  /// and `synchronize` does if the calling thread gave it.
  virtual void upload(const std::byte* host, std::int64_t bytes, std::byte* to) = 0;
  virtual void download(const std::byte* from, std::int64_t bytes, std::byte* host) = 0;
  virtual void synchronize() = 0;
  /// `synchronize` for a destructor: a bad index, or a failure of the device, is left for a later call to report.
  virtual void wait() noexcept = 0;

  /// Writes the program's values to `out`, which may be one of its inputs but must not overlap any other. It throws
  /// before it has written anything, or not at all.
  virtual void run(const BoundProgram& program, const Array& out) = 0;

  /// `run` for a single operation, not a cast, on up to `max_apply` elements of `dtype`, without the cost of a program.
  /// A back end need not have it: where a launch costs more than a program, even tiny operations are fused.
  virtual void apply(Op op, DType dtype, const Shape& shape, std::span<const Dense> operands, std::byte* out);

  /// Reduces the program's values to [outer, inner] of their dtype, or of i64 for argmax and argmin. The length is not
  /// zero. The other reductions are sum, prod, max and min. All take f32, f64, i64 or u64; argmax and argmin also
  /// boolean; and max and min also boolean, i32 and u8.
  virtual void reduce(ReduceOp reduction, const BoundProgram& program, const ReductionDims& dims, std::byte* out) = 0;

  /// [batch..., m, k] x [batch..., k, n] with k > 0: in f32 or f64, or in i32 or i64 if the rows of `b` are contiguous.
  /// Beside an f32 operand, the other may be f16, bf16 or qfloat, and is widened a part at a time. `epilogue`, unless
  /// null, then runs in place: it finds the product in an input that is `out`, and no side output replaces an input.
  virtual void matmul(const Array& a, const Array& b, const BoundProgram* epilogue, std::byte* out) = 0;

  /// The elements of a quantized array: their values if `dtype` is f32, and their codes if it is i8.
  virtual void decode(const Array& x, DType dtype, std::byte* out) = 0;

  /// The scan of [outer, length, inner] along its middle axis, for f32, f64, i64 or u64. `reduction` is sum or prod,
  /// which accumulate f32 in f64, or argmax or argmin, which give as i64 the place of the latest extreme or NaN.
  /// `factors` is null but for a sum of f64, which then is `out[i] = factors[i] * out[i - 1] + values[i]`.
  virtual void scan(ReduceOp reduction, DType dtype, const std::byte* values, const std::byte* factors,
                    const ReductionDims& dims, std::byte* out) = 0;

  /// The i64 places of the first `count` elements of each row in sorted order. Equal elements, among them 0.0 and -0.0,
  /// keep their order in either direction, and NaN is the largest.
  virtual void sort(const Rows& rows, bool descending, std::int64_t count, std::byte* out) = 0;

  /// For each of `values`, as i64, how many elements of the same row of `sorted` are lower, or if `right` not higher.
  virtual void search(const Rows& sorted, const Rows& values, bool right, std::byte* out) = 0;

  /// The i64 indices of each true element in row-major order, as [count, rank]. The rank is not zero.
  virtual Memory nonzero(const std::byte* mask, const Shape& shape) = 0;

  /// The elements of `source` at `places`. False, with `out` unfinished, if an index is found to be out of range.
  [[nodiscard]] virtual bool gather(const Array& source, const IndexArray& places, std::byte* out) = 0;

  /// The reverse of `gather`, with the same check. Each of `values` replaces its element of `out`, in row-major order,
  /// or is combined with it by add, maximum or minimum. Long sums, and all of 16-bit floats, accumulate wider.
  [[nodiscard]] virtual bool scatter(std::optional<Op> combine, const Array& values, const IndexArray& places,
                                     const Array& out) = 0;

  /// `count` values from the stream at `state`, each made of as many bits as it has: f32 or f64, or u64 for `bits`.
  virtual void random(Distribution distribution, const Generator::State& state, DType dtype, std::int64_t count,
                      std::byte* out) = 0;

 protected:
  Backend() = default;
  Backend(const Backend&) = default;
  Backend& operator=(const Backend&) = default;
  ~Backend() = default;  // trivial, so that back ends outlive every static tensor
};

/// Throws `DeviceError` if the device is not present.
Backend& backend_for(Device device);

/// The same, for one call of a primitive, which this counts and traces. The last argument lives until the end of the
/// caller's expression, so the call must be in that.
Backend& launch_on(Device device, std::int64_t elements = 0, const DefaultFloatingPointMode& mode = {});

}  // namespace kiln::detail
