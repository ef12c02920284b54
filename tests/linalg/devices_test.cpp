// Matrices that are on a GPU go through the host, so their results and gradients are those of the CPU.
#include "linalg/samples.h"

namespace kiln::test {
namespace {

TEST(LinalgDevices, ResultsAndGradientsComeBackToTheDevice) {
  const Device gpu = devices().back();
  if (gpu == Device::cpu()) GTEST_SKIP() << "there is no GPU and no OpenCL device";
  const std::vector<MatrixFunction> functions = {
      [](const AnyTensor& a) { return linalg::solve(a, a.transpose()); },
      [](const AnyTensor& a) { return linalg::det(a); },
      [](const AnyTensor& a) { return linalg::cholesky(a); },
      [](const AnyTensor& a) { return linalg::qr(a).r; },
      [](const AnyTensor& a) { return linalg::svdvals(a); },
      [](const AnyTensor& a) { return linalg::eigh(a).vectors; },
      [](const AnyTensor& a) { return linalg::eigvals(a); },
      [](const AnyTensor& a) { return linalg::lstsq(a, a.transpose()).solution; },
      [](const AnyTensor& a) { return linalg::matrix_exp(a); },
  };
  const AnyTensor a = (random_matrices({2, 3, 3}, DType::f32) + 4 * identity_matrix(3, DType::f32)).to(Device::cpu());
  for (const MatrixFunction& function : functions) {
    const AnyTensor here = a.require_grad();
    const AnyTensor there = a.to(gpu).require_grad();
    const AnyTensor expected = function(here);
    const AnyTensor result = function(there);
    ASSERT_EQ(result.device(), gpu);
    EXPECT_TRUE(all(result.to(Device::cpu()) == expected));
    const AnyTensor gradient = backward(result, ones_like(result))[there];
    ASSERT_EQ(gradient.device(), gpu);
    EXPECT_TRUE(all(gradient.to(Device::cpu()) == backward(expected, ones_like(expected))[here]));
  }
}

}  // namespace
}  // namespace kiln::test
