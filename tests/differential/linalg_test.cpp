// kiln::linalg against libtorch, in f64 and c128. The tables' random layouts would make matrices singular, so these
// tests choose their own. Results that are not unique, such as eigenvectors, are compared through what is.
#include "kiln/linalg.h"

#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>
#include <gtest/gtest.h>
#include <torch/csrc/autograd/autograd.h>

#include <limits>
#include <vector>

#include "kiln/kiln.h"

namespace kiln::differential {
namespace {

AnyTensor matrix_for_kiln(const at::Tensor& x) {
  if (x.is_complex()) return make_complex(matrix_for_kiln(at::real(x)), matrix_for_kiln(at::imag(x)));
  const at::Tensor dense = x.detach().to(at::kDouble).contiguous();
  const std::vector<double> elements(dense.data_ptr<double>(), dense.data_ptr<double>() + dense.numel());
  return to_tensor(elements).reshape(Shape(x.sizes().vec()));
}

struct MatrixLine {
  const char* name;
  AnyTensor (*ours)(const AnyTensor& a);
  at::Tensor (*theirs)(const at::Tensor& a);
};

/// Two backward stable methods differ by a few epsilons for each row, times the condition of the problem.
void expect_same_matrices(const char* what, const AnyTensor& ours, const at::Tensor& theirs, double condition) {
  const AnyTensor expected = matrix_for_kiln(theirs);
  ASSERT_EQ(ours.shape(), expected.shape()) << what;
  if (ours.size() == 0) return;
  const double bound = 1024 * std::numeric_limits<double>::epsilon() * condition * max(abs(expected)).item<double>();
  EXPECT_LE(max(abs(ours.to(expected.dtype()) - expected)).item<double>(), bound) << what;
}

class AgainstAten : public testing::TestWithParam<at::ScalarType> {
 protected:
  at::Tensor drawn(at::IntArrayRef sizes, at::ScalarType dtype = GetParam()) {
    return at::randn(sizes, generator_, at::dtype(dtype));
  }

  /// `count` matrices with these singular values.
  at::Tensor matrices(std::int64_t count, std::int64_t m, std::int64_t n, const at::Tensor& singular_values) {
    const std::int64_t k = singular_values.numel();
    const at::Tensor u = std::get<0>(at::linalg_qr(drawn({count, m, k})));
    return at::matmul(u * singular_values, std::get<0>(at::linalg_qr(drawn({count, n, k}))).mH());
  }

  /// Compares results and gradients. Kiln gets a transposed layout.
  void compare(const std::vector<MatrixLine>& lines, const at::Tensor& a, double condition) {
    for (const MatrixLine& line : lines) {
      const AnyTensor leaf = matrix_for_kiln(a.mT()).require_grad();
      SCOPED_TRACE(std::string(line.name) + " " + to_string(leaf.transpose().shape()));
      const at::Tensor their_leaf = a.detach().requires_grad_();
      const at::Tensor expected = line.theirs(their_leaf);
      expect_same_matrices("untracked", line.ours(leaf.detach().transpose()), expected, condition);
      const AnyTensor result = line.ours(leaf.transpose());
      expect_same_matrices("tracked", result, expected, condition);
      if (!expected.requires_grad() || a.numel() == 0) continue;
      const at::Tensor weights = drawn(expected.sizes(), expected.scalar_type());
      expect_same_matrices("gradient", backward(result, matrix_for_kiln(weights))[leaf].transpose(),
                           torch::autograd::grad({expected}, {their_leaf}, {weights})[0], condition);
    }
  }

