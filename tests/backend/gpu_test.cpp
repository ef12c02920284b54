// Each primitive on each GPU that is present, against the CPU; and what only a GPU has. The default device stays the
// CPU, so an operation that forgets its operands' device is caught.
#include <gtest/gtest.h>

#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <functional>

#include "backend/gpu/devices.h"
#include "kiln/kiln.h"
#include "support/data.h"
#include "support/engine.h"

namespace kiln::test {
namespace {

using Moved = std::function<Tensor<dynamic>(const Tensor<dynamic>&)>;

class Gpu : public testing::Test {
 protected:
  void SetUp() override {
    gpus = devices();
    gpus.erase(gpus.begin());
    if (const char* only = std::getenv("KILN_TEST_GPU")) gpus = {Device::parse(only)};  // NOLINT(concurrency-mt-unsafe)
    if (gpus.empty()) GTEST_SKIP() << "there is no GPU and no OpenCL device";
    ASSERT_EQ(default_device(), Device::cpu());
  }

  /// `compute` is given the function that puts an operand on the device.
  void expect_as_on_cpu(const std::function<AnyTensor(const Moved&)>& compute, double tolerance = 0) const {
    const AnyTensor expected = compute([](const Tensor<dynamic>& x) { return x; });
    for (const Device gpu : gpus) {
      const AnyTensor actual = compute([&](const Tensor<dynamic>& x) { return x.to(gpu); });
      EXPECT_EQ(actual.device(), gpu);
      EXPECT_EQ(actual.dtype(), expected.dtype());
      EXPECT_NO_THROW(assert_tensor(actual.to(Device::cpu()).to(DType::f64).as<dynamic>())
                          .is_close(expected.to(DType::f64).as<dynamic>(),
                                    {.absolute = tolerance, .relative = tolerance, .equal_nan = true}));
    }
  }

  static Tensor<dynamic> drawn(const Shape& shape, std::uint64_t seed = 1) {
    return floats(uniform(element_count(shape), seed), shape);
  }
  static Tensor<dynamic> drawn_whole(const Shape& shape, int low, int high) {
    return floats(whole_numbers(element_count(shape), 2, low, high), shape);
  }

