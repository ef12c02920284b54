#include "backend/cpu/jit/launch.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cmath>
#include <cstring>
#include <deque>
#include <limits>
#include <map>
#include <numbers>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "backend/cpu/cpu_backend.h"
#include "backend/cpu/elementwise/runner.h"
#include "backend/cpu/strided/copy_kernels.h"
#include "support/engine.h"

namespace kiln::test::jit {
namespace {

using detail::cpu::jit::Mode;

constexpr std::byte blank{0xA5};

enum class Guard : std::uint8_t { before, after };

/// A copy of some bytes at one end of whole pages, which lie between two inaccessible ones.
class GuardedBytes {
 public:
  GuardedBytes(const Bytes& bytes, Guard guard) : size_(bytes.size()), usable_((size_ + page_ - 1) / page_ * page_) {
    void* mapped = mmap(nullptr, usable_ + 2 * page_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED) throw std::system_error(errno, std::generic_category(), "mmap");
    first_ = static_cast<std::byte*>(mapped) + page_;
    if (mprotect(first_, usable_, PROT_READ | PROT_WRITE) != 0)
      throw std::system_error(errno, std::generic_category(), "mprotect");
    data_ = guard == Guard::before ? first_ : first_ + usable_ - size_;
    std::memset(first_, static_cast<int>(blank), usable_);
    std::memcpy(data_, bytes.data(), size_);
  }
  ~GuardedBytes() { munmap(first_ - page_, usable_ + 2 * page_); }
  GuardedBytes(const GuardedBytes&) = delete;
  GuardedBytes& operator=(const GuardedBytes&) = delete;

  std::byte* data() const { return data_; }

  /// Whether the rest of the pages is as it was.
  bool is_intact() const {
    const std::byte* rest = data_ == first_ ? data_ + size_ : first_;
    return usable_ == size_ || (*rest == blank && std::memcmp(rest, rest + 1, usable_ - size_ - 1) == 0);
  }

