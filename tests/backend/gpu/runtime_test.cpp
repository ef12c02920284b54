// What a GPU has beside its kernels: names, memory, threads, processes and the cache of binaries.
#include <sys/wait.h>
#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <string>
#include <utility>

#include "backend/gpu/devices.h"
#include "backend/gpu/fixture.h"
#include "fusion/fusion.h"
#include "support/engine.h"

namespace kiln::test {
namespace {

using Calls = std::vector<std::string>;

/// Notes what a pool asks of a device whose allocations have a small limit.
class RecordingDriver final : public detail::gpu::Driver {
 public:
  static constexpr std::int64_t largest = 100'001;

  explicit RecordingDriver(Driver& real) : real_(real) {}

  std::int64_t largest_allocation() const override { return largest; }
  std::byte* allocate(std::int64_t bytes) override {
    calls.push_back("allocate " + std::to_string(bytes));
    return real_.allocate(bytes);
  }
  void release(std::byte* address) noexcept override {
    calls.emplace_back("release");
    real_.release(address);
  }

  std::string identity() const override { return real_.identity(); }
  bool has_f64() const override { return real_.has_f64(); }
  bool multiplies_batches() const override { return real_.multiplies_batches(); }
  BufferOffset buffer_of(const std::byte* address) override { return real_.buffer_of(address); }
  void upload(const std::byte* host, std::int64_t bytes, std::byte* to) override { real_.upload(host, bytes, to); }
  void download(const std::byte* from, std::int64_t bytes, std::byte* host) override {
    real_.download(from, bytes, host);
  }
  void synchronize() override { real_.synchronize(); }
  Kernel compile(const std::string& source, std::string& binary) override { return real_.compile(source, binary); }
  Kernel load(const std::string& binary) override { return real_.load(binary); }
  void launch(Kernel kernel, std::int64_t groups, std::span<const std::uint64_t> arguments) override {
    real_.launch(kernel, groups, arguments);
  }
  void multiply(const detail::gpu::Gemm& gemm) override { real_.multiply(gemm); }

  Calls calls;

