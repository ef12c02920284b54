// GGUF versions 2 and 3, in either byte order: metadata, descriptions of tensors, and aligned data.
#include "core/dtype/dtype.h"
#include "io/common/errors.h"
#include "io/common/limits.h"
#include "io/common/metadata.h"
#include "io/gguf/gguf.h"
#include "ops/quantization/packing.h"

namespace kiln::detail::io {
namespace {

/// A tensor as the header describes it.
struct GgufRecord {
  std::string name;
  /// The sizes come outermost first, which is the reverse of the file's order.
  std::vector<std::int64_t> shape = {};
  std::uint32_t type = 0;
  std::uint64_t offset = 0;
};

std::endian gguf_byte_order(const Source& source) {
  ByteReader reader(source.part(0, 8, "the header"));
  if (reader.text(gguf_magic.size(), "the header") != gguf_magic) fail_load(source.path(), "this is not a GGUF file");
  // There is no flag, but no version is as large as a small one looks in the wrong order.
  return (reader.number<std::uint32_t>("the header") & 0xFFFFU) == 0 ? std::endian::big : std::endian::little;
}

class GgufHeader {
 public:
  explicit GgufHeader(const Source& source) : reader_(source, gguf_byte_order(source)) {
    reader_.bytes(gguf_magic.size(), section_);
    const auto version = number<std::uint32_t>();
    if (version != 2 && version != 3) fail_load(path(), "this is GGUF version {}, and Kiln reads 2 and 3", version);
    const auto tensor_count = number<std::uint64_t>();
    const auto key_count = number<std::uint64_t>();
    if (tensor_count > max_tensors) {
      fail_load(path(), "it has {} tensors, over the limit of {}", tensor_count, max_tensors);
    }
    spend(entries_, key_count, max_metadata_entries, "metadata entries");

    section_ = "the metadata";
    for (std::uint64_t i = 0; i < key_count; ++i) {
      const std::string key = string();
      if (!metadata.emplace(key, value()).second) fail_load(path(), "metadata {} occurs twice", in_quotes(key));
    }
    section_ = "the descriptions of the tensors";
    // The list grows as descriptions are found to be there, whatever the count claims.
    while (records.size() < tensor_count) records.push_back(record());
  }

  std::endian order() const { return reader_.order(); }
  std::uint64_t size() const { return reader_.position(); }

  Metadata metadata;
  std::vector<GgufRecord> records;

 private:
  const std::string& path() const { return reader_.source().path(); }

  /// Throws unless `count` items of `width` bytes would be within both the limit and the file.
  void require(std::uint64_t count, std::uint64_t width) const {
    if (count > (max_gguf_header_bytes - size()) / width) {
      fail_load(path(), "the header is over the limit of {} bytes, in {}", max_gguf_header_bytes, section_);
    }
    if (count * width > reader_.remaining()) fail_load(path(), "the file is cut off in {}", section_);
  }

  void spend(std::uint64_t& spent, std::uint64_t count, std::uint64_t limit, const char* what) const {
    if (count > limit - spent) fail_load(path(), "it has more {} than the limit of {}", what, limit);
    spent += count;
  }

  template <class T>
  T number() {
    require(1, sizeof(T));
    return reader_.number<T>(section_);
  }

  std::string items(std::uint64_t count, std::uint64_t width) {
    require(count, width);
    return std::string(reader_.text(count * width, section_));
  }

  std::string string() { return items(number<std::uint64_t>(), 1); }

  MetadataType type() {
    const auto id = number<std::uint32_t>();
    if (id > static_cast<std::uint32_t>(MetadataType::f64)) fail_load(path(), "metadata has the unknown type {}", id);
    return static_cast<MetadataType>(id);
  }

  MetadataValue numbers(DType dtype, std::uint64_t count, bool is_array) {
    const auto width = static_cast<std::size_t>(element_size(dtype));
    std::string bytes = items(count, width);
    if (order() != std::endian::native) swap_bytes(std::as_writable_bytes(std::span(bytes)), width);
    if (dtype == DType::boolean) {
      for (char& byte : bytes) byte = static_cast<char>(byte != 0);
    }
    return MetadataAccess::numbers(dtype, is_array, std::move(bytes));
  }

  MetadataValue value() {
    const MetadataType its_type = type();
    if (const std::optional<DType> dtype = dtype_for(its_type)) return numbers(*dtype, 1, /*is_array=*/false);
    return its_type == MetadataType::string ? MetadataValue(string()) : array(1);
  }

