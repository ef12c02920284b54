// Each primitive and optional kernel of a GPU, against the CPU.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <vector>

#include "backend/gpu/devices.h"
#include "backend/gpu/fixture.h"
#include "platform/shared_library.h"
#include "support/engine.h"
#include "support/random_blocks.h"
#include "support/term_magnitudes.h"

namespace kiln::test {
namespace {

/// CLBlast has one kernel for small products and another for large ones. On a card the second begins at a size of about
/// 128, but on the CPU much later. The functions are declared here, since the tests need no headers of OpenCL.
void tune_clblast_as_for_a_card() {
  const detail::SharedLibrary opencl("libOpenCL.so.1");
  const auto get_platforms = opencl.function<int(unsigned, void**, unsigned*)>("clGetPlatformIDs");
  const auto get_devices = opencl.function<int(void*, std::uint64_t, unsigned, void**, unsigned*)>("clGetDeviceIDs");
  const auto set_parameters =
      detail::SharedLibrary("libclblast.so.1")
          .function<int(void*, const char*, int, std::size_t, const char**, const std::size_t*)>(
              "CLBlastOverrideParameters");
  constexpr unsigned most = 16;
  constexpr std::uint64_t all_types = 0xFFFFFFFF;
  const char* name = "XGEMM_MIN_INDIRECT_SIZE";
  const std::size_t size = 128;
  std::array<void*, most> platforms = {};
  ASSERT_EQ(get_platforms(most, platforms.data(), nullptr), 0);
  for (void* platform : platforms) {
    std::array<void*, most> found = {};
    if (platform != nullptr) get_devices(platform, all_types, most, found.data(), nullptr);
    for (void* device : found) {
      if (device == nullptr) break;
      for (const int precision : {32, 64})
        ASSERT_EQ(set_parameters(device, "GemmRoutine", precision, 1, &name, &size), 0);
    }
  }
}

TEST_F(Gpu, ProgramsReadAndWriteAnyLayout) {
  expect_as_on_cpu([](const Moved& on) {
    const auto x = on(drawn({7, 33, 5}));
    const auto y = relu(x.permute({2, 0, 1}).flip(1) * on(drawn({33})) + 0.5) / on(drawn({1})) - x.permute({2, 0, 1});
    const auto half = y.to(DType::f16).to(DType::bf16).to(DType::f32);
    x.narrow(1, 1, 5).assign(half.narrow(2, 0, 5).permute({1, 0, 2}));
    return x;
  });
  // At -4 the CPU's `gelu` is within 30 ULP. A GPU rounds the same argument, and its `erfc` is within 16.
  expect_as_on_cpu([](const Moved& on) { return gelu(on(drawn({1001}) * 4)); }, 64 * f32_epsilon);
  // The bounds of both functions on both devices add up to 12.5 ULP.
  expect_as_on_cpu([](const Moved& on) { return tanh(exp(on(drawn({1001})))); }, 12.5 * f32_epsilon);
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
      const auto total = sum(square(x - size).narrow(0, 0, size)).eval();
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

TEST_F(Gpu, MatmulHonoursOffsetsAndStridesOnEveryPathOfTheLibrary) {
  if (std::ranges::any_of(gpus, [](Device gpu) { return gpu.type() == DeviceType::opencl; }))
    tune_clblast_as_for_a_card();
  for (const DType dtype : {DType::f32, DType::f64}) {
    // Batches of the first size go to Kiln's own kernel on OpenCL, and those of the second to the library.
    for (const std::int64_t size : {128, 256}) {
      const auto matrices = drawn_whole({4, size, size}, -4, 4).to(dtype);
      const auto check = [&](auto product) {
        expect_as_on_cpu([&](const Moved& on) { return product(on(matrices)); });
      };
      check([](const auto& w) { return matmul(w.slice(0), w.slice(1)); });
      check([](const auto& w) { return matmul(w.slice(3).transpose(), w.slice(2).transpose()); });
      check([](const auto& w) { return matmul(w.narrow(0, 1, 2).transpose(), w.narrow(0, 2, 2)); });
      check([](const auto& w) { return matmul(w.slice(1), w.slice(Range{1, 4, 2})); });
      check([](const auto& w) { return matmul(w.narrow(1, 1, 7), w.narrow(1, 2, 101).transpose()); });
    }
  }
}

TEST_F(Gpu, PaddingAndMaskedWeightsHideInfinitiesFromAConvolution) {
  for (const Device gpu : gpus) {
    const auto row = [&](const Values& values) { return floats(values, {1, 1, -1}).to(gpu); };
    const auto x = row({1, 2, not_a_number, 4}).require_grad();
    const auto masked = row({3, 0}).require_grad();
    const auto y = conv1d(x, masked);
    expect_values(y, {3, 6, not_a_number});
    expect_values(backward(y, row({1, inf, 0}))[x], {3, inf, 0, 0});
    expect_values(backward(conv1d(x, masked), row({1, 0, 0}))[masked], {1, 2});
    expect_values(conv1d(row({1, 2}), row({inf, 1, 1}), {.padding = 1}), {3, inf});
  }
}

TEST_F(Gpu, NormsAndTheirGradientsHoldAtAnyMagnitude) {
  // With an epsilon of 0, a norm of x times a power of two is that of x, and its gradient is smaller by that power.
  const auto signs = floats(repeated({-1, 1}, 2048), {1, 4096});
  const auto plain = floats(repeated({-1.75, 1.75, 1.75, 1.5, 0.25, 1.625}, 4), {2, 4, 3});
  using Norm = std::function<Tensor<dynamic>(const Tensor<dynamic>&, const Tensor<1>&)>;
  const std::vector<Norm> norms = {
      [](const auto& x, const auto& w) { return layer_norm(x.swap_dims(1, 2), w, w, {.epsilon = 0}).swap_dims(1, 2); },
      [](const auto& x, const auto& w) { return rms_norm(x.swap_dims(1, 2), w, {.epsilon = 0}).swap_dims(1, 2); },
      [](const auto& x, const auto& w) { return group_norm(x, 2, w, w, {.epsilon = 0}); },
      [](const auto& x, const auto& w) {
        return batch_norm(x, w.detach(), w.detach(), w, w, {.training = true, .epsilon = 0}).output;
      }};
  // The axes of each norm, with the input viewed as [batch, groups, channels of a group, length].
  const std::vector<NormLayout> layouts = {{{1, 2}, true, 0}, {{1, 2}, false, 0}, {{2, 3}, true, 0}, {{0, 3}, true, 0}};
  for (const Device gpu : gpus) {
    expect_values(layer_norm(floats({-1e20, 1e20}).to(gpu)), {-1, 1});
    for (const double size : {1e18, 3e38}) expect_values(layer_norm((signs * size).to(gpu)), signs.to_vector<double>());
    for (std::size_t i = 0; i < norms.size(); ++i) {
      // The upstream gradient is scaled too, so that the gradients stay normal numbers.
      const auto results = [&](Device device, double size, double upstream) {
        const auto x = (plain * size).to(device).require_grad();
        const auto weight = drawn({4}).to(device).as<1>().require_grad();
        const auto y = norms[i](x, weight);
        const Gradients gradients = backward(y, (drawn({2, 4, 3}, 2) * upstream).to(device));
        const auto on_host = [](const Tensor<dynamic>& t) {
          return t.detach().to(Device::cpu()).to(DType::f64).flatten();
        };
        return cat({on_host(y), on_host(gradients[x]) * (size / upstream), on_host(gradients[weight]) / upstream});
      };
      const Values expected = results(Device::cpu(), 1, 1).to_vector<double>();
      // The weight is also the bias, so it gets both gradients.
      const auto parameter = drawn({1, 2, 2, 1});
      const TestInputs terms =
          norm_terms({plain.view({2, 2, 2, 3}), parameter, parameter}, drawn({2, 4, 3}, 2), layouts[i]);
      const auto bounds =
          cat({terms[0].flatten(), terms[1].flatten(), (terms[2] + terms[3]).flatten()}) * 4 * f32_epsilon;
      for (const double size : {0x1p-124, 0x1p-70, 0x1p70, 0x1p127}) {
        expect_within(results(gpu, size, size > 1 ? 0x1p30 : 0x1p-30), expected, bounds.to_vector<double>());
      }
    }
  }
}

TEST_F(Gpu, SoftmaxesKeepTheDigitsOfANearCertainty) {
  const double rest = 2 * std::exp(-18);
  for (const Device gpu : gpus) {
    const auto x = floats({0, -18, -18}).to(gpu).require_grad();
    const auto y = log_softmax(x, 0);
    EXPECT_NEAR(double(y(0)) / -rest, 1, 1e-6);
    EXPECT_NEAR(backward(y, floats({1, 0, 0}).to(gpu))[x](0) / rest, 1, 1e-6);
    EXPECT_NEAR(backward(softmax(x, 0), floats({1, 0, 0}).to(gpu))[x](0) / rest, 1, 1e-6);
    const double half = -std::log(2);
    expect_near(log_softmax(floats({5, 5, -inf, inf, 0, 0}, {2, 3}).to(gpu), 1),
                {half, half, -inf, not_a_number, not_a_number, not_a_number}, 2 * f32_epsilon);
  }
}

TEST_F(Gpu, EveryQuantizedFormatIsDecodedWhereItIsRead) {
  const FloatActivations as_on_a_gpu;
  std::vector<Tensor<2>> weights = {quantize(drawn({9, 512}), Scheme::int4_affine().per_block(16)).as<2>()};
  for (const Scheme& scheme : every_gguf_scheme()) weights.push_back(random_blocks(scheme, 9, 512, 1, true));
  const Tensor<2> from_grid = random_blocks(Scheme::iq2_xs(), 3, 256, 1);
  for (const Device gpu : gpus) {
    for (const Tensor<2>& each : weights) {
      SCOPED_TRACE(scheme_of(each));
      expect_identical(dequantize(each.to(gpu)).to(Device::cpu()), dequantize(each));
    }
    expect_identical(codes(from_grid.to(gpu)).to(Device::cpu()), codes(from_grid));
  }
  const auto weight = quantize(drawn({90, 64}), Scheme::q4_0());
  const auto x = drawn({2, 64});
  expect_as_on_cpu([&](const Moved& on) { return linear(on(x), on(weight)); }, 4 * f32_epsilon,
                   linear(abs(x), abs(weight)));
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
    // Each device multiplies the root of a logarithm by a sine or cosine, of the same arguments.
    expect_as_on_cpu(
        [&](const Moved& on) { return draw(on, [](const auto& options) { return randn({1001}, options); }); },
        12 * (dtype == DType::f32 ? f32_epsilon : f64_epsilon));
  }
}

TEST_F(Gpu, ANetworksGradientsComeBackToTheLeafsDevice) {
  for (const std::size_t wanted : {0, 1, 2}) {
    const auto gradient = [&](const Moved& on) {
      const std::vector leaves = {drawn({3, 4, 9, 8}).require_grad(), drawn({6, 2, 3, 3}).require_grad(),
                                  drawn({4}).require_grad()};
      const auto maps = conv2d(on(leaves[0]), on(leaves[1]), {.stride = {2, 1}, .padding = 1, .groups = 2});
      const auto rows = layer_norm(max_pool2d(maps, 2), on(leaves[2]), on(drawn({4}))).reshape({3, -1});
      const auto loss = cross_entropy(rows, on(floats({1, 0, 40})).to<Int>()) + sum(square(softmax(rows, 0)));
      return on(backward(loss)[leaves[wanted]]);
    };
    // The elements of a gradient are sums of like terms, so the largest shows the scale of those. Each of the four
    // layers that sum adds its error. An element that no term reaches must be zero.
    const Tensor<dynamic> on_host = gradient([](const Tensor<dynamic>& x) { return x; });
    expect_as_on_cpu(gradient, 4 * summation_tolerance, where(on_host == 0, 0, max(abs(on_host))));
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

}  // namespace
}  // namespace kiln::test