 private:
  at::Generator generator_ = at::detail::createCPUGenerator(19);
};

#define KILN_LINE(ours, theirs) \
  {#ours, [](const AnyTensor& a) -> AnyTensor { return ours; }, [](const at::Tensor& a) { return theirs; }}

// clang-format off
const std::vector<MatrixLine> lines_for_any_rank = {
  KILN_LINE(linalg::pinv(a), at::linalg_pinv(a)),
  KILN_LINE(linalg::lstsq(a, cos(a)).solution, at::matmul(at::linalg_pinv(a), at::cos(a))),
  KILN_LINE(linalg::matrix_rank(a), at::linalg_matrix_rank(a)),
  KILN_LINE(linalg::matrix_norm(a), at::linalg_matrix_norm(a)),
  KILN_LINE(linalg::matrix_norm(a, 1), at::linalg_matrix_norm(a, 1)),
  KILN_LINE(linalg::matrix_norm(a, 2), at::linalg_matrix_norm(a, 2)),
};

const std::vector<MatrixLine> lines_for_full_rank = {
  KILN_LINE(linalg::svdvals(a), at::linalg_svdvals(a)),
  KILN_LINE(abs(linalg::svd(a).u), at::abs(std::get<0>(at::linalg_svd(a, false)))),
  KILN_LINE(abs(linalg::svd(a).vh), at::abs(std::get<2>(at::linalg_svd(a, false)))),
  KILN_LINE(linalg::qr(a).q, std::get<0>(at::linalg_qr(a))),
  KILN_LINE(linalg::qr(a).r, std::get<1>(at::linalg_qr(a))),
  KILN_LINE(linalg::lu(a).p, std::get<0>(at::linalg_lu(a))),
  KILN_LINE(linalg::lu(a).l, std::get<1>(at::linalg_lu(a))),
  KILN_LINE(linalg::lu(a).u, std::get<2>(at::linalg_lu(a))),
  KILN_LINE(linalg::matrix_norm(a, linalg::nuclear), at::linalg_matrix_norm(a, "nuc")),
  KILN_LINE(linalg::cond(a), at::linalg_cond(a)),
};

const std::vector<MatrixLine> lines_for_invertible = {
  KILN_LINE(linalg::solve(a, cos(a)), at::linalg_solve(a, at::cos(a))),
  KILN_LINE(linalg::inv(a), at::linalg_inv(a)),
  KILN_LINE(linalg::det(a), at::linalg_det(a)),
  KILN_LINE(linalg::slogdet(a).log_abs, std::get<1>(at::linalg_slogdet(a))),
  KILN_LINE(linalg::matrix_power(a, -3), at::linalg_matrix_power(a, -3)),
  KILN_LINE(linalg::matrix_exp(a * 3), at::linalg_matrix_exp(a * 3)),
};

const std::vector<MatrixLine> lines_for_square = {
  KILN_LINE(sum(exp(linalg::eigvals(a)), -1), at::exp(at::linalg_eigvals(a)).sum(-1)),
  KILN_LINE(sum(abs(linalg::eig(a).vectors), -1), at::abs(std::get<1>(at::linalg_eig(a))).sum(-1)),
};

const std::vector<MatrixLine> lines_for_positive = {
  // libtorch's complex gradient also has a skew part, which no Hermitian change of the matrix sees.
  KILN_LINE(linalg::cholesky(a), at::linalg_cholesky((a + a.mH()) / 2)),
  KILN_LINE(linalg::eigvalsh(a), at::linalg_eigvalsh(a)),
  KILN_LINE(abs(linalg::eigh(a).vectors), at::abs(std::get<1>(at::linalg_eigh(a)))),
  KILN_LINE(linalg::solve_triangular(a, a, linalg::Triangle::upper), at::linalg_solve_triangular(a, a, true)),
};
// clang-format on

#undef KILN_LINE

TEST_P(AgainstAten, WellConditioned) {
  for (const auto& [m, n] : {std::pair(3, 3), std::pair(7, 4), std::pair(4, 7), std::pair(33, 33)}) {
    const std::int64_t k = std::min(m, n);
    const at::Tensor a = matrices(3, m, n, at::linspace(2, 1, k, at::kDouble));
    // The gaps between the values are about 1 / k.
    const auto condition = static_cast<double>(k);
    compare(lines_for_any_rank, a, condition);
    compare(lines_for_full_rank, a, condition);
    if (m != n) continue;
    compare(lines_for_invertible, a, condition);
    compare(lines_for_square, a, condition);
    compare(lines_for_positive, at::matmul(a, a.mH()), condition);
  }
}

TEST_P(AgainstAten, IllConditioned) {
  const at::Tensor a = matrices(3, 5, 5, at::logspace(0, -6, 5, 10, at::kDouble));
  compare(lines_for_full_rank, a, 1e6);
  compare(lines_for_invertible, a, 1e6);
}

TEST_P(AgainstAten, RankDeficient) {
  for (const auto& [m, n] : {std::pair(6, 6), std::pair(20, 9), std::pair(5, 8)}) {
    compare(lines_for_any_rank, matrices(3, m, n, at::linspace(2, 1, 3, at::kDouble)), 2);
  }
}

TEST_P(AgainstAten, Empty) {
  for (const at::Tensor& a : {drawn({0, 3, 3}), drawn({2, 0, 0})}) {
    compare(lines_for_invertible, a, 1);
    compare(lines_for_square, a, 1);
    compare(lines_for_positive, a, 1);
  }
  compare(lines_for_full_rank, drawn({0, 4, 3}), 1);
}

INSTANTIATE_TEST_SUITE_P(Linalg, AgainstAten, testing::Values(at::kDouble, at::kComplexDouble));

}  // namespace
}  // namespace kiln::differential
