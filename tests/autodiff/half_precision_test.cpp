// Gradients in f16 and bf16: their sums must not stall where the dtype runs out of digits.
#include <gtest/gtest.h>

#include <array>
#include <functional>

#include "kiln/kiln.h"
#include "support/data.h"
#include "support/expect.h"

namespace kiln::test {
namespace {

using HalfTensor = Tensor<dynamic>;

constexpr std::array half_dtypes = {DType::bf16, DType::f16};

HalfTensor half_leaf(const Shape& shape, DType dtype) { return zeros(shape, {.dtype = dtype}).require_grad(); }

/// Sums of ones stall at 256 in bf16, and at 2,048 in f16.
constexpr int many_terms = 2500;

/// `loss` uses each element of a leaf of two `many_terms` times, with a gradient of 1.
void expect_summed_in_f32(const std::function<HalfTensor(const HalfTensor&)>& loss, Where where = Where::current()) {
  for (const DType dtype : half_dtypes) {
    const HalfTensor w = half_leaf({2}, dtype);
    expect_identical(backward(sum(loss(w)))[w], floats({many_terms, many_terms}, {2}, dtype), where);
  }
}

/// The sum of `term(w)`, computed `count` times.
std::function<HalfTensor(const HalfTensor&)> repeatedly(const std::function<HalfTensor(const HalfTensor&)>& term,
                                                        int count = many_terms) {
  return [=](const HalfTensor& w) {
    HalfTensor total = term(w);
    for (int i = 1; i < count; ++i) total = total + term(w);
    return total;
  };
}

#define KILN_OF_W(...) [&](const HalfTensor& w) -> HalfTensor { return __VA_ARGS__; }

TEST(HalfPrecisionSums, OfOneValueThatIsUsedManyTimes) {
  const CustomOperation identity(
      "identity", [](auto x) { return x; },
      [](auto g, auto x) {
        EXPECT_EQ(g.dtype(), x.dtype());
        return g;
      });
  expect_summed_in_f32(repeatedly(KILN_OF_W(w)));
  expect_summed_in_f32(KILN_OF_W(repeatedly([](const HalfTensor& h) { return h; })(w * 1)));
  expect_summed_in_f32(repeatedly(KILN_OF_W(w.slice(0) + w.slice(1))));
  expect_summed_in_f32(repeatedly(KILN_OF_W(w + sum(w.slice(Range{})) / 2), many_terms / 2));
  expect_summed_in_f32(repeatedly(KILN_OF_W(identity(w))));
  expect_summed_in_f32(repeatedly(KILN_OF_W(checkpoint([w](auto x) { return x + w; }, w)), many_terms / 2));
}

TEST(HalfPrecisionSums, ThatRunThroughAChain) {
  const auto along = [](const std::function<HalfTensor(const HalfTensor&)>& link) {
    return [=](HalfTensor h) {
      HalfTensor total = h;
      for (int i = 1; i < many_terms; ++i) total = total + (h = link(h));
      return total;
    };
  };
  expect_summed_in_f32(along(KILN_OF_W(relu(w * 1 + 1).clone().flip(0).slice(Range{}))));
  expect_summed_in_f32(along(KILN_OF_W(cat({w, w.detach()}, 0).narrow(0, 0, 2))));
  expect_summed_in_f32(along(KILN_OF_W(checkpoint([](auto x) { return x + 1; }, w))));
}

TEST(HalfPrecisionSums, OfBroadcastsAndRepeatedIndices) {
  const auto indices = arange(2 * many_terms) % 2;
  // 257 is no bf16, so ten sums of that size come out right only if none is rounded on the way.
  const auto bias = half_leaf({2}, DType::bf16);
  const auto broadcast = repeatedly([](const HalfTensor& x) { return HalfTensor(x.expand({257, 2}) * 1); }, 10);
  expect_all(backward(sum(broadcast(bias)))[bias], 2576);
  expect_summed_in_f32(KILN_OF_W(w + zeros({many_terms, 2}, {.dtype = w.dtype()})));
  expect_summed_in_f32(KILN_OF_W(take(w, 0, indices)));
  expect_summed_in_f32(KILN_OF_W(gather(w, 0, indices)));
  expect_summed_in_f32(KILN_OF_W(embedding(indices, w.reshape({2, 1}))));
  expect_summed_in_f32(KILN_OF_W(tile(w, {many_terms})));
  expect_summed_in_f32(KILN_OF_W(w.expand({50, 2}).unfold(0, 1, 1).expand({50, 50, 2, 1})));
  expect_summed_in_f32(KILN_OF_W(pad(w, {{0, many_terms - 1, many_terms - 1}}, {.mode = PadMode::edge})));
  expect_summed_in_f32(KILN_OF_W(cumsum(pad(w.reshape({1, 2}), {{0, 0, many_terms - 1}}), 0)));
  for (const DType dtype : half_dtypes) {
    const auto expected = floats({many_terms, many_terms}, {2}, dtype);
    const auto terms = ones({2 * many_terms}, {.dtype = dtype});
    expect_identical(index_add(zeros({2}, {.dtype = dtype}), 0, indices, terms), expected);
    expect_identical(scatter(zeros({2}, {.dtype = dtype}), 0, indices, terms, {.mode = ScatterMode::add}), expected);
  }
  const auto line = half_leaf({601}, DType::bf16);
  expect_values(backward(sum(line.unfold(0, 300, 1)))[line].slice(300), {300});
}

#undef KILN_OF_W

TEST(HalfPrecisionSums, OfGradientsObjects) {
  for (const DType dtype : half_dtypes) {
    const auto w = half_leaf({deferred_length}, dtype);
    const Gradients one = backward(sum(w));
    Gradients total;
    for (int count = 1; count <= 5000; ++count) {
      total += one;
      if (count == 512) expect_all(total[w], 512);
    }
    expect_identical(total[w], full({deferred_length}, 5000.0, {.dtype = dtype}));

    Gradients copy;
    copy += total;
    copy *= 0x1p30;
    copy *= 0x1p-30 / 5000;
    expect_identical(copy[w], one[w]);
    expect_values(clip_grad_norm(total, 1, {.norm_type = inf}), {5000});
    expect_identical(total[w], one[w]);
  }
}

TEST(HalfPrecisionSums, AWriteChangesOnlyTheElementsThatItReaches) {
  const auto w = half_leaf({3}, DType::bf16);
  const Gradients one = backward(sum(w));
  Gradients total;
  for (int count = 0; count < 512; ++count) {
    total += one;
    if (count < 509) total[w](0) = 7;
  }
  expect_values(total[w], {10, 512, 512});

  // The scaled gradient rounds to zero in f16. The optimizer still sees it, until a zero is written.
  const auto small = half_leaf({2}, DType::f16);
  Gradients scaled = backward(sum(small));
  scaled *= 0x1p-30;
  Sgd optimizer({small}, {.learning_rate = 0x1p30});
  optimizer.step(scaled);
  scaled[small].fill(0);
  optimizer.step(scaled);
  expect_all(small, -1);
}

}  // namespace
}  // namespace kiln::test
