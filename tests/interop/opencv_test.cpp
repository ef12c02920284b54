// Sharing tensors with OpenCV.
#include "kiln/interop/opencv.h"

#include <gtest/gtest.h>
#include <opencv2/core.hpp>

#include <memory>
#include <utility>

#include "kiln/arithmetic.h"
#include "kiln/autodiff.h"
#include "kiln/complex.h"
#include "kiln/creation.h"
#include "support/expect.h"

namespace kiln::test {
namespace {

AnyTensor numbered(const Shape& shape) { return arange(element_count(shape)).to<Float>().reshape(shape); }

/// The elements as OpenCV itself reads them.
Values values_in_opencv(const cv::Mat& mat) {
  cv::Mat packed;
  mat.convertTo(packed, CV_64F);
  return {packed.ptr<double>(), packed.ptr<double>() + packed.total() * static_cast<std::size_t>(packed.channels())};
}

void expect_mat(const AnyTensor& x, const OpenCvOptions& options, const std::vector<int>& sizes, int channels) {
  SCOPED_TRACE(to_string(x.shape()));
  const cv::Mat mat = to_opencv(x, options);
  EXPECT_EQ(std::vector(mat.size.p, mat.size.p + mat.dims), sizes);
  EXPECT_EQ(mat.channels(), channels);
  expect_values(x, values_in_opencv(mat));
  expect_values(from_opencv(mat), x.to_vector<double>());
}

TEST(OpenCvBridge, KeepsEveryDepth) {
  const std::pair<DType, int> pairs[] = {{DType::u8, CV_8U},   {DType::i8, CV_8S},   {DType::u16, CV_16U},
                                         {DType::i16, CV_16S}, {DType::i32, CV_32S}, {DType::f16, CV_16F},
                                         {DType::f32, CV_32F}, {DType::f64, CV_64F}};
  for (const auto& [ours, theirs] : pairs) {
    const AnyTensor x = numbered({2, 4, 3}).to(ours).narrow(1, 1, 2);
    EXPECT_EQ(to_opencv(x).depth(), theirs);
    expect_mat(x, {}, {2, 2}, 3);
    expect_identical(from_opencv(to_opencv(x)), x);
  }
}

TEST(OpenCvBridge, AxesBecomeDimensionsAndChannels) {
  const AnyTensor x = numbered({2, 3, 4});
  expect_mat(x, {}, {2, 3}, 4);
  expect_mat(x, {.channels = false}, {2, 3, 4}, 1);
  expect_mat(x.narrow(1, 1, 2).narrow(2, 1, 2), {.channels = false}, {2, 2, 2}, 1);
  expect_mat(x.slice(1).narrow(1, 1, 2), {}, {3, 2}, 1);
  expect_mat(x.slice(1), {.channels = true}, {3, 1}, 4);
  expect_mat(x.slice(1).transpose().slice(2), {}, {3, 1}, 1);
  expect_mat(x.slice(1, 2, 3), {}, {1, 1}, 1);
  expect_mat(x.flip(0).narrow(0, 0, 1), {}, {1, 3}, 4);
  expect_mat(numbered({2, 3, 2, 3}), {.channels = true}, {2, 3, 2}, 3);
  expect_mat(numbered({1, 2, 1, 2, 1, 2, 1, 2}), {}, {1, 2, 1, 2, 1, 2, 1, 2}, 1);
  EXPECT_TRUE(to_opencv(x).isContinuous() && !to_opencv(x.narrow(1, 0, 2)).isContinuous());

  expect_type(from_opencv(to_opencv(x.narrow(1, 0, 0))), DType::f32, {2, 0, 4});
  expect_type(from_opencv(cv::Mat()), DType::u8, {0, 0});
  expect_type(from_opencv(cv::Mat::zeros(2, 3, CV_8U), {.channels = true}), DType::u8, {2, 3, 1});
}

TEST(OpenCvBridge, AComplexNumberIsTwoChannels) {
  const AnyTensor z = as_complex(numbered({2, 3, 2})).narrow(1, 1, 2);
  cv::Mat product;
  cv::mulSpectrums(to_opencv(z), to_opencv(z), product, 0);
  EXPECT_EQ(product.type(), CV_32FC2);
  expect_identical(from_opencv(product), as_real(z * z));
}

TEST(OpenCvBridge, EachSideSeesTheOthersWrites) {
  const Tensor<2> x = ones({100, 100}) + 1;
  const Tensor<2> clone = x.clone();
  const cv::Mat mat = to_opencv(x);
  const Tensor<2> before = x + 1;
  cv::multiply(mat, 3, mat);
  expect_all(x, 6);
  expect_all(before, 3);
  expect_all(clone, 2);
  x(0, 1) = 9;
  EXPECT_EQ(mat.at<float>(0, 1), 9);

  const cv::Mat image = cv::Mat::zeros(2, 3, CV_16SC2);
  const AnyTensor region = from_opencv(image(cv::Rect(1, 0, 1, 2)));
  region.assign(Tensor<1, Int>{1, 2});
  EXPECT_EQ(values_in_opencv(image), (Values{0, 0, 1, 2, 0, 0, 0, 0, 1, 2, 0, 0}));
  from_opencv(image, {.immutable = true}).fill(5);
  expect_tensor(region, {2, 1, 2}, {1, 2, 1, 2});
}

TEST(OpenCvBridge, TheLastMatReleasesTheTensorsMemory) {
  float memory[] = {1, 2, 3, 4};
  auto owner = std::make_shared<int>();
  const std::weak_ptr<int> watch = owner;
  cv::Mat mat = to_opencv(borrow(memory, {2, 2}, {.owner = std::move(owner)}));
  cv::Mat row = mat.row(1);
  // With another size it gets memory of OpenCV's.
  mat.create(3, 3, CV_32F);
  mat.setTo(0);
  EXPECT_FALSE(watch.expired());
  EXPECT_EQ(values_in_opencv(row), (Values{3, 4}));
  row.release();
  EXPECT_TRUE(watch.expired());
}

TEST(OpenCvBridge, ATensorHoldsOneReference) {
  cv::Mat mat(2, 2, CV_32F, 7);
  AnyTensor view = from_opencv(mat).slice(1);
  EXPECT_EQ(mat.u->refcount, 2);
  view = AnyTensor();
  EXPECT_EQ(mat.u->refcount, 1);
  view = from_opencv(mat);
  mat.create(1, 4, CV_32F);
  mat.setTo(0);
  expect_all(view, 7);
}

TEST(OpenCvBridge, RefusesWhatTheOtherSideCannotExpress) {
  const AnyTensor x = numbered({2, 3, 4});
  EXPECT_ERROR(TypeError, "to_opencv: OpenCV has no depth for i64", to_opencv(arange(3)));
  EXPECT_ERROR(TypeError, "no depth for bool", to_opencv(x.to(DType::boolean)));
  for (const AnyTensor& view : {x.permute({1, 2, 0}), x.permute({1, 0, 2}), x.flip(0), x.flip(2), x.narrow(2, 0, 3),
                                x.slice(0).transpose(), x.slice(0, 0).expand({2, 4})}) {
    EXPECT_ERROR(ShapeError, "with gaps only between rows; pass contiguous()", to_opencv(view));
  }
  EXPECT_ERROR(ShapeError, "from 1 to 512; for one channel, pass {.channels = false}", to_opencv(zeros({1, 1, 513})));
  EXPECT_ERROR(ShapeError, "an axis of channels", to_opencv(scalar(1.0), {.channels = true}));
  EXPECT_ERROR(ShapeError, "must fit in an int", to_opencv(zeros({0, std::int64_t{1} << 31})));
  EXPECT_ERROR(GradientError, "to_opencv: this [2] tensor is tracked", to_opencv(ones({2}).require_grad()));
  EXPECT_ERROR(ShapeError, "from_opencv: the matrix has 4 channels", from_opencv(to_opencv(x), {.channels = false}));
  EXPECT_ERROR(ShapeError, "would have 9 axes", from_opencv(cv::Mat(std::vector(8, 1), CV_8UC2)));
}

}  // namespace
}  // namespace kiln::test
