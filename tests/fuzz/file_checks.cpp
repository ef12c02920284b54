#include "file_checks.h"

#include <algorithm>
#include <string_view>

#include "core/tensor/view.h"
#include "io/common/errors.h"
#include "io/common/utf8.h"
#include "io/tensor_file.h"
#include "kiln/error.h"
#include "require.h"

namespace kiln::fuzz {
namespace {

constexpr std::int64_t most_elements = 4096;
constexpr std::size_t most_tensors = 64;

/// A large tensor is not read, so its first and last element in memory are checked here.
void check_reach(const AnyTensor& x) {
  if (x.size() == 0) return;
  const detail::View& view = detail::view_of(x);
  if (const auto& parameters = view.quantization) {
    const auto holds = [&](const auto& block, std::int64_t size) {
      return !block || block->bytes() == parameters->count * size;
    };
    require(view.block().bytes() == parameters->format.bytes_for(x.size()) && holds(parameters->scales, 4) &&
                holds(parameters->zero_points, 1),
            "a quantized tensor has parts of other sizes");
    return;
  }
  std::int64_t last = view.layout.offset;
  for (int axis = 0; axis < x.rank(); ++axis) {
    require(x.dim(axis) == 1 || x.strides()[axis] >= 0, "a stride is negative");
    last += (x.dim(axis) - 1) * x.strides()[axis];
  }
  const std::int64_t item = view.stored_size();
  require(view.layout.offset >= 0 && (last + 1) * item <= view.block().bytes(), "a tensor reaches outside its block");
  const volatile std::byte* data = view.block().data();
  require(reinterpret_cast<std::uintptr_t>(data) % static_cast<std::uintptr_t>(item) == 0, "a tensor is unaligned");
  [[maybe_unused]] const std::byte ends = data[view.layout.offset * item] | data[(last + 1) * item - 1];
}

void exercise_tensor(const TensorFile& file, const std::string& name) {
  const TensorInfo info = file.info(name);
  require(info.stored_bytes >= 0, "a size is negative");
  const std::int64_t count = element_count(info.shape);
  try {
    const AnyTensor x = file.at(name);
    require(x.shape() == info.shape && x.dtype() == info.dtype, "a tensor is not as described");
    check_reach(x);
    if (count > most_elements) return;
    if (x.dtype() == DType::boolean) {
      for (const std::uint8_t value : x.to_vector<std::uint8_t>()) require(value <= 1, "a bool is neither 0 nor 1");
    } else if (x.kind() == Complex) {
      static_cast<void>(x.to_vector<std::complex<double>>());
    } else {
      static_cast<void>(x.to_vector<double>());
    }
  } catch (const FileError& error) {
    check_message(error.what());
  }
}

}  // namespace

void check_message(std::string_view message) {
  const bool has_controls = std::ranges::any_of(message, [](unsigned char c) { return c < 0x20 || c == 0x7F; });
  require(!has_controls && detail::io::is_utf8(message), "a message is not printable");
}

void exercise(const TensorFile& file) {
  for (const auto& entry : file.metadata()) static_cast<void>(to_string(entry.second));
  for (std::size_t i = 0; i < std::min(file.names().size(), most_tensors); ++i) exercise_tensor(file, file.names()[i]);
}

void exercise(Reader read, const std::uint8_t* data, std::size_t size) {
  const auto source = detail::io::Source::copy_of(std::as_bytes(std::span(data, size)));
  try {
    exercise(detail::io::opened(source.path(), read(source)));
  } catch (const FileError& error) {
    check_message(error.what());
  }
}

}  // namespace kiln::fuzz
