// Kiln's own kernels and the calls of LAPACK, judged by residuals.
#include "linalg/kernels/kernels.h"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cfenv>
#include <functional>
#include <thread>

#include "kiln/error.h"
#include "linalg/host_matrices.h"
#include "linalg/kernels/small/small_kernels.h"
#include "support/data.h"
#include "support/engine.h"
#include "support/process.h"

extern "C" [[gnu::weak]] int openblas_get_num_threads();

namespace kiln::test::host {
namespace {

using namespace detail::linalg_kernels;
using Sizes = std::vector<std::pair<std::int64_t, std::int64_t>>;
using Statuses = std::vector<Status>;

constexpr DType all_dtypes[] = {DType::f32, DType::f64, DType::c64, DType::c128};

// Order 16 is the last of Kiln's own kernels.
Sizes squares() { return {{1, 1}, {2, 2}, {3, 3}, {6, 6}, {9, 9}, {16, 16}, {17, 17}}; }
Sizes rectangles() { return {{1, 1}, {3, 3}, {1, 4}, {5, 1}, {7, 4}, {3, 8}, {16, 16}, {32, 2}, {33, 3}, {2, 33}}; }

/// Calls `body` for each dtype and size, and on each instruction set if that matters.
void for_each_case(const Sizes& sizes, const std::function<void(DType, std::int64_t, std::int64_t)>& body) {
  for (const DType dtype : all_dtypes) {
    for (const auto& size : sizes) {
      SCOPED_TRACE(fmt::format("{} [{}, {}]", to_string(dtype), size.first, size.second));
      const auto run = [&] { body(dtype, size.first, size.second); };
      if (small::takes({dtype, 1, size.first, size.second, nullptr}, 0) && on_cpu()) {
        on_every_target(run);
      } else {
        run();
      }
    }
  }
}

/// The error that a backward-stable method may leave in an element, relative to the largest.
double allowance(DType dtype, std::int64_t m, std::int64_t n) {
  return 4 * static_cast<double>(std::max(m, n) + 1) * epsilon(dtype);
}

double departure_from_orthonormal(const Matrix& q) {
  return distance(transposed(q) * q, diagonal(q.columns, q.columns));
}

Matrix under(Transpose transpose, const Matrix& a) {
  return transpose == Transpose::no ? a : transposed(a, transpose == Transpose::conjugate);
}

void expect_solution(DType dtype, const Matrix& a, const Matrix& x, const Matrix& b) {
  EXPECT_LE(distance(a * x, b), allowance(dtype, a.rows, a.rows) * largest(a) * largest(x));
}

/// With NaN wherever `triangle` is not to be read.
Matrix poisoned(Matrix a, Triangle triangle = {}) {
  for (std::int64_t i = 0; i < a.rows; ++i) {
    for (std::int64_t j = 0; j < a.columns; ++j) {
      if (i == j ? triangle.unit : (j < i) == triangle.upper) a(i, j) = not_a_number;
    }
  }
  return a;
}

TEST(LinalgKernels, LuMultipliesBackToThePermutedMatrix) {
  for_each_case(rectangles(), [](DType dtype, std::int64_t m, std::int64_t n) {
    const Batch a(dtype, hard_matrices(dtype, m, n));
    const std::int64_t count = a.view().count, k = std::min(m, n);
    Batch factors(dtype, count, m, n);
    std::vector<std::int32_t> pivots(count * k);
    Statuses status(count);
    lu(a.view(), factors.data(), pivots.data(), status.data());
    EXPECT_EQ(status[0], Status::ok);
    EXPECT_EQ(status[1], Status::singular);
    for (std::int64_t i = 0; i < count; ++i) {
      Matrix permuted = a[i];
      for (std::int64_t row = 0; row < k; ++row) {
        for (std::int64_t j = 0; j < n; ++j) std::swap(permuted(row, j), permuted(pivots[i * k + row], j));
      }
      const Matrix l = triangle_of(factors[i] * diagonal(n, k), {.unit = true});
      const Matrix u = triangle_of(diagonal(k, m) * factors[i], {.upper = true});
      EXPECT_LE(distance(l * u, permuted), allowance(dtype, m, n) * largest(permuted)) << i;
      EXPECT_LE(largest(l), kind_of(dtype) == Complex ? 1.5 : 1) << i;
    }
  });
}

TEST(LinalgKernels, SolutionsHaveSmallResiduals) {
  for_each_case(squares(), [](DType dtype, std::int64_t n, std::int64_t) {
    const std::vector<Matrix> hard = hard_matrices(dtype, n, n);
    const Batch a(dtype, {hard[0], hard[2], hard[8], hard[11], hard[12]});
    for (const std::int64_t columns : {std::int64_t{1}, n == 3 ? small::max_right_hand_sides + 1 : 3}) {
      const Batch b(dtype, std::vector(5, random_matrix(dtype, n, columns, 4)));
      Batch x(dtype, 5, n, columns), factors(dtype, 5, n, n);
      std::vector<std::int32_t> pivots(5 * n);
      Statuses status(5, Status::singular);
      solve(a.view(), {columns, b.view().data, x.data()}, factors.data(), pivots.data(), status.data());
      EXPECT_EQ(status, Statuses(5, Status::ok));
      for (int i = 0; i < 5; ++i) expect_solution(dtype, a[i], x[i], b[i]);
      for (const Transpose transpose : {Transpose::no, Transpose::yes, Transpose::conjugate}) {
        Batch y(dtype, 5, n, columns);
        solve_lu(factors.view(), pivots.data(), transpose, {columns, b.view().data, y.data()});
        for (int i = 0; i < 5; ++i) expect_solution(dtype, under(transpose, a[i]), y[i], b[i]);
      }
    }
  });
}

TEST(LinalgKernels, SingularMeansToWorkingPrecisionWhateverTheScale) {
  for_each_case({{6, 6}, {20, 20}}, [](DType dtype, std::int64_t n, std::int64_t) {
    const auto in_a_corner = [&](const Matrix& block) {
      Matrix a = diagonal(n, n);
      for (std::int64_t i = 0; i < block.rows; ++i) std::copy_n(&block.values[i * block.rows], block.rows, &a(i, 0));
      return a;
    };
    const Matrix counting(3, 3, {1, 2, 3, 4, 5, 6, 7, 8, 9});
    const Matrix regular(3, 3, {1, 2, 3, 4, 5, 6, 7, 8, 10});
    const Matrix scales = diagonal(3, 3, {1e-15, 1, 1e15});
    const std::int64_t order = std::min<std::int64_t>(n, real_dtype(dtype) == DType::f32 ? 5 : 11);
    const Batch a(dtype, {in_a_corner(counting), in_a_corner(counting * diagonal(3, 3, {0.1, 0.1, 0.1})),
                          in_a_corner(counting * scales), in_a_corner(scales * scales), in_a_corner(regular * scales),
                          in_a_corner(scales * regular), in_a_corner(hard_matrices(dtype, order, order)[7])});
    Statuses status(7);
    lu(a.view(), nullptr, nullptr, status.data());
    using enum Status;
    EXPECT_EQ(status, (Statuses{singular, singular, singular, ok, ok, ok, ok}));
  });
}

TEST(LinalgKernels, TriangularSystemsReadOnlyTheirTriangle) {
  for_each_case({{1, 1}, {5, 5}, {17, 17}}, [](DType dtype, std::int64_t n, std::int64_t) {
    const Batch b(dtype, std::vector(2, random_matrix(dtype, n, 2, 5)));
    for (const Triangle triangle : {Triangle{false, false}, {false, true}, {true, false}, {true, true}}) {
      Matrix with_zero = random_matrix(dtype, n, n, 6);
      with_zero(n / 2, n / 2) = 0;
      const Batch a(dtype, {poisoned(random_matrix(dtype, n, n, 7), triangle), poisoned(with_zero, triangle)});
      for (const Transpose transpose : {Transpose::no, Transpose::yes, Transpose::conjugate}) {
        Batch x(dtype, 2, n, 2);
        Statuses status(2);
        solve_triangular(a.view(), triangle, transpose, {2, b.view().data, x.data()}, status.data());
        EXPECT_EQ(status, (Statuses{Status::ok, triangle.unit ? Status::ok : Status::singular}));
        expect_solution(dtype, under(transpose, triangle_of(a[0], triangle)), x[0], b[0]);
      }
    }
  });
}

TEST(LinalgKernels, CholeskyFactorsExactlyTheDefiniteMatrices) {
  for_each_case(squares(), [](DType dtype, std::int64_t n, std::int64_t) {
    const Matrix root = random_matrix(dtype, n, 2 * n, 8);
    const Matrix definite = root * transposed(root);
    const auto times = [&](double factor) {
      return poisoned(definite * diagonal(n, n, std::vector<Number>(n, factor)));
    };
    Matrix overflowing = diagonal(n, n);
    overflowing(0, 0) = 1e-30;
    overflowing(n - 1, 0) = -1e30;
    const Batch a(dtype, {times(1), times(1e30), times(1e-30), times(0), times(-1), overflowing});
    Batch l(dtype, 6, n, n);
    Statuses status(6);
    cholesky(a.view(), l.data(), status.data());
    using enum Status;
    EXPECT_EQ(status, (Statuses{ok, ok, ok, indefinite, indefinite, indefinite}));
    for (int i = 0; i < 3; ++i) {
      const Matrix whole = hermitian(a[i]);
      EXPECT_LE(distance(l[i] * transposed(l[i]), whole), allowance(dtype, n, n) * largest(whole)) << i;
      EXPECT_EQ(distance(l[i], triangle_of(l[i], {})), 0) << i;
    }
  });
}

void check_qr(DType dtype, std::int64_t m, std::int64_t n, bool complete) {
  const Batch a(dtype, hard_matrices(dtype, m, n));
  const std::int64_t count = a.view().count, inner = complete ? m : std::min(m, n);
  Batch q(dtype, count, m, inner), r(dtype, count, inner, n), alone = r;
  Statuses status(count, Status::singular);
  qr(a.view(), complete, nullptr, alone.data(), status.data());
  qr(a.view(), complete, q.data(), r.data(), status.data());
  EXPECT_EQ(status, Statuses(count, Status::ok));
  for (std::int64_t i = 0; i < count; ++i) {
    EXPECT_LE(distance(q[i] * r[i], a[i]), allowance(dtype, m, n) * largest(a[i])) << i;
    EXPECT_LE(departure_from_orthonormal(q[i]), allowance(dtype, m, n)) << i;
    EXPECT_EQ(distance(alone[i], triangle_of(r[i], {.upper = true})), 0) << i;
  }
}

TEST(LinalgKernels, QrIsOrthonormalTimesTriangular) {
  for_each_case(rectangles(), [](DType dtype, std::int64_t m, std::int64_t n) { check_qr(dtype, m, n, false); });
}

TEST(LinalgKernels, CompleteQrHasASquareQ) {
  for_each_case({{7, 4}, {3, 8}, {33, 1}},
                [](DType dtype, std::int64_t m, std::int64_t n) { check_qr(dtype, m, n, true); });
}

TEST(LinalgKernels, SmallQrHasTheSignsOfLapack) {
  for (const Matrix& a : {random_matrix(DType::f64, 4, 4, 9), diagonal(3, 3, {1, -2, 3}), Matrix(2, 2, {0, 1, 1, 0})}) {
    Batch own(DType::f64, 1, a.rows, a.rows), lapack(DType::c128, 1, a.rows, a.rows);
    Status status = {};
    qr(Batch(DType::f64, {a}).view(), false, nullptr, own.data(), &status);
    qr(Batch(DType::c128, {a}).view(), false, nullptr, lapack.data(), &status);
    EXPECT_LE(distance(own[0], lapack[0]), allowance(DType::f64, 4, 4));
  }
}

void check_svd(DType dtype, std::int64_t m, std::int64_t n, bool full) {
  const Batch a(dtype, hard_matrices(dtype, m, n));
  const std::int64_t count = a.view().count, k = std::min(m, n);
  Batch u(dtype, count, m, full ? m : k), vh(dtype, count, full ? n : k, n), s(real_dtype(dtype), count, 1, k),
      alone = s;
  Statuses status(count, Status::singular);
  svd(a.view(), full, nullptr, alone.data(), nullptr, status.data());
  svd(a.view(), full, u.data(), s.data(), vh.data(), status.data());
  EXPECT_EQ(status, Statuses(count, Status::ok));
  for (std::int64_t i = 0; i < count; ++i) {
    const std::vector<Number> values = s[i].values;
    const double bound = allowance(dtype, m, n) * values[0].real();
    EXPECT_LE(distance(u[i] * diagonal(u[i].columns, vh[i].rows, values) * vh[i], a[i]), bound) << i;
    EXPECT_LE(distance(alone[i], s[i]), bound) << i;
    EXPECT_LE(departure_from_orthonormal(u[i]), allowance(dtype, m, n)) << i;
    EXPECT_LE(departure_from_orthonormal(transposed(vh[i])), allowance(dtype, m, n)) << i;
    EXPECT_TRUE(std::ranges::is_sorted(values, {}, [](Number x) { return -x.real(); })) << i;
    EXPECT_GE(values.back().real(), 0) << i;
  }
}

TEST(LinalgKernels, SvdIsOrthonormalAtAnyRank) {
  for_each_case(rectangles(), [](DType dtype, std::int64_t m, std::int64_t n) { check_svd(dtype, m, n, false); });
}

TEST(LinalgKernels, FullSvdHasSquareFactors) {
  for_each_case({{7, 4}, {3, 8}, {33, 1}},
                [](DType dtype, std::int64_t m, std::int64_t n) { check_svd(dtype, m, n, true); });
}

TEST(LinalgKernels, EighIsOrthonormalAtAnyRank) {
  for_each_case(squares(), [](DType dtype, std::int64_t n, std::int64_t) {
    std::vector<Matrix> matrices = hard_matrices(dtype, n, n);
    for (Matrix& each : matrices) each = poisoned(each);
    const Batch a(dtype, matrices);
    const std::int64_t count = a.view().count;
    Batch v(dtype, count, n, n), w(real_dtype(dtype), count, 1, n), alone = w;
    Statuses status(count, Status::singular);
    eigh(a.view(), alone.data(), nullptr, status.data());
    eigh(a.view(), w.data(), v.data(), status.data());
    EXPECT_EQ(status, Statuses(count, Status::ok));
    for (std::int64_t i = 0; i < count; ++i) {
      const double bound = allowance(dtype, n, n) * largest(w[i]);
      EXPECT_LE(distance(hermitian(a[i]) * v[i], v[i] * diagonal(n, n, w[i].values)), bound) << i;
      EXPECT_LE(distance(alone[i], w[i]), bound) << i;
      EXPECT_LE(departure_from_orthonormal(v[i]), allowance(dtype, n, n)) << i;
      EXPECT_TRUE(std::ranges::is_sorted(w[i].values, {}, [](Number x) { return x.real(); })) << i;
    }
  });
}

TEST(LinalgKernels, JacobiReachesTheEndsOfTheRangeAndKeepsASmallBlock) {
  on_every_target([] {
    const auto with_block = [](double corner, double x) {
      return Matrix(3, 3, {corner, 0, 0, 0, 2 * x, x, 0, x, 2 * x});
    };
    for (const auto& [corner, x] : {std::pair{0x1p127, 0x1p125}, {0x1p-140, 0x1p-145}, {1e20, 1.0}}) {
      const Batch a(DType::f32, {with_block(corner, x)});
      Batch s(DType::f32, 1, 1, 3), w = s;
      Status status = {};
      svd(a.view(), false, nullptr, s.data(), nullptr, &status);
      eigh(a.view(), w.data(), nullptr, &status);
      const double expected[] = {corner, 3 * x, x};
      for (int i = 0; i < 3; ++i) {
        EXPECT_NEAR(s[0](0, i).real() / expected[i], 1, 4 * f32_epsilon);
        EXPECT_NEAR(w[0](0, 2 - i).real() / expected[i], 1, 4 * f32_epsilon);
      }
    }
  });
}

TEST(LinalgKernels, EigGivesComplexPairsOfNormOne) {
  for (const DType dtype : all_dtypes) {
    for (const std::int64_t n : {1, 2, 7}) {
      const Batch a(dtype, {random_matrix(dtype, n, n, 10), random_matrix(dtype, n, n, 11), Matrix(n, n)});
      Batch v(complex_dtype(dtype), 3, n, n), w(complex_dtype(dtype), 3, 1, n), alone = w;
      Statuses status(3, Status::singular);
      eig(a.view(), alone.data(), nullptr, status.data());
      eig(a.view(), w.data(), v.data(), status.data());
      EXPECT_EQ(status, Statuses(3, Status::ok));
      for (int i = 0; i < 3; ++i) {
        const double bound = allowance(dtype, n, n) * largest(a[i]);
        EXPECT_LE(distance(a[i] * v[i], v[i] * diagonal(n, n, w[i].values)), bound);
        EXPECT_LE(distance(alone[i], w[i]), bound);
        const Matrix products = transposed(v[i]) * v[i];
        for (std::int64_t j = 0; j < n; ++j) EXPECT_NEAR(products(j, j).real(), 1, allowance(dtype, n, n));
      }
    }
  }
}

/// The results of every kernel on square matrices.
struct Everything {
  explicit Everything(const Batch& batch) {
    const Matrices a = batch.view();
    const std::int64_t n = a.rows;
    const auto out = [&](DType dtype, std::int64_t rows) {
      return results.emplace_back(dtype, a.count, rows, n).data();
    };
    const auto square = [&] { return out(a.dtype, n); };
    const auto status = [&] { return statuses.emplace_back(a.count).data(); };
    solve(a, {n, a.data, square()}, square(), nullptr, status());
    solve_triangular(a, {}, Transpose::no, {n, a.data, square()}, status());
    cholesky(a, square(), status());
    qr(a, false, square(), square(), status());
    svd(a, false, square(), out(real_dtype(a.dtype), 1), square(), status());
    eigh(a, out(real_dtype(a.dtype), 1), square(), status());
    eig(a, out(complex_dtype(a.dtype), 1), out(complex_dtype(a.dtype), n), status());
  }