  MetadataValue array(int depth) {
    if (depth > max_nesting) fail_load(path(), "the metadata is nested deeper than the limit of {}", max_nesting);
    const MetadataType item_type = type();
    const auto count = number<std::uint64_t>();
    if (const std::optional<DType> dtype = dtype_for(item_type)) return numbers(*dtype, count, /*is_array=*/true);
    require(count, sizeof(std::uint64_t));
    if (item_type == MetadataType::string) {
      spend(strings_, count, max_metadata_strings, "strings of metadata");
      std::vector<std::string> strings(count);
      for (std::string& item : strings) item = string();
      return strings;
    }
    spend(entries_, count, max_metadata_entries, "metadata entries");
    std::vector<MetadataValue> arrays(count);
    for (MetadataValue& item : arrays) item = array(depth + 1);
    return MetadataValue::nested(std::move(arrays));
  }

  GgufRecord record() {
    GgufRecord result = {string()};
    // The format allows four axes, but its Python writer gives video models five.
    const auto rank = number<std::uint32_t>();
    if (rank > max_stored_rank) {
      fail_load(path(), "tensor {}: it has more axes than the limit of {}", in_quotes(result.name), max_stored_rank);
    }
    result.shape.resize(rank);
    for (std::size_t axis = rank; axis > 0; --axis) result.shape[axis - 1] = number<std::int64_t>();
    result.type = number<std::uint32_t>();
    result.offset = number<std::uint64_t>();
    return result;
  }

