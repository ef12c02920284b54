// Making a batch of items: stacking, padding, and a function of the user's.
#include <gtest/gtest.h>

#include <string>

#include "kiln/data.h"
#include "kiln/kiln.h"
#include "support/data.h"
#include "support/expect.h"

namespace kiln::test {
namespace {

TEST(Collate, StacksTensorsAndNumbersFieldByField) {
  const Tensor<2> images = counting({3, 2}, DType::f16).as<2>();
  const Tensor<1, Int> labels = {7, 8, 9};
  const data::FunctionDataset set(3, [&](std::int64_t i) {
    return std::tuple(images.slice(i), labels(i), std::pair(0.1 * static_cast<double>(i), i == 1), AnyTensor(scalar(i)),
                      images(i, 1));
  });
  const auto& [x, y, nested, any, elements] = *data::batches({.size = 2}, set).begin();
  static_assert(std::is_same_v<decltype(x), const Tensor<2>> && std::is_same_v<decltype(y), const Tensor<1, Int>>);
  expect_identical(x, images.narrow(0, 0, 2));
  expect_identical(y, labels.narrow(0, 0, 2));
  expect_identical(std::get<0>(nested), floats({0, 0.1}, {2}, DType::f64));
  expect_identical(std::get<1>(nested), Tensor<1, Bool>{false, true});
  expect_identical(any, arange(2));
  expect_identical(elements, floats({1, 3}));
  expect_identical(data::collate(std::vector<std::uint8_t>{3, 255}), ints({3, 255}, {2}, DType::u8));
}

TEST(Collate, RefusesUnequalShapes) {
  EXPECT_ERROR(ShapeError, "item 0 of the batch is [2] and item 1 is [3]: give them one shape, or use data::pad",
               data::collate(std::vector{zeros({2}), zeros({3})}));
  EXPECT_ERROR(ValueError, "collate: there are no items", data::collate(std::vector<Tensor<1>>()));
}

TEST(Collate, MayBeAnyFunctionOfAnyItems) {
  const std::vector<std::string> words = {"a", "b", "c"};
  const auto hyphenate = [](const std::vector<std::string>& items) { return items.front() + "-" + items.back(); };
  std::string seen;
  for (const std::string& batch : data::batches({.size = 2, .workers = 2}, words, hyphenate)) seen += batch + " ";
  EXPECT_EQ(seen, "a-b c-c ");
}

TEST(PaddedBatches, HaveAValueAndALengthForEachField) {
  const std::vector<std::tuple<Tensor<2>, Tensor<1, Int>, int>> set = {{{{1, 2}}, {5, 6, 7}, 0},
                                                                       {{{3, 4}, {5, 6}}, {8}, 1}};
  const auto [audio, text, speakers] = *data::batches({.size = 2}, set, data::pad(0.5, -100, data::unpadded)).begin();
  static_assert(std::is_same_v<decltype(audio.values), Tensor<3>>);
  expect_tensor(audio.values, {2, 2, 2}, {1, 2, 0.5, 0.5, 3, 4, 5, 6});
  expect_tensor(audio.lengths, {2}, {1, 2});
  expect_tensor(audio.mask, {2, 2}, {1, 0, 1, 1});
  expect_tensor(text.values, {2, 3}, {5, 6, 7, 8, -100, -100});
  expect_tensor(text.lengths, {2}, {3, 1});
  expect_tensor(text.mask, {2, 3}, {1, 1, 1, 1, 0, 0});
  expect_tensor(speakers, {2}, {0, 1});
}

TEST(PaddedBatches, PadOnTheLeftAndToAMultiple) {
  const std::vector<Tensor<1, Int>> set = {{1, 2, 3}, arange(0), Tensor<1, Int>{4, 5}.flip(0)};
  const auto [tokens, lengths, mask] =
      *data::batches({.size = 3}, set, data::pad(data::Padding{.value = 9, .left = true, .multiple = 2})).begin();
  expect_tensor(tokens, {3, 4}, {9, 1, 2, 3, 9, 9, 9, 9, 9, 9, 5, 4});
  expect_values(lengths, {3, 0, 2});
  expect_tensor(mask, {3, 4}, {0, 1, 1, 1, 0, 0, 0, 0, 0, 0, 1, 1});
  expect_type(data::pad_sequence(set, {.multiple = 3}).values, DType::i64, {3, 3});
}

TEST(PaddedBatches, KeepAnyDtype) {
  for (const DType dtype : float_dtypes) {
    const std::vector<AnyTensor> items = {floats({not_a_number}, {1}, dtype), floats({1, 2}, {2}, dtype)};
    expect_identical(data::pad_sequence(items, {.value = -inf}).values,
                     floats({not_a_number, -inf, 1, 2}, {2, 2}, dtype));
  }
  expect_values(data::pad_sequence(std::vector{ones<Bool>({2}), ones<Bool>({1})}).values, {1, 1, 1, 0});
  const std::vector mixed = {ints({1}, {1}, DType::u8), ints({2, 3})};
  expect_identical(data::pad_sequence(mixed, {.value = -1}).values, ints({1, -1, 2, 3}, {2, 2}));
  const auto nothing = data::pad_sequence(std::vector{zeros({0, 3}), zeros({0, 3})});
  expect_type(nothing.values, DType::f32, {2, 0, 3});
  expect_type(nothing.mask, DType::boolean, {2, 0});
}

TEST(PaddedBatches, PassGradientsToTheItems) {
  const std::vector items = {ones({1}).require_grad(), ones({2}).require_grad()};
  const Gradients gradients = backward(sum(data::pad_sequence(items, {.left = true}).values * counting({2, 2})));
  expect_values(gradients[items[0]], {1});
  expect_values(gradients[items[1]], {2, 3});
}

TEST(PaddedBatches, RefuseWhatDoesNotFit) {
  using Items = std::vector<AnyTensor>;
  const Items bytes = {ints({1}, {1}, DType::u8)};
  EXPECT_ERROR(ShapeError, "item 0 is [1, 2] and item 1 is [1, 3]",
               data::pad_sequence(Items{zeros({1, 2}), zeros({1, 3})}));
  EXPECT_ERROR(ShapeError, "item 1 is []", data::pad_sequence(Items{zeros({1}), scalar(1.0)}));
  EXPECT_ERROR(ShapeError, "no axis to pad", data::pad_sequence(Items{scalar(1)}));
  EXPECT_ERROR(ValueError, "there are no items", data::pad_sequence(Items()));
  EXPECT_ERROR(ValueError, "the multiple 0", data::pad_sequence(bytes, {.multiple = 0}));
  EXPECT_ERROR(ValueError, "pad_sequence", data::pad_sequence(bytes, {.value = -100}));
  EXPECT_ERROR(TypeError, "pad_sequence", data::pad_sequence(bytes, {.value = 0.5}));
}

TEST(Collate, KeepsBothPartsOfComplexNumbers) {
  const Tensor<1, Complex> z = make_complex(Tensor<1>{1, 2}, Tensor<1>{3, 4});
  expect_identical(as_real(data::collate(std::vector{z(1), z(0)})), floats({2, 4, 1, 3}, {2, 2}));
  expect_tensor(as_real(data::collate(std::vector{z, z.flip(0)})), {2, 2, 2}, {1, 3, 2, 4, 2, 4, 1, 3});
  const auto padded = data::pad(std::complex<float>(0, -1))(std::vector{z, z.narrow(0, 1, 1)});
  expect_values(as_real(padded.values), {1, 3, 2, 4, 2, 4, 0, -1});
  expect_type(data::collate(std::vector<std::complex<double>>(3)), DType::c128, {3});
}

}  // namespace
}  // namespace kiln::test
