// The routines of LAPACK and BLAS that Kiln calls, as gfortran compiles them. Integers have 32 bits, matrices are
// column-major, and the length of each string follows the last argument.
#pragma once

#include <complex>
#include <cstddef>
#include <type_traits>

namespace kiln::detail::linalg_kernels::lapack {

using In = const int*;
using Letter = const char*;
using Length = std::size_t;

template <class T>
using Real = decltype(std::real(T()));

template <class T>
inline constexpr bool is_complex = sizeof(T) != sizeof(Real<T>);

template <class T>
using Getrf = void(In m, In n, T* a, In lda, int* pivots, int* info);
template <class T>
using Getrs = void(Letter transpose, In n, In sides, const T* a, In lda, In pivots, T* b, In ldb, int* info, Length);
template <class T>
using Trsm = void(Letter side, Letter triangle, Letter transpose, Letter diagonal, In m, In n, const T* alpha,
                  const T* a, In lda, T* b, In ldb, Length, Length, Length, Length);
template <class T>
using Potrf = void(Letter triangle, In n, T* a, In lda, int* info, Length);
template <class T>
using Geqrf = void(In m, In n, T* a, In lda, T* tau, T* work, In lwork, int* info);
template <class T>
using Orgqr = void(In m, In n, In k, T* a, In lda, const T* tau, T* work, In lwork, int* info);

// The complex forms of these also take a real workspace.
template <class T, class... RealWork>
using Gesdd = void(Letter job, In m, In n, T* a, In lda, Real<T>* s, T* u, In ldu, T* vt, In ldvt, T* work, In lwork,
                   RealWork..., int* iwork, int* info, Length);
template <class T, class... RealWork>
using Syevd = void(Letter job, Letter triangle, In n, T* a, In lda, Real<T>* values, T* work, In lwork, RealWork...,
                   int* iwork, In liwork, int* info, Length, Length);

template <class T>
using RealGeev = void(Letter left, Letter right, In n, T* a, In lda, T* real, T* imaginary, T* vl, In ldvl, T* vr,
                      In ldvr, T* work, In lwork, int* info, Length, Length);
template <class T>
using ComplexGeev = void(Letter left, Letter right, In n, T* a, In lda, T* values, T* vl, In ldvl, T* vr, In ldvr,
                         T* work, In lwork, Real<T>* rwork, int* info, Length, Length);

using C64 = std::complex<float>;
using C128 = std::complex<double>;

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
Getrf<float> sgetrf_;
Getrf<double> dgetrf_;
Getrf<C64> cgetrf_;
Getrf<C128> zgetrf_;
Getrs<float> sgetrs_;
Getrs<double> dgetrs_;
Getrs<C64> cgetrs_;
Getrs<C128> zgetrs_;
Trsm<float> strsm_;
Trsm<double> dtrsm_;
Trsm<C64> ctrsm_;
Trsm<C128> ztrsm_;
Potrf<float> spotrf_;
Potrf<double> dpotrf_;
Potrf<C64> cpotrf_;
Potrf<C128> zpotrf_;
Geqrf<float> sgeqrf_;
Geqrf<double> dgeqrf_;
Geqrf<C64> cgeqrf_;
Geqrf<C128> zgeqrf_;
Orgqr<float> sorgqr_;
Orgqr<double> dorgqr_;
Orgqr<C64> cungqr_;
Orgqr<C128> zungqr_;
Gesdd<float> sgesdd_;
Gesdd<double> dgesdd_;
Gesdd<C64, float*> cgesdd_;
Gesdd<C128, double*> zgesdd_;
Syevd<float> ssyevd_;
Syevd<double> dsyevd_;
Syevd<C64, float*, In> cheevd_;
Syevd<C128, double*, In> zheevd_;
RealGeev<float> sgeev_;
RealGeev<double> dgeev_;
ComplexGeev<C64> cgeev_;
ComplexGeev<C128> zgeev_;
}
// NOLINTEND(readability-identifier-naming)

/// Chooses among the four forms of a routine.
template <class T>
constexpr auto routine(auto* for_f32, auto* for_f64, auto* for_c64, auto* for_c128) {
  if constexpr (std::is_same_v<T, float>) {
    return for_f32;
  } else if constexpr (std::is_same_v<T, double>) {
    return for_f64;
  } else if constexpr (std::is_same_v<T, C64>) {
    return for_c64;
  } else {
    return for_c128;
  }
}

}  // namespace kiln::detail::linalg_kernels::lapack