 private:
  Driver& real_;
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

TEST_F(Gpu, MixedDevicesAreRefused) {
  const auto here = drawn({4, 4});
  const auto there = here.to(gpus[0]);
  const auto indices = ints({0, 1});
  EXPECT_ERROR(DeviceError, "add: one tensor is on cpu and another on " + to_string(gpus[0]), here + there);
  EXPECT_ERROR(DeviceError, "matmul: ", matmul(there, here));
  EXPECT_ERROR(DeviceError, "cat: ", cat({here, there}));
  EXPECT_ERROR(DeviceError, "assign: ", here.assign(there));
  EXPECT_ERROR(DeviceError, "move one", where(here > 0, there, 0));
  EXPECT_ERROR(DeviceError, "move one", take(there, 0, indices));
  EXPECT_ERROR(DeviceError, "move one", take(here, 0, indices.to(gpus[0])));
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

TEST_F(Gpu, MemoryIsPooledAndRunningOutIsSurvived) {
  if (!detail::gpu::pools_memory()) GTEST_SKIP() << "KILN_GPU_POOL is 0";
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

TEST_F(Gpu, TheLargestAllocationIsGrantedAndNoMore) {
  for (const Device gpu : gpus) {
    RecordingDriver driver(detail::gpu::backend_of(gpu).driver());
    detail::gpu::MemoryPool pool(driver, gpu, detail::gpu::backend_of(gpu).index_checks(), true);
    EXPECT_EQ(pool.allocate(RecordingDriver::largest).bytes(), RecordingDriver::largest);
    EXPECT_ERROR(MemoryError, "whose largest allocation is 100001 bytes", pool.allocate(RecordingDriver::largest + 1));
    EXPECT_EQ(driver.calls, Calls{"allocate 100001"});
    pool.empty();
  }
}

TEST_F(Gpu, WithoutThePoolTheDriverSeesEachTensorsSizeAndLifetime) {
  RecordingDriver driver(detail::gpu::backend_of(gpus[0]).driver());
  detail::gpu::MemoryPool pool(driver, gpus[0], detail::gpu::backend_of(gpus[0]).index_checks(), false);
  for (int i = 0; i < 2; ++i) pool.allocate(1001);
  EXPECT_EQ(driver.calls, (Calls{"allocate 1001", "release", "allocate 1001", "release"}));
}

TEST_F(Gpu, AChildOfForkKeepsTheCpuAndIsRefusedTheDevice) {
  auto there = drawn({64, 64}).to(gpus[0]);
  for (int i = 0; i < 20; ++i) there = matmul(there, there * 0).eval();
  const auto in_child = [&] {
    alarm(60);
    EXPECT_ERROR(DeviceError, "in a child of fork", there.to_vector<float>());
    EXPECT_ERROR(DeviceError, "in a child of fork", (there + 1).eval());
    EXPECT_ERROR(DeviceError, "in a child of fork", ones({2}).to(gpus[0]));
    EXPECT_EQ(devices().size(), 1U);
    there = ones({100'000});
    expect_values(sum(there), {100'000});
    empty_memory_cache();
    std::exit(HasFailure() ? 1 : 0);  // NOLINT(concurrency-mt-unsafe): the child has one thread
  };
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child == 0) in_child();
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
  expect_all(there, 0);
}

TEST_F(Gpu, ThreadsShareADevice) {
  const auto x = counting({5000}).to(gpus[0]);
  const auto shared = x + 1;
  in_parallel(4, [&](int thread) {
    for (int i = 0; i < 20; ++i) EXPECT_EQ((shared + thread)(i), i + 1 + thread);
  });
}

/// Evaluates what `compute` returns, and counts the launches that wrote the text of their kernel.
template <class Compute>
std::int64_t texts_written(Device gpu, const Compute& compute, double expected) {
  detail::gpu::KernelCache& kernels = detail::gpu::backend_of(gpu).kernels();
  const std::int64_t before = kernels.text_lookups();
  const auto result = compute().eval();
  const std::int64_t written = kernels.text_lookups() - before;
  expect_all(result.to(Device::cpu()), expected);
  return written;
}

TEST_F(Gpu, ARepeatedProgramWritesNoText) {
  for (const Device gpu : gpus) {
    const auto texts = [&](int rows, int columns, double scale, double shift) {
      const auto x = ones({rows, columns}).to(gpu);
      const auto bias = ones({columns}).to(gpu);
      const auto weight = ones({columns, 4}).to(gpu);
      return texts_written(
                 gpu, [&] { return x * scale + bias + shift; }, scale + 1 + shift) +
             texts_written(
                 gpu, [&] { return sum(x * scale - shift, 1); }, columns * (scale - shift)) +
             texts_written(gpu, [&] { return relu(matmul(x, weight) * scale + shift); }, columns * scale + shift);
    };
    texts(3, 8, 2, 5);
    EXPECT_EQ(texts(3, 8, 2, 5), 0);
    EXPECT_EQ(texts(7, 20, 4, 1), 0);
    EXPECT_EQ(texts(5, 12, 3, 3), 0) << "equal scalars must not change the program";
  }
}

TEST_F(Gpu, AnotherDTypeOperationOrKindOfLayoutIsAnotherKernel) {
  for (const Device gpu : gpus) {
    const auto x = (ones({3, 4}) * 2).to(gpu);
    const auto half = x.to(DType::f16).eval();
    const auto row = ones({4}).to(gpu);
    const auto unaligned = ones({13}).to(gpu).narrow(0, 1, 12).reshape({3, 4});
    // No other test computes this chain.
    const auto chain = [](const auto& y) { return trunc(ceil(-floor(-y))); };
    for (const int written : {1, 0}) {
      EXPECT_EQ(texts_written(gpu, [&] { return chain(x) + x; }, 4), written);
      EXPECT_EQ(texts_written(gpu, [&] { return chain(half) + half; }, 4), written);
      EXPECT_EQ(texts_written(gpu, [&] { return chain(x) - x; }, 0), written);
      EXPECT_EQ(texts_written(gpu, [&] { return chain(x) * row; }, 2), written);
      EXPECT_EQ(texts_written(gpu, [&] { return chain(x) * unaligned; }, 2), written);
      EXPECT_EQ(texts_written(gpu, [&] { return sum(chain(x), 1); }, 8), written);
      EXPECT_EQ(texts_written(gpu, [&] { return prod(chain(x), 1); }, 16), written);
    }
  }
}

// With so many inputs, those in one buffer share an argument, so one program can have several kernels.
TEST_F(Gpu, AProgramOfManyInputsIsRightWhicheverOfThemShareABuffer) {
  for (const Device gpu : gpus) {
    const auto one = floats({1}).to(gpu).expand({2});
    const auto hundred = floats({100}).to(gpu).expand({2});
    const auto out = floats({0, 0}).to(gpu);
    for (const auto& [last, expected] : {std::pair{one, 70.0}, {hundred, 169.0}}) {
      detail::BoundProgram program = detail::BoundProgram::identity(detail::fusion::array_of(one));
      detail::ValueId total = 0;
      for (int i = 1; i < 70; ++i) {
        const detail::ValueId term = program.load(detail::fusion::array_of(i < 69 ? one : last), DType::f32);
        total = program.emit({detail::Op::add, DType::f32, {total, term}});
      }
      detail::gpu::backend_of(gpu).run(program, detail::fusion::array_of(out));
      expect_all(out, expected);
    }
  }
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
