// Moves matrices between a batch and the lanes of vectors. Included once for each target.
#if defined(KILN_LINALG_GROUP_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KILN_LINALG_GROUP_INL_H
#undef KILN_LINALG_GROUP_INL_H
#else
#define KILN_LINALG_GROUP_INL_H
#endif

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "backend/cpu/strided/transpose_kernels.h"
#include "linalg/kernels/methods.h"
#include "linalg/kernels/small/groups.h"
#include "linalg/kernels/small/matrix-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::linalg_kernels::small::HWY_NAMESPACE {

/// As many consecutive matrices of a batch as a vector has lanes, or those that are left. Spare lanes hold zeros.
template <class T>
class Group {
 public:
  static_assert(sizeof(Vector<T>) == lanes<T> * sizeof(T));

  /// Calls `body` with each group of `a`, which may then take `vectors` vectors of memory. `status` may be null.
  static void for_each(const Matrices& a, Status* status, std::int64_t work, std::int64_t vectors,
                       FunctionRef<void(Group&)> body) {
    const cpu::TransposeKernel transpose = cpu::transpose_kernel(sizeof(T));
    const auto task = [&](std::int64_t first, std::byte* memory) HWY_ATTR {
      Group group(first, HWY_MIN(lanes<T>, a.count - first), memory, status, transpose);
      body(group);
    };
    for_each_group(a.count, lanes<T>, work, vectors * std::int64_t{sizeof(Vector<T>)}, task);
  }

  /// A row-major matrix that is not initialized.
  HWY_INLINE Matrix<T> take(std::int64_t rows, std::int64_t columns) {
    free_ += rows * columns;
    return {free_ - rows * columns, rows, columns, columns, 1};
  }

  HWY_INLINE Matrix<T> load(const void* array, std::int64_t rows, std::int64_t columns) {
    const Matrix<T> a = take(rows, columns);
    for (std::int64_t i = 0; count_ < lanes<T> && i < a.size(); ++i) a[i] = splat<T>(0);
    transpose_(item<T>(array, first_, a.size()), a.size(), a.data, lanes<T>, count_, a.size());
    return a;
  }

  /// Writes a matrix as it is stored, unless `array` is null. Those whose results are void get NaN.
  HWY_INLINE void store(Matrix<T> a, void* array) const {
    if (array == nullptr) return;
    if (any<T>(void_)) {
      for (std::int64_t i = 0; i < a.size(); ++i) a[i] = hn::IfThenElse(void_, splat(Limits<T>::quiet_NaN()), a[i]);
    }
    transpose_(a.data, lanes<T>, item<T>(array, first_, a.size()), a.size(), a.size(), count_);
  }

  /// In a vector, the number of a row is a floating-point value.
  Matrix<T> load_pivots(const std::int32_t* array, std::int64_t count) {
    const Matrix<T> pivots = take(count, 1);
    for (std::int64_t i = 0; i < count; ++i) {
      T rows[lanes<T>] = {};
      for (std::int64_t lane = 0; lane < count_; ++lane)
        rows[lane] = static_cast<T>(array[(first_ + lane) * count + i]);
      pivots[i] = hn::LoadU(Tag<T>(), rows);
    }
    return pivots;
  }

  void store_pivots(Matrix<T> pivots, std::int32_t* array) const {
    for (std::int64_t i = 0; array != nullptr && i < pivots.rows; ++i) {
      T rows[lanes<T>];
      hn::StoreU(pivots[i], Tag<T>(), rows);
      for (std::int64_t lane = 0; lane < count_; ++lane) {
        array[(first_ + lane) * pivots.rows + i] = static_cast<std::int32_t>(rows[lane]);
      }
    }
  }

  /// Gives `status` to the chosen matrices, unless they have failed already.
  HWY_NOINLINE void report(Mask<T> chosen, Status status) {
    if (!any<T>(chosen)) return;
    if (status == Status::not_finite || status == Status::no_convergence) void_ = hn::Or(void_, chosen);
    T flags[lanes<T>];
    hn::StoreU(hn::IfThenElseZero(chosen, splat<T>(1)), Tag<T>(), flags);
    for (std::int64_t lane = 0; lane < count_; ++lane) {
      if (flags[lane] != 0 && status_[first_ + lane] == Status::ok) status_[first_ + lane] = status;
    }
  }

  /// Reports the matrices that are not finite, and replaces them with zeros.
  HWY_INLINE void set_aside_non_finite(Matrix<T> a) {
    Vector<T> nans = splat<T>(0);
    for (std::int64_t i = 0; i < a.size(); ++i) nans = hn::Or(nans, a[i] * splat<T>(0));
    const Mask<T> bad = hn::Not(nans == splat<T>(0));
    if (!any<T>(bad)) return;
    report(bad, Status::not_finite);
    for (std::int64_t i = 0; i < a.size(); ++i) a[i] = hn::IfThenZeroElse(bad, a[i]);
  }

 private:
  Group(std::int64_t first, std::int64_t count, std::byte* memory, Status* status, cpu::TransposeKernel transpose)
      : first_(first),
        count_(count),
        free_(reinterpret_cast<Vector<T>*>(memory)),
        status_(status),
        transpose_(transpose) {
    if (status != nullptr) std::fill_n(status + first, count, Status::ok);
  }

  std::int64_t first_;
  std::int64_t count_;
  Vector<T>* free_;
  Status* status_;
  cpu::TransposeKernel transpose_;
  Mask<T> void_ = no_lanes<T>();
};

}  // namespace kiln::detail::linalg_kernels::small::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