 private:
  std::size_t page_ = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  std::size_t size_;
  std::size_t usable_;
  std::byte* first_ = nullptr;
  std::byte* data_ = nullptr;
};

struct Outcome {
  std::deque<GuardedBytes> regions;
  bool was_compiled = false;
};

/// Runs `program` on row-major copies, so that a fault in the scheduler's addressing cannot be on both sides.
void run_on_copies(const Launch& launch, detail::BoundProgram program, std::byte* out) {
  const std::int64_t count = detail::count_of(program.shape);
  std::vector<detail::Memory> copies;
  const auto new_array = [&](DType dtype) {
    return detail::Array{copies.emplace_back(detail::allocate_host(count * detail::element_size(dtype))).data(),
                         detail::row_major(program.shape), dtype};
  };
  for (detail::Array& input : program.inputs) {
    const detail::cpu::StridedView view(input);
    input = new_array(input.dtype);
    view.read(0, count, input.memory);
  }
  if (launch.reduction) return detail::cpu::CpuBackend().reduce(*launch.reduction, program, launch.dims, out);
  const detail::Array result = new_array(program.dtype());
  detail::cpu::CpuBackend().run(program, result);
  detail::cpu::StridedView({out, launch.out_layout, result.dtype}).write(0, count, result.memory);
}

Outcome run_launch(const Launch& launch, Mode mode, Guard guard, bool on_copies = false) {
  const CompilerMode scope(mode);
  Outcome outcome;
  for (const Launch::Region& region : launch.regions) outcome.regions.emplace_back(region.bytes, guard);
  const auto address = [&](std::size_t region) { return outcome.regions[region].data(); };
  detail::BoundProgram program = launch.program;
  for (std::size_t i = 0; i < program.inputs.size(); ++i) program.inputs[i].memory = address(launch.input_regions[i]);
  for (std::size_t i = 0; i < program.side_memory.size(); ++i) program.side_memory[i] = address(launch.side_regions[i]);
  std::byte* out = address(launch.out_region);

  const std::int64_t compilations = detail::cpu::jit::compilations();
  if (on_copies) {
    run_on_copies(launch, program, out);
  } else if (launch.reduction) {
    detail::cpu::CpuBackend().reduce(*launch.reduction, program, launch.dims, out);
  } else if (launch.streams) {
    const detail::cpu::BoundLoop loop(program, {.streams = true});
    detail::cpu::Runner(loop).evaluate(0, loop.count, out);
    detail::cpu::finish_streaming();
  } else {
    detail::cpu::CpuBackend().run(program, {out, launch.out_layout, program.dtype()});
  }
  // The code may have been in the cache.
  outcome.was_compiled = detail::cpu::jit::compilations() > compilations ||
                         (guard == Guard::before && detail::cpu::BoundLoop(program).compiled.function != nullptr);
  return outcome;
}

std::uint64_t bits_at(const std::byte* element, DType dtype) {
  std::uint64_t bits = 0;
  std::memcpy(&bits, element, static_cast<std::size_t>(detail::element_size(dtype)));
  return bits;
}

bool is_nan_bits(std::uint64_t bits, DType dtype) {
  if (dtype == DType::f64) return bits << 1U > 0xFFE0'0000'0000'0000;
  if (dtype == DType::f32) return (bits & 0x7FFF'FFFFU) > 0x7F80'0000;
  return detail::is_half(dtype) && (bits & 0x7FFFU) > (dtype == DType::f16 ? 0x7C00U : 0x7F80U);
}

/// The position of the first element that differs.
std::optional<std::int64_t> first_difference(const Launch::Region& region, const std::byte* a, const std::byte* b) {
  if (std::memcmp(a, b, region.bytes.size()) == 0) return std::nullopt;
  const std::int64_t size = detail::element_size(region.dtype);
  for (std::int64_t at = 0; at < std::ssize(region.bytes); at += size) {
    if (std::memcmp(a + at, b + at, static_cast<std::size_t>(size)) == 0) continue;
    const auto is_nan = [&](const std::byte* x) { return is_nan_bits(bits_at(x + at, region.dtype), region.dtype); };
    if (!is_nan(a) || !is_nan(b)) return at / size;
  }
  return std::nullopt;
}

std::string describe(const Launch& launch, std::int64_t position) {
  const detail::BoundProgram& program = launch.program;
  const auto list = [](const auto& values) { return fmt::format("[{}]", fmt::join(values, ", ")); };
  std::string text = program.code.to_string() + "shape " + list(program.shape) + "\n";
  for (std::size_t i = 0; i < program.inputs.size(); ++i) {
    const auto& [dtype, bytes] = launch.regions[launch.input_regions[i]];
    const detail::Layout& layout = program.inputs[i].layout;
    text += fmt::format("input {} in region {}, strides {}", i, launch.input_regions[i], list(layout.strides));
    if (!launch.reduction && layout == launch.out_layout && position * detail::element_size(dtype) < std::ssize(bytes))
      text += fmt::format(", there {:#x}", bits_at(bytes.data() + position * detail::element_size(dtype), dtype));
    text += "\n";
  }
  text += fmt::format("side outputs in regions {}, result in {}", list(launch.side_regions), launch.out_region);
  if (!launch.reduction) return text + ", strides " + list(launch.out_layout.strides);
  return text + fmt::format(", {} of [{}, {}, {}]", detail::name_of(*launch.reduction), launch.dims.outer,
                            launch.dims.length, launch.dims.inner);
}

void append_element(Bytes& bytes, const void* element, DType dtype) {
  const auto* first = static_cast<const std::byte*>(element);
  bytes.insert(bytes.end(), first, first + detail::element_size(dtype));
}

Bytes make_edge_elements(DType dtype) {
  if (dtype == DType::boolean) return {std::byte{0}, std::byte{1}};
  Bytes bytes;
  if (kind_of(dtype) == Int) {
    std::vector<std::uint64_t> values = {3, 5, 7, 10, 15, 63, 100, 1'000'003, 0x0123'4567'89AB'CDEF,
                                         // Rounding these to f64 first would give another f32.
                                         0x1000'0010'0000'0001, 0x8000'0080'0000'0001, 0x1000'002F'FFFF'FFFF};
    for (const int power : {0, 3, 4, 5, 6, 7, 8, 15, 16, 24, 31, 32, 50, 53, 63}) {
      if (power >= 8 * detail::element_size(dtype)) break;
      for (const int step : {-1, 0, 1}) values.push_back((std::uint64_t{1} << power) + step);
    }
    for (const std::uint64_t value : values) {
      for (const std::uint64_t either : {value, 0 - value}) append_element(bytes, &either, dtype);
    }
    return bytes;
  }
  using Limits = std::numeric_limits<double>;
  // clang-format off
  for (const double value : {
      0.0, Limits::infinity(), Limits::quiet_NaN(), Limits::denorm_min(), Limits::min(), Limits::max(),
      0x1p-149, 0x1p-140, 0x1p-126, 0x1.fffffep127, 0x1.ffffffp127, 0x1.ffp127,  // the ends of f32 and bf16
      0x1p-25, 0x1p-24, 0x1.8p-24, 65504.0, 65520.0,                             // the ends of f16
      0x1.002p0, 0x1.006p0, 0x1.01p0, 0x1.03p0, 0x1.000001p0,                    // ties of the narrower floats
      1e-10, 0.1, 0x1.fffffep-2, 0.5, 0x1.fffffep-1, 1.0, 1.5, 2.0, 2.5, 3.0, std::numbers::pi / 2, 9.5, 27.0,
      88.7, 89.5, 104.0, 709.7, 745.2, 1e5, 1e22,                                // where functions change their method
      127.5, 128.0, 255.5, 256.0, 32768.0, 65536.0, 0x1.fffffep22, 0x1.fffffep30, 0x1.fffffffep30, 0x1p31, 0x1p32,
      0x1.fffffffffffffp50, 0x1p51, 0x1.0000000000001p52, 0x1.fffffep62, 0x1p63, 0x1p64}) {  // the ends of integers
    // clang-format on
    for (const double either : {value, -value}) append_element(bytes, detail::to_bits(either, dtype).bytes, dtype);
  }
  return bytes;
}

}  // namespace

const Bytes& edge_elements(DType dtype) {
  static std::map<DType, Bytes> known;
  if (!known.contains(dtype)) known[dtype] = make_edge_elements(dtype);
  return known[dtype];
}

bool applies_to(detail::Op op, DType dtype) {
  return detail::needs_body(op, kind_of(dtype)) && (op == detail::Op::where || !detail::is_half(dtype));
}

bool is_direct_cast(DType from, DType to) {
  return from != to && (!detail::is_half(from) || to == DType::f32) && (!detail::is_half(to) || from == DType::f32);
}

bool divides_integers(detail::Op op, DType dtype) {
  return kind_of(dtype) == Int && (op == detail::Op::divide || op == detail::Op::remainder || op == detail::Op::fmod);
}

std::size_t Launch::add_region(DType dtype, Bytes bytes) {
  regions.push_back({dtype, std::move(bytes)});
  return regions.size() - 1;
}

std::size_t Launch::add_blank_region(DType dtype, std::int64_t count) {
  Bytes bytes(static_cast<std::size_t>(count * detail::element_size(dtype)));
  std::memset(bytes.data(), static_cast<int>(blank), bytes.size());
  return add_region(dtype, std::move(bytes));
}

detail::ValueId Launch::load(DType dtype, const detail::Layout& layout, Bytes bytes) {
  input_regions.push_back(add_region(dtype, std::move(bytes)));
  return program.load({nullptr, layout, dtype}, dtype);
}

void Launch::add_side_output(detail::ValueId value, std::size_t region) {
  program.add_side_output(value, nullptr);
  side_regions.push_back(region);
}

bool compare_with_interpreter(const Launch& launch, int threads) {
  const Outcome expected = [&] {
    const ThreadCount one(1);
    return run_launch(launch, Mode::off, Guard::after, true);
  }();
  EXPECT_FALSE(expected.was_compiled);
  const ThreadCount scope(threads);
  bool was_compiled = false;
  for (const auto& [mode, guard] :
       {std::pair{Mode::always, Guard::before}, {Mode::always, Guard::after}, {Mode::off, Guard::after}}) {
    const Outcome found = run_launch(launch, mode, guard);
    was_compiled = was_compiled || found.was_compiled;
    for (std::size_t i = 0; i < launch.regions.size(); ++i) {
      EXPECT_TRUE(expected.regions[i].is_intact() && found.regions[i].is_intact())
          << "a write beside region " << i << " of\n"
          << describe(launch, 0);
      const auto position = first_difference(launch.regions[i], found.regions[i].data(), expected.regions[i].data());
      if (!position) continue;
      const DType dtype = launch.regions[i].dtype;
      const std::int64_t at = *position * detail::element_size(dtype);
      ADD_FAILURE() << fmt::format("element {} of region {} is {:#x} when {} on {} threads, and not {:#x}:\n{}",
                                   *position, i, bits_at(found.regions[i].data() + at, dtype),
                                   mode == Mode::off ? "interpreted" : "compiled", threads,
                                   bits_at(expected.regions[i].data() + at, dtype), describe(launch, *position));
      return was_compiled;
    }
  }
  return was_compiled;
}

}  // namespace kiln::test::jit
