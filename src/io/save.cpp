// Choosing a format by the extension, and the checks that all formats share.
#include <set>

#include "core/quantization/grouping.h"
#include "core/tensor/view.h"
#include "io/common/errors.h"
#include "io/common/limits.h"
#include "io/common/sink.h"
#include "io/common/utf8.h"
#include "io/gguf/gguf.h"
#include "io/numpy/npy.h"
#include "io/numpy/npz.h"
#include "io/safetensors/quantized.h"
#include "io/safetensors/safetensors.h"
#include "ops/quantization/packing.h"

namespace kiln {
namespace detail::io {
namespace {

FileFormat format_to_save(const std::string& path) {
  std::string lower = path;
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  for (const FileFormat format : {FileFormat::safetensors, FileFormat::gguf, FileFormat::npz, FileFormat::npy}) {
    if (lower.ends_with('.' + to_string(format))) return format;
  }
  if (lower.ends_with(".pt") || lower.ends_with(".pth")) {
    fail_save(path, "Kiln does not write PyTorch checkpoints; save as .safetensors, which PyTorch can load");
  }
  fail_save(path, "the extension must be .safetensors, .gguf, .npz or .npy");
}

/// Describes `x` as a `LazyTensor` whose `make` only returns it.
LazyTensor described_to_save(const std::string& path, const std::string& name, const AnyTensor& x) {
  if (!x.has_value()) fail_save(path, "tensor {} has no value", in_quotes(name));
  LazyTensor described = {name, x.shape(), x.dtype(), {}, [x] { return x; }};
  if (const auto& parameters = view_of(x).quantization) {
    const std::optional<Alignment> alignment = alignment_of(*parameters, view_of(x).layout);
    if (!alignment) {
      fail_save(
          path,
          "tensor {} is a view that cuts across the groups of {}; save the tensor that it views, or dequantize() of it",
          in_quotes(name), parameters->scheme);
    }
    described.scheme = alignment->scheme;
  }
  return described;
}

/// Returns the shape and type as text, in which the axis of any channels counts from the front.
std::string form_to_save(const LazyTensor& x) {
  if (!x.scheme) return fmt::format("{} of {}", to_string(x.shape), to_string(x.dtype));
  const std::int64_t axis = x.scheme->channel_axis().value_or(0);
  return fmt::format("{} of {}", to_string(x.shape),
                     to_string(axis < 0 ? x.scheme->per_channel(axis + x.shape.rank()) : *x.scheme));
}

/// Wraps the caller's tensor so that `make` throws unless its result is as described. The result refers to both
/// arguments.
LazyTensor checked_when_made(const std::string& path, const LazyTensor& x) {
  if (!x.make) fail_save(path, "tensor {} has no function to make it", in_quotes(x.name));
  if (x.scheme.has_value() != (x.dtype == DType::qfloat)) {
    fail_save(path, "tensor {} must have a scheme if and only if its dtype is qfloat", in_quotes(x.name));
  }
  checked_count("save_streamed", x.shape);
  if (x.scheme) shape_of_groups("save_streamed", *x.scheme, x.shape);
  return {x.name, x.shape, x.dtype, x.scheme, [&path, &x] {
            AnyTensor made = x.make();
            const std::string form = form_to_save(described_to_save(path, x.name, made));
            if (form != form_to_save(x)) {
              fail_save(path, "tensor {} was described as {}, but is {}", in_quotes(x.name), form_to_save(x), form);
            }
            return made;
          }};
}

void check_tensors_to_save(const std::string& path, const LazyTensors& tensors, bool is_numpy) {
  if (tensors.size() > max_tensors) fail_save(path, "{} tensors are over the limit of {}", tensors.size(), max_tensors);
  std::set<std::string_view> names;
  // Broadcast views can be of any size. Under this, no writer's offsets overflow.
  std::int64_t room = std::int64_t{1} << 62;
  for (const LazyTensor& x : tensors) {
    if (!names.insert(x.name).second) fail_save(path, "two tensors are named {}", in_quotes(x.name));
    if (x.scheme && is_numpy) {
      fail_save(
          path,
          "tensor {} is quantized, which NumPy's formats cannot hold; use .safetensors, or save dequantize() of it",
          in_quotes(x.name));
    }
    // A code with a scale and a zero point of its own takes less than an f64.
    const std::int64_t width = element_size(x.scheme ? DType::f64 : x.dtype);
    if (count_of(x.shape) > room / width) fail_save(path, "tensor {} is too large for a file", in_quotes(x.name));
    room -= count_of(x.shape) * width;
  }
}

void save_as(FileFormat format, const std::string& path, const LazyTensors& tensors, const SaveOptions& options) {
  const bool is_numpy = format == FileFormat::npy || format == FileFormat::npz;
  check_tensors_to_save(path, tensors, is_numpy);
  if (is_numpy && !options.metadata.empty())
    fail_save(path, ".{} holds no metadata; use .safetensors or .gguf", format);
  if (options.metadata.size() > max_metadata_entries) {
    fail_save(path, "{} metadata keys are over the limit of {}", options.metadata.size(), max_metadata_entries);
  }
  if (options.compress && format != FileFormat::npz) fail_save(path, "only .npz can be compressed");
  if (format == FileFormat::npy && tensors.size() != 1) {
    fail_save(path, ".npy holds one tensor, not {}; use .npz", tensors.size());
  }

  Sink sink(path);
  if (format == FileFormat::safetensors) write_safetensors(sink, tensors, options.metadata);
  if (format == FileFormat::gguf) write_gguf(sink, tensors, options.metadata);
  if (format == FileFormat::npz) write_npz(sink, tensors, options.compress);
  if (format == FileFormat::npy) write_npy(sink, tensors.front());
  sink.commit();
}

}  // namespace

}  // namespace detail::io

void save(const std::string& path, const NamedTensors& tensors, const SaveOptions& options) {
  namespace io = detail::io;
  const FileFormat format = io::format_to_save(path);
  io::LazyTensors described;
  described.reserve(tensors.size());
  for (const auto& [name, x] : tensors) described.push_back(io::described_to_save(path, name, x));
  io::save_as(format, path, described, options);
}

void save_streamed(const std::string& path, const std::vector<LazyTensor>& tensors, const SaveOptions& options) {
  namespace io = detail::io;
  const FileFormat format = io::format_to_save(path);
  io::LazyTensors checked;
  checked.reserve(tensors.size());
  for (const LazyTensor& x : tensors) checked.push_back(io::checked_when_made(path, x));
  io::save_as(format, path, checked, options);
}

void save(const std::string& path, const std::map<std::string, AnyTensor>& tensors, const SaveOptions& options) {
  save(path, NamedTensors(tensors.begin(), tensors.end()), options);
}

void save(const std::string& path, std::initializer_list<NamedTensors::value_type> tensors,
          const SaveOptions& options) {
  save(path, NamedTensors(tensors), options);
}

bool can_store(FileFormat format, const std::string& key, const MetadataValue& value) {
  namespace io = detail::io;
  if (!io::is_utf8(key)) return false;
  if (format == FileFormat::safetensors) {
    return key != io::quantization_key && value.type() == MetadataType::string && io::is_utf8(to_string(value));
  }
  return format == FileFormat::gguf && io::is_writable_gguf_key(key) &&
         (key != io::gguf_alignment_key || io::is_writable_gguf_alignment(value));
}

bool can_store(FileFormat format, const Scheme& scheme) {
  return format == FileFormat::safetensors ||
         (format == FileFormat::gguf && detail::SchemeFormat::of(scheme).has_blocks());
}

void save_npy(const std::string& path, const AnyTensor& tensor) {
  namespace io = detail::io;
  io::save_as(FileFormat::npy, path, {io::described_to_save(path, io::npy_tensor_name, tensor)}, {});
}

}  // namespace kiln
