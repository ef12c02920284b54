// Choosing a format by the extension, and the checks that all formats share.
#include <set>

#include "core/grouping.h"
#include "core/view.h"
#include "io/errors.h"
#include "io/formats.h"
#include "io/gguf.h"
#include "io/limits.h"
#include "io/quantized_safetensors.h"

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

void check_tensors_to_save(const std::string& path, const NamedTensors& tensors, bool is_numpy) {
  if (tensors.size() > max_tensors) fail_save(path, "{} tensors are over the limit of {}", tensors.size(), max_tensors);
  std::set<std::string_view> names;
  // Broadcast views can be of any size. Under this, no writer's offsets overflow.
  std::int64_t room = std::int64_t{1} << 62;
  for (const auto& [name, x] : tensors) {
    if (!names.insert(name).second) fail_save(path, "two tensors are named {}", in_quotes(name));
    if (!x.has_value()) fail_save(path, "tensor {} has no value", in_quotes(name));
    const auto& parameters = view_of(x).quantization;
    if (parameters && is_numpy) {
      fail_save(
          path,
          "tensor {} is quantized, which NumPy's formats cannot hold; use .safetensors, or save dequantize() of it",
          in_quotes(name));
    }
    if (parameters && !alignment_of(*parameters, view_of(x).layout)) {
      fail_save(
          path,
          "tensor {} is a view that cuts across the groups of {}; save the tensor that it views, or dequantize() of it",
          in_quotes(name), parameters->scheme);
    }
    // A code with a scale and a zero point of its own takes less than an f64.
    if (x.size() > room / element_size(parameters ? DType::f64 : x.dtype()))
      fail_save(path, "tensor {} is too large for a file", in_quotes(name));
    room -= x.byte_size();
  }
}

void save_as(FileFormat format, const std::string& path, const NamedTensors& tensors, const SaveOptions& options) {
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
  if (format == FileFormat::npy) write_npy(sink, tensors.front().second);
  sink.commit();
}

}  // namespace
}  // namespace detail::io

void save(const std::string& path, const NamedTensors& tensors, const SaveOptions& options) {
  detail::io::save_as(detail::io::format_to_save(path), path, tensors, options);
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
  detail::io::save_as(FileFormat::npy, path, {{detail::io::npy_tensor_name, tensor}}, {});
}

}  // namespace kiln