  /// Whether matrix `i` has the bits of `other`'s matrix `j`.
  bool matches(std::int64_t i, const Everything& other, std::int64_t j) const {
    const auto same_bits = [&](const Batch& a, const Batch& b) { return a.bytes_of(i) == b.bytes_of(j); };
    const auto same_status = [&](const Statuses& a, const Statuses& b) { return a[i] == b[j]; };
    return std::ranges::equal(results, other.results, same_bits) &&
           std::ranges::equal(statuses, other.statuses, same_status);
  }

  std::vector<Batch> results;
  std::vector<Statuses> statuses;
};

TEST(LinalgKernels, AMatrixThatIsNotFiniteGetsNanAndLeavesOthersAlone) {
  for_each_case({{3, 3}, {17, 17}}, [](DType dtype, std::int64_t n, std::int64_t) {
    std::vector<Matrix> matrices(3, random_matrix(dtype, n, n, 12));
    matrices[0](n - 1, 1) = kind_of(dtype) == Complex ? Number(0, not_a_number) : not_a_number;
    matrices[2](1, 1) = -inf;
    const Everything all(Batch(dtype, matrices));
    EXPECT_TRUE(all.matches(1, Everything(Batch(dtype, {matrices[1]})), 0));
    for (const int bad : {0, 2}) {
      for (const Statuses& status : all.statuses) EXPECT_EQ(status[bad], Status::not_finite);
      for (const Batch& result : all.results) {
        EXPECT_TRUE(std::ranges::all_of(result[bad].values, [](Number x) { return std::isnan(x.real()); }));
      }
    }
  });
}

TEST(LinalgKernels, SmallResultsDependOnNeitherNeighboursNorThreads) {
  for (const DType dtype : {DType::f32, DType::f64}) {
    std::vector<Matrix> matrices = hard_matrices(dtype, 5, 5);
    matrices.emplace_back(5, 5, std::vector<Number>(25, -0.0));
    const std::int64_t kinds = std::ssize(matrices);
    for (int i = 0; i < 250; ++i) matrices.push_back(matrices[i * 5 % kinds]);
    on_every_target([&] {
      const ThreadCount three(3);
      const Everything all(Batch(dtype, matrices));
      for (std::int64_t i = 0; i < kinds; ++i)
        EXPECT_TRUE(all.matches(i, Everything(Batch(dtype, {matrices[i]})), 0)) << i;
      for (int i = 0; i < 250; ++i) EXPECT_TRUE(all.matches(kinds + i, all, i * 5 % kinds)) << i;
    });
  }
}

TEST(LinalgKernels, TheCallersRoundingModeHasNoEffect) {
  for (const std::int64_t n : {4, 17}) {
    const Batch a(DType::f32, {random_matrix(DType::f32, n, n, 13)});
    std::fesetround(FE_UPWARD);
    const Everything upward(a);
    std::fesetround(FE_TONEAREST);
    EXPECT_TRUE(upward.matches(0, Everything(a), 0));
  }
}

/// Solves a system that is large enough for LAPACK's own threads.
bool solves_a_large_system() {
  constexpr std::int64_t n = 410;
  static const Batch a(DType::f64, {random_matrix(DType::f64, n, n, 14)});
  const Batch b(DType::f64, {random_matrix(DType::f64, n, 1, 15)});
  Batch x = b;
  Status status = {};
  solve(a.view(), {1, b.view().data, x.data()}, nullptr, nullptr, &status);
  return status == Status::ok && distance(a[0] * x[0], b[0]) <= allowance(DType::f64, n, n) * largest(x[0]);
}

TEST(LinalgKernels, OpenBlasGetsItsOwnThreadCountBack) {
  if (openblas_get_num_threads == nullptr) GTEST_SKIP() << "this build has another LAPACK";
  const int own = openblas_get_num_threads();
  const ThreadCount other(own == 1 ? 2 : 1);
  EXPECT_TRUE(solves_a_large_system());
  EXPECT_EQ(openblas_get_num_threads(), own);
}

TEST(LinalgKernels, ThreadsMayCallLapackAtOnce) {
  const ThreadCount two(2);
  const Batch medium(DType::f64, std::vector(3, random_matrix(DType::f64, 20, 20, 16)));
  const Everything expected(medium);
  in_parallel(4, [&](int thread) {
    for (int round = 0; round < 2; ++round) {
      EXPECT_TRUE(thread % 2 == 0 ? solves_a_large_system() : Everything(medium).matches(2, expected, 0));
    }
  });
}

TEST(LinalgKernels, AForkedChildCallsLapackWhateverItsParentWasDoing) {
  if (KILN_TEST_EMULATED) GTEST_SKIP() << "qemu cannot start threads in the child of a process that has several";
  const ThreadCount two(2);
  EXPECT_TRUE(solves_a_large_system());
  const std::jthread other([](const std::stop_token& token) {
    while (!token.stop_requested()) solves_a_large_system();
  });
  for (int round = 0; round < 3; ++round) EXPECT_TRUE(succeeds_in_a_child(solves_a_large_system));
}

TEST(LinalgKernels, EmptyMatricesHaveIdentitiesForFullFactors) {
  Batch q(DType::c64, 2, 3, 3), vh = q;
  Statuses status(2, Status::singular);
  qr({DType::c64, 2, 3, 0, nullptr}, true, q.data(), nullptr, status.data());
  svd({DType::c64, 2, 0, 3, nullptr}, true, nullptr, nullptr, vh.data(), status.data());
  EXPECT_EQ(status, Statuses(2, Status::ok));
  EXPECT_EQ(distance(q[1], diagonal(3, 3)), 0);
  EXPECT_EQ(distance(vh[1], diagonal(3, 3)), 0);
}

TEST(LinalgKernels, SizesBeyondLapacksIntegersAreRefused) {
  Status status = {};
  float out = 0;
  EXPECT_ERROR(ShapeError, "cholesky: a matrix of [50000, 50000]",
               cholesky({DType::f32, 1, 50000, 50000, nullptr}, &out, &status));
  EXPECT_ERROR(ShapeError, "LAPACK cannot index", eigh({DType::f32, 1, 40000, 40000, nullptr}, &out, &out, &status));
  EXPECT_ERROR(ShapeError, "LAPACK cannot index", qr({DType::f32, 1, 50000, 1, nullptr}, true, &out, &out, &status));
}

}  // namespace
}  // namespace kiln::test::host
