// GGUF version 3, little-endian. Where the specification and ggml's loader differ on tensors, it satisfies both.
#include "io/common/errors.h"
#include "io/common/limits.h"
#include "io/common/metadata.h"
#include "io/common/utf8.h"
#include "io/gguf/gguf.h"
#include "ops/quantization/packing.h"

namespace kiln::detail::io {
namespace {

constexpr std::size_t longest_gguf_name = 63;
constexpr int most_gguf_axes = 4;

class GgufHeaderWriter {
 public:
  GgufHeaderWriter(std::string path, std::uint64_t tensor_count, std::uint64_t key_count)
      : path_(std::move(path)), bytes_(gguf_magic), entries_(key_count) {
    number(std::uint32_t{3});
    number(tensor_count);
    number(key_count);
  }

  void add_metadata(const std::string& key, const MetadataValue& value) {
    if (key.empty()) fail_save(path_, "a key of GGUF's metadata cannot be empty");
    name(key, longest_gguf_key);
    number(static_cast<std::uint32_t>(value.type()));
    if (value.type() == MetadataType::array) {
      array(value, 1);
    } else if (value.type() == MetadataType::string) {
      string(MetadataAccess::bytes(value));
    } else {
      bytes_ += MetadataAccess::bytes(value);
    }
  }

  void add_tensor(const LazyTensor& x, std::uint64_t offset) {
    const std::uint32_t type = type_of(x);
    if (x.shape.rank() > most_gguf_axes) {
      fail_save(path_, "tensor {}: it has {} axes, and GGUF allows {}; reshape it, or use .safetensors",
                in_quotes(x.name), x.shape.rank(), most_gguf_axes);
    }
    name(x.name, longest_gguf_name);
    number(static_cast<std::uint32_t>(x.shape.rank()));
    for (int axis = x.shape.rank() - 1; axis >= 0; --axis) number(x.shape[axis]);
    number(type);
    number(offset);
  }

  /// Throws if Kiln would refuse to read it.
  const std::string& finished() const {
    if (bytes_.size() > max_gguf_header_bytes || entries_ > max_metadata_entries || strings_ > max_metadata_strings) {
      fail_save(path_, "the header would be over a limit: {} bytes, {} metadata entries, or {} strings in arrays",
                max_gguf_header_bytes, max_metadata_entries, max_metadata_strings);
    }
    return bytes_;
  }

 private:
  std::uint32_t type_of(const LazyTensor& x) const {
    if (x.scheme) {
      if (const SchemeFormat& format = SchemeFormat::of(*x.scheme); format.has_blocks()) return format.gguf_type;
      fail_save(path_,
                "tensor {}: GGUF has no {}; quantize it to one of GGUF's types, such as q8_0, or use .safetensors",
                in_quotes(x.name), *x.scheme);
    }
    if (is_complex(x.dtype)) {
      fail_save(path_, "tensor {}: GGUF has no complex numbers; use .npz, or save as_real() of it", in_quotes(x.name));
    }
    const auto* type = std::ranges::find(gguf_types, std::optional(x.dtype), &GgufType::dtype);
    if (type == std::end(gguf_types)) {
      fail_save(path_, "tensor {}: GGUF has no {}; convert it to a signed dtype, or use .safetensors",
                in_quotes(x.name), x.dtype);
    }
    return type->id;
  }

  template <std::integral T>
  void number(T value) {
    bytes_ += as_text(std::as_bytes(std::span(&value, 1)));
  }

  void string(const std::string& text) {
    number(std::uint64_t{text.size()});
    bytes_ += text;
  }

  void name(const std::string& text, std::size_t longest) {
    if (text.size() > longest) {
      fail_save(path_, "the name {} has {} bytes, and GGUF allows {}", in_quotes(text), text.size(), longest);
    }
    if (!is_utf8(text) || text.find('\0') != std::string::npos) {
      fail_save(path_, "the name {} is not UTF-8 without NUL, which GGUF requires", in_quotes(text));
    }
    string(text);
  }

  void array(const MetadataValue& value, int depth) {
    if (depth > max_nesting) fail_save(path_, "the metadata is nested deeper than the limit of {}", max_nesting);
    number(static_cast<std::uint32_t>(value.item_type()));
    number(std::uint64_t{value.size()});
    // Only one of the three has anything in it.
    bytes_ += MetadataAccess::bytes(value);
    for (const std::string& item : MetadataAccess::strings(value)) string(item);
    for (const MetadataValue& item : MetadataAccess::arrays(value)) array(item, depth + 1);
    strings_ += MetadataAccess::strings(value).size();
    entries_ += MetadataAccess::arrays(value).size();
  }

  std::string path_;
  std::string bytes_;
  std::uint64_t entries_;
  std::uint64_t strings_ = 0;
};

std::uint32_t requested_gguf_alignment(const Sink& sink, const Metadata& metadata) {
  const auto found = metadata.find(gguf_alignment_key);
  if (found == metadata.end()) return gguf_default_alignment;
  if (!is_writable_gguf_alignment(found->second)) {
    fail_save(sink.path(), "{} must be a u32, such as 64U, and a power of two from 8 to {}", gguf_alignment_key,
              largest_gguf_alignment);
  }
  return found->second.as<std::uint32_t>();
}

/// Whether the file needs a version for its blocks that `metadata` does not give.
bool lacks_quantization_version(const Sink& sink, const LazyTensors& tensors, const Metadata& metadata) {
  if (std::ranges::none_of(tensors, [](const LazyTensor& x) { return x.scheme.has_value(); })) return false;
  const auto found = metadata.find(gguf_quantization_key);
  if (found != metadata.end() && found->second != MetadataValue(gguf_quantization_version)) {
    fail_save(sink.path(), "{} must be the u32 {}U, or be left out", gguf_quantization_key, gguf_quantization_version);
  }
  return found == metadata.end();
}

}  // namespace

void write_gguf(Sink& sink, const LazyTensors& tensors, const Metadata& metadata) {
  const std::uint64_t alignment = requested_gguf_alignment(sink, metadata);
  const bool adds_version = lacks_quantization_version(sink, tensors, metadata);
  GgufHeaderWriter header(sink.path(), tensors.size(), metadata.size() + (adds_version ? 1 : 0));
  for (const auto& [key, value] : metadata) header.add_metadata(key, value);
  if (adds_version) header.add_metadata(gguf_quantization_key, gguf_quantization_version);
  std::uint64_t offset = 0;
  for (const LazyTensor& x : tensors) {
    header.add_tensor(x, offset);
    offset += static_cast<std::uint64_t>(bytes_to_save(x));
    offset += gguf_padding(offset, alignment);
  }

  sink.write(header.finished());
  sink.write_zeros(gguf_padding(sink.position(), alignment));
  for (const LazyTensor& x : tensors) {
    sink.write_elements(x.scheme ? parts_of(x.make()).value().packed : x.make());
    sink.write_zeros(gguf_padding(sink.position(), alignment));
  }
}

}  // namespace kiln::detail::io
