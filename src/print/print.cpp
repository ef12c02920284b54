// Writes a tensor as text.
#include "kiln/print.h"

#include <fmt/core.h>

#include <complex>
#include <cstddef>
#include <cstdint>
#include <string>

#include "core/dtype/element_text.h"
#include "kiln/autodiff.h"
#include "kiln/quantization.h"
#include "print/options.h"

namespace kiln {

namespace detail {
namespace {

/// Whether there are more than `threshold` elements. An empty tensor counts the `[]` that it prints instead, or else
/// one of shape [10^12, 0] would never finish.
bool needs_summary(const Shape& shape, std::int64_t threshold) {
  std::int64_t items = 1;
  for (const std::int64_t size : shape) {
    if (size == 0) break;
    if (items > threshold / size) return true;
    items *= size;
  }
  return false;
}

/// Writes a tensor's nested brackets. It descends through views, and so reads only the runs of elements that it shows.
class DataWriter {
 public:
  DataWriter(std::string& text, const PrintSettings& settings, bool summarise)
      : text_(text), settings_(settings), summarise_(summarise) {}

  /// `block` is what remains of the tensor after indexing its first `depth` axes.
  void write(const AnyTensor& block, std::size_t depth = 0) {
    if (block.rank() == 0) {
      write_elements(block);
      return;
    }
    const std::int64_t length = block.dim(0);
    const std::int64_t edge = settings_.edge_items;
    text_ += '[';
    if (!summarise_ || length - edge <= edge) {
      write_entries(block, 0, length, depth);
    } else if (edge == 0) {
      text_ += "...";
    } else {
      write_entries(block, 0, edge, depth);
      text_ += block.rank() == 1 ? ", ..., " : fmt::format(",{0}...{0}", line_break(depth));
      write_entries(block, length - edge, edge, depth);
    }
    text_ += ']';
  }

 private:
  static std::string line_break(std::size_t depth) { return std::string("\n").append(depth + 1, ' '); }

  void write_entries(const AnyTensor& block, std::int64_t start, std::int64_t count, std::size_t depth) {
    if (block.rank() == 1) {
      write_elements(block.narrow(0, start, count));
      return;
    }
    for (std::int64_t i = 0; i < count; ++i) {
      if (i > 0) text_.append(",").append(line_break(depth));
      write(block.slice(start + i), depth + 1);
    }
  }

  void write_elements(const AnyTensor& run) {
    if (run.kind() == Float) {
      write_elements_as<double>(run);
    } else if (run.kind() == Complex) {
      write_elements_as<std::complex<double>>(run);
    } else if (run.dtype() == DType::u64) {
      write_elements_as<std::uint64_t>(run);
    } else {
      write_elements_as<std::int64_t>(run);
    }
  }

  template <class T>
  void write_elements_as(const AnyTensor& run) {
    const DType dtype = run.dtype();
    const char* separator = "";
    for (const T value : run.to_vector<T>()) {
      text_ += separator;
      append_element(text_, value, dtype, settings_.precision);
      separator = ", ";
    }
  }

  std::string& text_;
  PrintSettings settings_;
  bool summarise_;
};

/// The device and its back end, as Burn writes them.
std::pair<std::string, const char*> names_of(Device device) {
  if (device == Device::cpu()) return {"Cpu", "cpu"};
  if (device.type() == DeviceType::cuda) return {fmt::format("Cuda({})", device.index()), "cuda"};
  return {fmt::format("OpenCl({})", device.index()), "opencl"};
}

}  // namespace
}  // namespace detail

std::string to_string(const AnyTensor& x, const PrintOptions& options) {
  const detail::PrintSettings settings = detail::print_settings("to_string", options);
  const NoGrad untracked_views;

  std::string text = "Tensor {\n  data:\n";
  detail::DataWriter(text, settings, detail::needs_summary(x.shape(), settings.threshold)).write(x);
  text += fmt::format(",\n  shape:  {},\n", to_string(x.shape()));
  const auto [device, backend] = detail::names_of(x.device());
  text += fmt::format("  device:  {},\n  backend:  \"{}\",\n", device, backend);
  text += fmt::format("  kind:  \"{}\",\n", to_string(x.kind()));
  text += fmt::format("  dtype:  \"{}\",\n", to_string(x.dtype()));
  if (x.dtype() == DType::qfloat) text += fmt::format("  quantization:  \"{}\",\n", to_string(scheme_of(x)));
  text += '}';
  return text;
}

std::ostream& operator<<(std::ostream& stream, const AnyTensor& x) { return detail::write_text(stream, to_string(x)); }

}  // namespace kiln
