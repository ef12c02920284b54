// A GPU reports a bad index to whoever reads its result, and to nobody else.
#include <thread>

#include "backend/gpu/devices.h"
#include "backend/gpu/fixture.h"
#include "support/engine.h"

namespace kiln::test {
namespace {

/// Three rows of `x`, which has three, of which the last is taken by a bad index unless they are to be `sound`.
Tensor<dynamic> taken_rows(const Tensor<dynamic>& x, bool sound = false) {
  return take(x, 0, ints({0, 1, sound ? 2.0 : 3.0}).to(x.device()));
}

void expect_bad(const AnyTensor& x, Where where = Where::current()) {
  const testing::ScopedTrace trace(where.file_name(), static_cast<int>(where.line()), "");
  EXPECT_ERROR(IndexError, "out of range for an axis of size 3", x.to(Device::cpu()));
}

TEST_F(Gpu, ABadIndexIsReportedByEveryReadOfItsResultOnAnyThread) {
  for (const Device gpu : gpus) {
    const auto x = counting({3, 4}).to(gpu);
    const auto bad = taken_rows(x);
    const auto sound = taken_rows(x, true);
    std::thread([&] {
      expect_values(sound, sequence(12));
      EXPECT_NO_THROW(synchronize(gpu));
      expect_bad(bad);
    }).join();
    expect_values(x, sequence(12));
    expect_bad(bad);
    EXPECT_ERROR(IndexError, "KILN_SYNCHRONOUS=1", double(bad(0, 0)));
    EXPECT_ERROR(IndexError, "out of range", bad.buffer<const float>());
    EXPECT_ERROR(IndexError, "out of range", to_string(bad));
  }
}

TEST_F(Gpu, ABadIndexSpoilsAllThatIsComputedFromIt) {
  using Use = std::function<AnyTensor(const Tensor<dynamic>&)>;
  const auto x = counting({3, 4}).to(gpus[0]);
  const auto first = ints({0}).to(gpus[0]);
  const auto gradient_of = [&](const Use& function, const Tensor<dynamic>& upstream) {
    const auto leaf = x.require_grad();
    return backward(function(leaf).as<dynamic>(), upstream)[leaf];
  };
  const std::vector<Use> uses = {
      [](const auto& y) { return y.clone(); },
      [&](const auto& y) { return cat({x, y}, 1); },
      [](const auto& y) { return sum(y, 1); },
      [](const auto& y) { return cumsum(y, 1); },
      [](const auto& y) { return argsort(y); },
      [&](const auto& y) { return searchsorted(x, y); },
      [](const auto& y) { return nonzero(y > 0); },
      [&](const auto& y) { return matmul(x, y.transpose()); },
      [&](const auto& y) { return matmul(x.reshape({2, 3, 2}), y.reshape({2, 2, 3})); },
      [&](const auto& y) { return conv1d(y.reshape({1, 1, 12}), x.reshape({3, 1, 4})); },
      [&](const auto& y) { return conv_transpose1d(y.reshape({1, 3, 4}), x.reshape({3, 1, 4})); },
      [](const auto& y) { return softmax(y, 1); },
      [](const auto& y) { return layer_norm(y); },
      [&](const auto& y) { return layer_norm(x, y.slice(0), x.slice(0)); },
      [&](const auto& y) { return gradient_of([](const auto& leaf) { return softmax(leaf, 1); }, y); },
      [&](const auto& y) { return gradient_of([](const auto& leaf) { return layer_norm(leaf); }, y); },
      [&](const auto& y) { return take(y, 0, first); },
      [&](const auto& y) { return index_add(x, 0, first, y.narrow(0, 0, 1)); },
      [&](const auto& y) { return index_add(y, 0, first, x.narrow(0, 0, 1)); },
  };
  for (std::size_t i = 0; i < uses.size(); ++i) {
    SCOPED_TRACE(i);
    EXPECT_ERROR(IndexError, "out of range", uses[i](taken_rows(x)).to(Device::cpu()));
    EXPECT_NO_THROW(static_cast<void>(uses[i](taken_rows(x, true)).to(Device::cpu())));
  }
  for (const std::int64_t count : {2, 40}) {
    expect_bad(index_add(x, 0, ints(repeated({0, 3}, count / 2)).to(gpus[0]), ones({count, 4}).to(gpus[0])));
  }
}

TEST_F(Gpu, ABadIndexSpoilsNothingElse) {
  const auto x = counting({3, 4}).to(gpus[0]);
  // One launch computes both of these.
  const auto shared = exp(x * 0);
  const auto other_reader = shared + 1;
  expect_bad(shared + taken_rows(x));
  expect_all(shared, 1);
  expect_all(other_reader, 2);

  const auto rows = (x + 0).eval();
  rows.slice(1).assign(taken_rows(x).slice(0));
  expect_bad(rows);
  expect_values(rows.slice(0), sequence(4));
  expect_values(rows.slice(2), sequence(4, 8));
  rows.slice(1, Range{0, 3}).assign(x.slice(1, Range{0, 3}));
  expect_bad(rows);
  rows.slice(1, 3).fill(7);
  expect_values(rows, sequence(12));

  // A write with gaps does not cover what lies in them.
  const auto bad = taken_rows(x);
  bad.slice(Range{}, Range{0, 4, 3}).fill(0);
  expect_bad(bad.slice(1, 1));

  // The next tensor of this size gets the same memory.
  expect_bad(taken_rows(x));
  EXPECT_NO_THROW(static_cast<void>(rand({3, 4}, {.device = gpus[0]}).to_vector<float>()));
}

TEST_F(Gpu, ABadIndexIsRememberedThroughAnyNumberOfSoundOnes) {
  const auto indices = ints({0, 1, 2}).to(gpus[0]);
  auto sound = counting({3, 4}).to(gpus[0]);
  auto bad = taken_rows(sound);
  for (std::size_t i = 0; i < detail::gpu::IndexChecks::flag_count / 2 + 9; ++i) {
    bad = take(bad, 0, indices);
    sound = take(sound, 0, indices);
  }
  expect_values(sound, sequence(12));
  expect_bad(bad);
}

TEST_F(Gpu, ThreadsKeepTheirBadIndicesApart) {
  const auto x = counting({3, 4}).to(gpus[0]);
  in_parallel(4, [&](int thread) {
    for (int i = 0; i < 30; ++i) {
      const bool is_sound = (thread + i) % 3 != 0;
      const auto y = taken_rows(x, is_sound) + 0;
      is_sound ? expect_values(y, sequence(12)) : expect_bad(y);
    }
  });
}

TEST_F(Gpu, SynchronizeOrASynchronousCallTellsTheThreadThatGaveABadIndex) {
  for (const Device gpu : gpus) {
    const auto x = counting({3, 4}).to(gpu);
    static_cast<void>(taken_rows(x));
    EXPECT_ERROR(IndexError, "synchronize: this thread", synchronize(gpu));
    EXPECT_NO_THROW(synchronize(gpu));
    expect_bad(taken_rows(x));
    EXPECT_NO_THROW(synchronize(gpu));
    detail::gpu::is_synchronous() = true;
    EXPECT_ERROR(IndexError, "index 3 is out of range", taken_rows(x));
    detail::gpu::is_synchronous() = false;
    EXPECT_NO_THROW(synchronize(gpu));
  }
}

}  // namespace
}  // namespace kiln::test