  std::vector<Device> gpus;
};

TEST(Devices, NamesGoBothWays) {
  for (const char* name : {"cpu", "cuda:0", "opencl:12"}) EXPECT_EQ(to_string(Device::parse(name)), name);
  EXPECT_EQ(Device::parse("cuda"), Device::cuda(0));
  for (const char* name : {"", "gpu", "cuda:", "cuda:-1", "cuda:1x", "cpu:0", "opencl:99999999999"}) {
    EXPECT_ERROR(ValueError, "is not of the form", Device::parse(name));
  }
}

TEST(Devices, AMissingOneIsAnErrorAndNoMore) {
  EXPECT_EQ(devices().at(0), Device::cpu());
  EXPECT_ERROR(DeviceError, "there is no cuda:99: ", ones({2}).to(Device::cuda(99)));
  EXPECT_ERROR(DeviceError, "there is no opencl:99: ", ones({2}, {.device = Device::opencl(99)}));
  EXPECT_ERROR(DeviceError, "there is no", set_default_device(Device::cuda(99)));
  expect_values(ones({2}) + 1, {2, 2});
}

TEST_F(Gpu, ProgramsReadAndWriteAnyLayout) {
  expect_as_on_cpu([](const Moved& on) {
    const auto x = on(drawn({7, 33, 5}));
    const auto y = relu(x.permute({2, 0, 1}).flip(1) * on(drawn({33})) + 0.5) / on(drawn({1})) - x.permute({2, 0, 1});
    const auto half = y.to(DType::f16).to(DType::bf16).to(DType::f32);
    x.narrow(1, 1, 5).assign(half.narrow(2, 0, 5).permute({1, 0, 2}));
    return x;
  });
  expect_as_on_cpu([](const Moved& on) { return gelu(on(drawn({1001}) * 4)) + tanh(exp(on(drawn({1001})))); }, 1e-6);
  expect_as_on_cpu([](const Moved& on) {
    const auto x = on(drawn_whole({999}, -300, 300)).to<Int>(DType::i16);
    return where(x > 3, x / 7, x % -5) * x + pow(x, 3);
  });
}

TEST_F(Gpu, AChainIsOneLaunchThatNoSizeOrScalarCompilesAgain) {
  for (const Device gpu : gpus) {
    std::size_t kernels = 0;
    for (const int size : {3, 1024, 100'001}) {
      const auto x = ones({size}).to(gpu);
      const Meter meter;
      const auto y = (relu(x * size + x) - 2).eval();
      const auto total = sum(square(x - size).narrow(0, 0, size));
      EXPECT_EQ(meter.kernels(), 2);
      EXPECT_EQ(y(size - 1), size - 1);
      EXPECT_NEAR(total.item<double>() / size / (size - 1) / (size - 1), 1, 1e-5);
      // The longest sum has a second pass.
      const std::size_t now = detail::gpu::backend_of(gpu).kernels().sources().size();
      EXPECT_TRUE(kernels == 0 || now <= kernels + (size > 10'000 ? 1 : 0));
      kernels = now;
    }
  }
}

TEST_F(Gpu, AProgramMayHaveMoreOperandsThanAKernelHasArguments) {
  expect_as_on_cpu([](const Moved& on) {
    auto total = on(drawn({6, 5, 40, 30}));
    for (int i = 0; i < 30; ++i) total = total + on(drawn(i % 2 == 0 ? Shape{6, 1, 40, 1} : Shape{5, 1, 30}, i));
    return total;
  });
}

TEST_F(Gpu, ReductionsCoverEveryAxisInPieces) {
  for (const Shape& shape : {Shape{3, 20'001, 1}, Shape{2, 700, 37}, Shape{500, 3, 1}}) {
    const auto x = drawn_whole(shape, -99, 99);
    expect_as_on_cpu([&](const Moved& on) { return sum(on(x) * 2, 1); });
    expect_as_on_cpu([&](const Moved& on) { return argmax(on(where(x == 99, not_a_number, x)), 1); });
  }
  expect_as_on_cpu([](const Moved& on) { return min(on(drawn({70, 300})), 0); });
}

TEST_F(Gpu, MatmulTakesAnyLayoutAndItsEpilogue) {
  const auto a = drawn_whole({3, 33, 70}, -4, 4);
  const auto b = drawn_whole({45, 70}, -4, 4);
  expect_as_on_cpu([&](const Moved& on) { return relu(matmul(on(a), on(b).transpose()) + 1); });
  expect_as_on_cpu([&](const Moved& on) { return matmul(on(a).transpose().flip(1), on(a).narrow(2, 3, 9)); });
  expect_as_on_cpu([&](const Moved& on) { return matmul(on(a).to<Int>(), on(b).to<Int>().transpose()); });
}

TEST_F(Gpu, EveryQuantizedFormatIsDecodedWhereItIsRead) {
  const FloatActivations as_on_a_gpu;
  for (const char* name : {"q8_0", "q4_1", "q5_0", "q4_k", "q5_k", "q6_k", "int4_affine.per_block(16)"}) {
    SCOPED_TRACE(name);
    const auto weight = quantize(drawn({9, 512}), Scheme::parse(name));
    expect_as_on_cpu([&](const Moved& on) { return dequantize(on(weight)); });
  }
  const auto weight = quantize(drawn({90, 64}), Scheme::q4_0());
  expect_as_on_cpu([&](const Moved& on) { return linear(on(drawn({2, 64})), on(weight)); }, 1e-5);
  expect_as_on_cpu([&](const Moved& on) { return embedding(on(floats({3, 89})).to<Int>(), on(weight)); });
}

TEST_F(Gpu, ScansSortsAndSearchesKeepTheirOrder) {
  const auto x = drawn_whole({3, 1501}, -50, 50);
  expect_as_on_cpu([&](const Moved& on) { return cumsum(on(x), 1) + cumsum(on(x), 0); });
  expect_as_on_cpu([&](const Moved& on) { return cummax(on(x), 1).indices; });
  expect_as_on_cpu([&](const Moved& on) { return topk(on(where(x == 7, not_a_number, x)), 700).indices; });
  expect_as_on_cpu([&](const Moved& on) { return searchsorted(sort(on(x)).values, on(x), {.right = true}); });
  expect_as_on_cpu([&](const Moved& on) { return nonzero(on(x) > 40); });
}

TEST_F(Gpu, ScatterCombinesInOrder) {
  for (const std::int64_t count : {9, 300}) {
    const auto indices = drawn_whole({count, 5}, 0, 6);
    const auto values = drawn_whole({count, 5}, -9, 9);
    expect_as_on_cpu([&](const Moved& on) { return scatter(on(drawn({8, 5})), 0, on(indices).to<Int>(), on(values)); });
    expect_as_on_cpu([&](const Moved& on) {
      return index_add(on(drawn_whole({8, 5}, 0, 9)), 0, on(indices).slice(Range{}, 0).to<Int>(), on(values));
    });
  }
}

TEST_F(Gpu, RandomNumbersAreThoseOfTheCpu) {
  for (const DType dtype : {DType::f32, DType::f64}) {
    const auto draw = [&](const Moved& on, auto function) {
      Generator generator(5);
      return function(RandomOptions{.dtype = dtype, .device = on(floats({0})).device(), .generator = &generator});
    };
    expect_as_on_cpu(
        [&](const Moved& on) { return draw(on, [](const auto& options) { return rand({1001}, options); }); });
    expect_as_on_cpu(
        [&](const Moved& on) { return draw(on, [](const auto& options) { return randn({1001}, options); }); }, 1e-6);
  }
}

TEST_F(Gpu, ANetworksGradientsComeBackToTheLeafsDevice) {
  for (const std::size_t wanted : {0, 1, 2}) {
    expect_as_on_cpu(
        [&](const Moved& on) {
          const std::vector leaves = {drawn({3, 4, 9, 8}).require_grad(), drawn({6, 2, 3, 3}).require_grad(),
                                      drawn({4}).require_grad()};
          const auto maps = conv2d(on(leaves[0]), on(leaves[1]), {.stride = {2, 1}, .padding = 1, .groups = 2});
          const auto rows = layer_norm(max_pool2d(maps, 2), on(leaves[2]), on(drawn({4}))).reshape({3, -1});
          const auto loss = cross_entropy(rows, on(floats({1, 0, 40})).to<Int>()) + sum(square(softmax(rows, 0)));
          return on(backward(loss)[leaves[wanted]]);
        },
        1e-4);
  }
}

TEST_F(Gpu, RangesAreThoseOfTheCpu) {
  constexpr std::int64_t most = std::numeric_limits<std::int64_t>::max();
  for (const Device gpu : gpus) {
    expect_identical(arange(-most, most, most / 2, {.device = gpu}).to(Device::cpu()), arange(-most, most, most / 2));
    expect_identical(arange(7, -9000, -3, {.device = gpu}).to(Device::cpu()), arange(7, -9000, -3));
    expect_identical(arange(0.1, 900, 0.3, {DType::f64, gpu}).to(Device::cpu()), arange(0.1, 900, 0.3, {DType::f64}));
    EXPECT_EQ(arange(2, 2, 1, {.device = gpu}).size(), 0);
  }
}

TEST_F(Gpu, MixedDevicesAreRefused) {
  const auto here = drawn({4, 4});
  const auto there = here.to(gpus[0]);
  const auto places = ints({0, 1});
  EXPECT_ERROR(DeviceError, "add: one tensor is on cpu and another on " + to_string(gpus[0]), here + there);
  EXPECT_ERROR(DeviceError, "matmul: ", matmul(there, here));
  EXPECT_ERROR(DeviceError, "cat: ", cat({here, there}));
  EXPECT_ERROR(DeviceError, "assign: ", here.assign(there));
  EXPECT_ERROR(DeviceError, "move one", where(here > 0, there, 0));
  EXPECT_ERROR(DeviceError, "move one", take(there, 0, places));
  EXPECT_ERROR(DeviceError, "move one", take(here, 0, places.to(gpus[0])));
  EXPECT_ERROR(DeviceError, "move one", layer_norm(here, there.slice(0), here.slice(0)));
  EXPECT_ERROR(DeviceError, "move one", attention(here, there, here));
  EXPECT_ERROR(DeviceError, "nms: ", nms(here.as<2>(), there.slice(0).as<1>(), 0.5));
  EXPECT_ERROR(DeviceError, "backward: ", backward(cumprod(there.require_grad(), 0), here));
  const CustomOperation astray(
      "astray", [](const auto& x) { return x; }, [&](const auto&, const auto&) { return here.clone(); });
  EXPECT_ERROR(DeviceError, "astray: ", backward(sum(astray(there.require_grad()))));
  EXPECT_ERROR(DeviceError, "buffer: the host cannot write", there.buffer<float>());
  EXPECT_EQ(there.buffer<const float>()[5], here.buffer<const float>()[5]);
}

TEST_F(Gpu, ABadIndexIsReportedByTheNextRead) {
  for (const Device gpu : gpus) {
    const auto x = floats({1, 2, 3}).to(gpu);
    const auto taken = take(x, 0, ints({0, 3}).to(gpu));
    EXPECT_ERROR(IndexError, "KILN_SYNCHRONOUS=1", x.to_vector<float>());
    expect_values(x, {1, 2, 3});
    detail::gpu::is_synchronous() = true;
    EXPECT_ERROR(IndexError, "index 3 is out of range", take(x, 0, ints({0, 3}).to(gpu)));
    detail::gpu::is_synchronous() = false;
  }
}

TEST_F(Gpu, MemoryIsPooledAndRunningOutIsSurvived) {
  for (const Device gpu : gpus) {
    const auto x = ones({1000}).to(gpu);
    EXPECT_ERROR(MemoryError, "on " + to_string(gpu), ones({std::int64_t{1} << 40}, {.device = gpu}).eval());
    (x + 1).eval();
    const MemoryStats before = memory_stats(gpu);
    EXPECT_EQ((x + 1).eval()(999), 2);
    EXPECT_EQ(memory_stats(gpu).system_allocations, before.system_allocations);
    EXPECT_EQ(memory_stats(gpu).live_bytes, before.live_bytes);
    empty_memory_cache();
    EXPECT_EQ(memory_stats(gpu).cached_bytes, 0);
  }
}

TEST_F(Gpu, ThreadsShareADevice) {
  const auto x = counting({5000}).to(gpus[0]);
  const auto shared = x + 1;
  in_parallel(4, [&](int thread) {
    for (int i = 0; i < 20; ++i) EXPECT_EQ((shared + thread)(i), i + 1 + thread);
  });
}

TEST_F(Gpu, KernelsAreCachedOnDiskAndADamagedOneIsRebuilt) {
  const std::filesystem::path folder = testing::TempDir() + "kiln-kernels-" + std::to_string(getpid());
  const auto compilations = [&] {
    detail::gpu::KernelCache cache(detail::gpu::backend_of(gpus[0]).driver(), folder);
    EXPECT_NE(cache.find("KERNEL void kiln_kernel(GLOBAL u8* p) { p[THREAD_ID] = 1; }"), nullptr);
    return cache.compilations();
  };
  EXPECT_EQ(compilations(), 1);
  EXPECT_EQ(compilations(), 0);
  const std::filesystem::path entry = *std::filesystem::directory_iterator(folder);
  std::fstream(entry).seekp(-20, std::ios::end) << "damage";
  EXPECT_EQ(compilations(), 1);
  std::filesystem::resize_file(entry, 10);
  EXPECT_EQ(compilations(), 1);
  EXPECT_EQ(compilations(), 0);
  std::filesystem::remove_all(folder);
}

}  // namespace
}  // namespace kiln::test
