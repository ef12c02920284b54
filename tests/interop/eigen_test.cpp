// Sharing tensors with Eigen.
#include "kiln/interop/eigen.h"

#include <gtest/gtest.h>

#include <complex>
#include <utility>

#include "kiln/arithmetic.h"
#include "kiln/autodiff.h"
#include "kiln/complex.h"
#include "kiln/creation.h"
#include "support/expect.h"

namespace kiln::test {
namespace {

using Eigen::MatrixXf;
using RowMajorMatrix = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

Tensor<2> numbered_tensor(int rows, int columns) { return arange(rows * columns).to<Float>().reshape({rows, columns}); }

/// Element (i, j) is 10i + j.
MatrixXf numbered_matrix(int rows, int columns) {
  MatrixXf matrix(rows, columns);
  for (int i = 0; i < rows * columns; ++i) {
    const int row = i / columns;
    matrix(row, i % columns) = static_cast<float>(10 * row + i % columns);
  }
  return matrix;
}

void expect_same_in_eigen(const MatrixXf& matrix, const AnyTensor& x, Where where = Where::current()) {
  Values values;
  for (Eigen::Index i = 0; i < matrix.size(); ++i) values.push_back(matrix(i / matrix.cols(), i % matrix.cols()));
  expect_tensor(x, {matrix.rows(), matrix.cols()}, values, where);
}

TEST(EigenBridge, EitherOrderTakesEveryPositiveStride) {
  const Tensor<2> x = numbered_tensor(4, 6);
  for (const Tensor<2>& view : {x, x.transpose(), x.slice(Range{1}, Range{1, 6, 2}), x.slice(0).unfold(0, 3, 1),
                                x.flip(0).narrow(0, 0, 1), x.narrow(1, 2, 0), x.slice(2).expand({1, 6})}) {
    expect_same_in_eigen(to_eigen<MatrixXf>(view), view);
    expect_same_in_eigen(to_eigen<const RowMajorMatrix>(view), view);
    expect_identical(borrow_eigen(to_eigen<MatrixXf>(view)), view);
  }
  const Eigen::Vector4f column = to_eigen<Eigen::Vector4f>(x.transpose().slice(1));
  EXPECT_TRUE(column(0) == 1 && column(3) == 19);
  EXPECT_EQ(to_eigen<Eigen::RowVectorXf>(x.transpose().slice(1))(2), 13);
  EXPECT_EQ(to_eigen<Eigen::ArrayXf>(x.narrow(1, 2, 1))(3), 20);
}

TEST(EigenBridge, AStrideOfTheTypeBindsToARef) {
  const Tensor<2> x = zeros({3, 4});
  auto map = to_eigen<RowMajorMatrix, Eigen::OuterStride<>>(x.narrow(1, 1, 2));
  Eigen::Ref<RowMajorMatrix> reference = map;
  reference(2, 0) = 5;
  to_eigen<MatrixXf, Eigen::Stride<0, 0>>(x.transpose())(3, 1) = 7;
  expect_values(x, {0, 0, 0, 0, 0, 0, 0, 7, 0, 5, 0, 0});
}

TEST(EigenBridge, EachSideSeesTheOthersWrites) {
  const Tensor<2> x = ones({100, 100}) + 1;
  const Tensor<2> clone = x.clone();
  auto map = to_eigen<MatrixXf>(x);
  const Tensor<2> before = x + 1;
  map *= 3;
  expect_all(x, 6);
  expect_all(before, 3);
  expect_all(clone, 2);
  x(0, 1) = 9;
  EXPECT_EQ(map(0, 1), 9);

  MatrixXf matrix = numbered_matrix(2, 3);
  const Tensor<2> y = borrow_eigen(matrix);
  y(1, 0) = -1;
  matrix(0, 2) = -2;
  expect_tensor(y, {2, 3}, {0, 1, -2, -1, 11, 12});
  expect_same_in_eigen(matrix, y);
}

TEST(EigenBridge, WhatIsMadeOfAMapKeepsTheMemoryAlive) {
  float memory[] = {1, 2, 3, 4};
  std::weak_ptr<int> watch;
  const auto watched = [&] {
    const auto owner = std::make_shared<int>();
    watch = owner;
    return borrow(memory, {2, 2}, {.owner = owner});
  };
  {
    const auto expression = to_eigen<MatrixXf>(watched()).row(1) * 2;
    EXPECT_FALSE(watch.expired());
    EXPECT_EQ(expression(1), 8);
  }
  EXPECT_TRUE(watch.expired());
  {
    const Tensor<1> back = borrow_eigen(to_eigen<MatrixXf>(watched()).transpose().row(1));
    EXPECT_FALSE(watch.expired());
    back.fill(0);
  }
  EXPECT_TRUE(watch.expired());
  expect_values(to_tensor(memory), {1, 0, 3, 0});
}

TEST(EigenBridge, ViewsComeInAsTheyAre) {
  MatrixXf matrix = numbered_matrix(3, 4);
  auto block = matrix.block(1, 1, 2, 3);
  const Eigen::Ref<const MatrixXf> reference = block;
  expect_tensor(borrow_eigen(block), {2, 3}, {11, 12, 13, 21, 22, 23});
  expect_tensor(borrow_eigen(reference), {2, 3}, {11, 12, 13, 21, 22, 23});
  expect_tensor(borrow_eigen(block.transpose()), {3, 2}, {11, 21, 12, 22, 13, 23});
  expect_tensor(borrow_eigen(matrix.row(2)), {4}, {20, 21, 22, 23});
  expect_tensor(borrow_eigen(Eigen::Map<Eigen::VectorXf, 0, Eigen::InnerStride<5>>(matrix.data(), 3)), {3},
                {0, 21, 13});
  borrow_eigen(matrix.diagonal()).fill(-1);
  EXPECT_TRUE(matrix(0, 0) == -1 && matrix(2, 2) == -1 && matrix(1, 2) == 12);
  Eigen::MatrixBase<MatrixXf>& base = matrix;
  EXPECT_EQ(borrow_eigen(base).strides(), (Strides{1, 3}));
}

TEST(EigenBridge, ConstMemoryIsNeverWritten) {
  const MatrixXf matrix = numbered_matrix(1, 2);
  auto column = matrix.col(1);
  const Eigen::Map<const MatrixXf> map(matrix.data(), 1, 2);
  for (const AnyTensor& x :
       std::initializer_list<AnyTensor>{borrow_eigen(matrix), borrow_eigen(column), borrow_eigen(map)}) {
    x.fill(7);
    expect_all(x, 7);
  }
  EXPECT_TRUE(matrix(0, 0) == 0 && matrix(0, 1) == 1);
}

TEST(EigenBridge, FromEigenOwnsItsElements) {
  MatrixXf matrix = numbered_matrix(2, 2);
  const Tensor<2> doubled = from_eigen(matrix + matrix);
  const Tensor<1> copy = from_eigen(matrix.row(1));
  const Tensor<2> whole = from_eigen(matrix);
  const Tensor<1> listed = from_eigen((Eigen::VectorXf(2) << 6, 7).finished());
  const Tensor<1> fixed = from_eigen(Eigen::Vector4d(1, 2, 3, 4));
  const float* data = matrix.data();
  matrix(1, 1) = 5;
  const Tensor<2> moved = from_eigen(std::move(matrix));
  EXPECT_EQ(moved.transpose().buffer<const float>().data(), data);
  expect_values(moved, {0, 1, 10, 5});
  expect_values(doubled, {0, 2, 20, 22});
  expect_values(copy, {10, 11});
  expect_values(whole, {0, 1, 10, 11});
  expect_values(listed, {6, 7});
  fixed(0) = 9;
  expect_values(fixed, {9, 2, 3, 4});
  expect_type(from_eigen(MatrixXf(0, 3)), DType::f32, {0, 3});
}

TEST(EigenBridge, KeepsTheTypeOfTheElements) {
  using namespace std::complex_literals;
  Eigen::Vector2cd z(1.0 + 2i, 3.0 - 4i);
  const Tensor<1, Complex> shared = borrow_eigen(z);
  expect_tensor(as_real(shared), {2, 2}, {1, 2, 3, -4});
  expect_values(borrow_eigen(z.imag()), {2, -4});
  EXPECT_EQ(to_eigen<Eigen::VectorXcd>(conj(shared))(1), 3.0 + 4i);

  using Halves = Eigen::Vector<Eigen::half, 2>;
  const Tensor<1> halves = Tensor<1>{0.5, -3}.to(DType::f16);
  EXPECT_EQ(static_cast<float>(to_eigen<Halves>(halves)(1)), -3);
  expect_identical(from_eigen(to_eigen<Halves>(halves)), halves);
  expect_identical(from_eigen(Eigen::Array2i(1, -2)), Tensor<1, Int>({1, -2}, {.dtype = DType::i32}));
  expect_identical(from_eigen(Eigen::Array2i(1, -2) > 0), Tensor<1, Bool>{true, false});
}

TEST(EigenBridge, RefusesWhatTheTypeCannotExpress) {
  const Tensor<2> x = numbered_tensor(2, 3);
  EXPECT_ERROR(TypeError, "to_eigen: the tensor is f64, and the Eigen type holds f32",
               to_eigen<MatrixXf>(x.to(DType::f64)));
  EXPECT_ERROR(ShapeError, "to_eigen: [3] with strides [1]: a matrix needs 2 axes", to_eigen<MatrixXf>(x.slice(0)));
  EXPECT_ERROR(ShapeError, "rows of the Eigen type is 4", to_eigen<Eigen::Vector4f>(x.slice(0)));
  EXPECT_ERROR(ShapeError, "columns of the Eigen type is 1", to_eigen<Eigen::ArrayXf>(x));
  EXPECT_ERROR(ShapeError, "is at most 2", to_eigen<Eigen::Matrix<float, Eigen::Dynamic, 1, 0, 2, 1>>(x.slice(0)));
  EXPECT_ERROR(ShapeError, "positive strides; pass contiguous()", to_eigen<MatrixXf>(x.flip(1)));
  EXPECT_ERROR(ShapeError, "positive strides", to_eigen<MatrixXf>(x.slice(0).expand({2, 3})));
  EXPECT_ERROR(ShapeError, "an inner stride of 1", to_eigen<MatrixXf, Eigen::Stride<0, 0>>(x));
  EXPECT_ERROR(ShapeError, "an outer stride of 2",
               to_eigen<MatrixXf, Eigen::Stride<0, 0>>(x.narrow(1, 0, 2).transpose()));
  EXPECT_ERROR(GradientError, "to_eigen: this [2, 3] tensor is tracked", to_eigen<MatrixXf>(x.require_grad()));
  EXPECT_ERROR(ValueError, "no value", to_eigen<MatrixXf>(AnyTensor()));
}

}  // namespace
}  // namespace kiln::test