  ByteReader reader_;
  const char* section_ = "the header";
  std::uint64_t entries_ = 0;
  std::uint64_t strings_ = 0;
};

/// The specification asks for a multiple of 8, and ggml for a power of two. Files follow either.
std::uint32_t stored_gguf_alignment(const Source& source, const Metadata& metadata) {
  const auto found = metadata.find(gguf_alignment_key);
  if (found == metadata.end()) return gguf_default_alignment;
  const std::uint32_t alignment = found->second.type() == MetadataType::u32 ? found->second.as<std::uint32_t>() : 0;
  if (alignment == 0 || (alignment % 8 != 0 && !std::has_single_bit(alignment))) {
    fail_load(source.path(), "{} must be a u32 that is a power of two or a multiple of 8", gguf_alignment_key);
  }
  return alignment;
}

std::int64_t gguf_tensor_bytes(const Source& data, const GgufRecord& record, const GgufType& type) {
  const std::int64_t count = checked_bytes(data, record.name, record.shape, 1);
  const std::int64_t row = record.shape.empty() ? 1 : record.shape.back();
  if (row % type.block_values != 0) {
    fail_load(data.path(), "tensor {}: a row of {} is not whole {} blocks of {}", in_quotes(record.name), row,
              type.name, type.block_values);
  }
  // Even a tensor without rows must be able to say how long they would be.
  checked_bytes(data, record.name, std::array{row / type.block_values}, type.block_bytes);
  return checked_bytes(data, record.name, std::array{count / type.block_values}, type.block_bytes);
}

/// Why the file's blocks cannot be trusted to be laid out as Kiln reads them, if that is so.
std::optional<std::string> doubt_about_blocks(std::endian order, const Metadata& metadata) {
  // The gguf package writes such blocks unchanged, but its converter swaps their scales.
  if (order != std::endian::little) return "the file is big-endian, for which writers differ on blocks";
  const auto version = metadata.find(gguf_quantization_key);
  if (version == metadata.end() || to_string(version->second) == std::to_string(gguf_quantization_version))
    return std::nullopt;
  return fmt::format("{} is {}, not {}", gguf_quantization_key, in_quotes(to_string(version->second)),
                     gguf_quantization_version);
}

/// Returns null unless Kiln has a scheme for the blocks of this type.
const SchemeFormat* gguf_block_format(std::uint32_t type) {
  const auto formats = SchemeFormat::all();
  const auto format = std::ranges::find(formats, type, &SchemeFormat::gguf_type);
  return format == formats.end() || !format->has_blocks() ? nullptr : &*format;
}

/// `info` has the shape of the tensor, which is all of `data`.
Entry gguf_blocks_entry(TensorInfo info, const Source& data, std::uint32_t type,
                        const std::optional<std::string>& doubt) {
  const SchemeFormat* format = gguf_block_format(type);
  if (format == nullptr || doubt) {
    std::string cause = fmt::format("it is quantized as {}, {}", info.stored_type,
                                    format == nullptr ? "which Kiln cannot read" : "and " + *doubt);
    return refused_entry(std::move(info), data, std::move(cause));
  }
  info.dtype = DType::qfloat;
  info.scheme = format->scheme();
  auto make = [data, name = info.name, scheme = format->scheme(), shape = info.shape] {
    const Layout bytes = row_major({static_cast<std::int64_t>(data.size())});
    return assembled_in_place({scheme, shape, stored_tensor(data, name, bytes, DType::u8)});
  };
  return {std::move(info), std::move(make)};
}

/// Forks of ggml give the numbers of types other meanings, so the size of one that Kiln does not read is only a guess.
/// A guess that does not fit the file is 0.
std::uint64_t guessed_gguf_bytes(const Source& data, const GgufRecord& record, const GgufType& type) {
  const auto blocks = static_cast<std::uint64_t>(checked_bytes(data, record.name, record.shape, 1) / type.block_values);
  const auto width = static_cast<std::uint64_t>(type.block_bytes);
  return blocks <= (data.size() - std::min(record.offset, data.size())) / width ? blocks * width : 0;
}

Entry gguf_entry(const Source& data, const GgufRecord& record, std::endian order,
                 const std::optional<std::string>& doubt) {
  const auto* type = std::ranges::find(gguf_types, record.type, &GgufType::id);
  const bool known = type != std::end(gguf_types);
  std::uint64_t bytes = 0;
  if (known) {
    bytes = type->dtype || gguf_block_format(type->id) != nullptr
                ? static_cast<std::uint64_t>(gguf_tensor_bytes(data, record, *type))
                : guessed_gguf_bytes(data, record, *type);
  }
  const Source part = data.part(bytes == 0 ? 0 : record.offset, bytes, "tensor " + in_quotes(record.name));
  if (!known) {
    return row_major_entry({.name = record.name, .stored_type = fmt::format("id {}", record.type)}, part, record.shape);
  }
  Entry entry = row_major_entry({.name = record.name, .stored_type = std::string(type->name), .dtype = type->dtype},
                                part, record.shape, {order});
  if (type->dtype || !entry.info.has_shape) return entry;
  return gguf_blocks_entry(std::move(entry.info), part, type->id, doubt);
}

void check_gguf_offsets(const Source& source, const std::vector<GgufRecord>& records, const std::vector<Entry>& entries,
                        std::uint64_t alignment) {
  std::vector<std::pair<std::uint64_t, std::size_t>> starts;
  for (std::size_t i = 0; i < records.size(); ++i) {
    if (entries[i].info.dtype && entries[i].info.stored_bytes > 0) starts.emplace_back(records[i].offset, i);
  }
  std::ranges::sort(starts);
  std::uint64_t end = 0;
  for (const auto& [start, index] : starts) {
    const TensorInfo& info = entries[index].info;
    if (start % alignment != 0) {
      fail_load(source.path(), "tensor {}: offset {} is not aligned to {}", in_quotes(info.name), start, alignment);
    }
    if (start < end) fail_load(source.path(), "tensor {}: it overlaps another", in_quotes(info.name));
    end = start + static_cast<std::uint64_t>(info.stored_bytes);
  }
}

std::vector<Entry> gguf_entries(const Source& source, const GgufHeader& header, std::uint64_t alignment,
                                const std::optional<std::string>& doubt) {
  // Not every writer pads after the last thing that it writes.
  const std::uint64_t start = std::min(header.size() + gguf_padding(header.size(), alignment), source.size());
  const Source data = source.part(start, source.size() - start, "the data");
  std::vector<Entry> entries;
  entries.reserve(header.records.size());
  for (const GgufRecord& record : header.records) entries.push_back(gguf_entry(data, record, header.order(), doubt));
  check_gguf_offsets(source, header.records, entries, alignment);
  return entries;
}

}  // namespace

Contents read_gguf(const Source& source) { return read_later_gguf_part(source, {}); }

Metadata read_gguf_metadata(const Source& source) { return GgufHeader(source).metadata; }

Contents read_later_gguf_part(const Source& source, const Metadata& of_first) {
  GgufHeader header(source);
  const std::optional<std::string> doubt =
      doubt_about_blocks(header.order(), header.metadata.contains(gguf_quantization_key) ? header.metadata : of_first);
  const auto contents_at = [&](std::uint64_t alignment) {
    std::vector<Entry> entries = gguf_entries(source, header, alignment, doubt);
    return Contents{.format = FileFormat::gguf, .entries = std::move(entries), .metadata = std::move(header.metadata)};
  };
  if (header.metadata.contains(gguf_alignment_key)) return contents_at(stored_gguf_alignment(source, header.metadata));
  const std::uint32_t inherited = stored_gguf_alignment(source, of_first);
  if (inherited == gguf_default_alignment || !std::has_single_bit(inherited)) return contents_at(inherited);
  // The gguf package aligns all parts as the first, but states that only in the first. llama.cpp gives the others the
  // default alignment. If the smaller of the two makes the data start earlier, it does not fit when read with the
  // larger.
  try {
    return contents_at(std::max(inherited, gguf_default_alignment));
  } catch (const FileError&) {
    return contents_at(std::min(inherited, gguf_default_alignment));
  }
}

}  // namespace kiln::detail::io
