#include "io/safetensors/safetensors.h"

#include <cstdio>

#include "core/dtype/dtype.h"
#include "io/common/errors.h"
#include "io/common/json.h"
#include "io/common/limits.h"
#include "io/common/utf8.h"
#include "io/safetensors/quantized.h"

namespace kiln::detail::io {
namespace {

constexpr std::string_view safetensors_metadata_key = "__metadata__";

struct SafetensorsType {
  std::string_view name;
  std::int64_t bits;
  std::optional<DType> dtype = {};
  std::optional<Float8> float8 = {};
};

constexpr SafetensorsType safetensors_types[] = {{"F32", 32, DType::f32},
                                                 {"F64", 64, DType::f64},
                                                 {"F16", 16, DType::f16},
                                                 {"BF16", 16, DType::bf16},
                                                 {"I64", 64, DType::i64},
                                                 {"I32", 32, DType::i32},
                                                 {"I16", 16, DType::i16},
                                                 {"I8", 8, DType::i8},
                                                 {"U64", 64, DType::u64},
                                                 {"U32", 32, DType::u32},
                                                 {"U16", 16, DType::u16},
                                                 {"U8", 8, DType::u8},
                                                 {"BOOL", 8, DType::boolean},
                                                 {"C64", 64, DType::c64},
                                                 {"F8_E4M3", 8, DType::f32, Float8::e4m3fn},
                                                 {"F8_E5M2", 8, DType::f32, Float8::e5m2},
                                                 {"F8_E4M3FNUZ", 8, DType::f32, Float8::e4m3fnuz},
                                                 {"F8_E5M2FNUZ", 8, DType::f32, Float8::e5m2fnuz},
                                                 {"F8_E8M0", 8, DType::f32, Float8::e8m0fnu},
                                                 {"F6_E2M3", 6},
                                                 {"F6_E3M2", 6},
                                                 {"F4", 4}};

/// A tensor as the header describes it.
struct SafetensorsRecord {
  std::string name;
  std::string type = {};
  std::vector<std::int64_t> shape = {};
  std::vector<std::int64_t> offsets = {};
  bool has_type = false;
  bool has_shape = false;
  bool has_offsets = false;
};

class SafetensorsHeader {
 public:
  explicit SafetensorsHeader(const Source& text) : path_(text.path()) {
    walk_json(text, "the header", [this](const JsonValue& value) { take(value); });
    check_last_record();
  }

  std::vector<SafetensorsRecord> records;
  Metadata metadata;

 private:
  using Type = JsonValue::Type;

  void take(const JsonValue& value) {
    if (value.path.empty()) {
      if (value.type != Type::object) fail_load(path_, "the header is not a JSON object");
    } else if (value.path[0] == safetensors_metadata_key) {
      take_metadata(value);
    } else if (value.path.size() == 1) {
      check_last_record();
      if (records.size() == max_tensors) fail_load(path_, "it has more tensors than the limit of {}", max_tensors);
      records.push_back({value.path[0]});
    } else {
      take_field(value, records.back());
    }
  }

  void take_metadata(const JsonValue& value) {
    if (value.path.size() == 1) {
      if (value.type != Type::object && value.type != Type::null) fail_load(path_, "__metadata__ is not an object");
      return;
    }
    const std::string& key = value.path[1];
    if (value.type != Type::string) fail_load(path_, "metadata {} is not a string", in_quotes(key));
    if (metadata.size() == max_metadata_entries) {
      fail_load(path_, "it has more metadata keys than the limit of {}", max_metadata_entries);
    }
    if (!metadata.emplace(key, value.text).second) fail_load(path_, "metadata {} occurs twice", in_quotes(key));
  }

  /// Other fields are passed over, as by the format's own reader.
  void take_field(const JsonValue& value, SafetensorsRecord& record) const {
    const std::string& field = value.path[1];
    const auto require = [&](bool holds, const char* rule) {
      if (!holds) fail_load(path_, "tensor {}: \"{}\" must be {}", in_quotes(record.name), field, rule);
    };
    if (field == "dtype") {
      require(value.type == Type::string && !std::exchange(record.has_type, true), "one string");
      record.type = value.text;
    } else if (field == "shape" || field == "data_offsets") {
      const bool is_shape = field == "shape";
      if (value.path.size() == 2) {
        require(value.type == Type::array && !std::exchange(is_shape ? record.has_shape : record.has_offsets, true),
                "one array");
        return;
      }
      require(value.type == Type::count, "whole numbers from 0 to 2^63 - 1");
      require(is_shape || record.offsets.size() < 2, "two numbers");
      if (is_shape && record.shape.size() == max_stored_rank) {
        fail_load(path_, "tensor {}: it has more axes than the limit of {}", in_quotes(record.name), max_stored_rank);
      }
      (is_shape ? record.shape : record.offsets).push_back(value.count);
    }
  }

  void check_last_record() const {
    if (records.empty()) return;
    const SafetensorsRecord& last = records.back();
    if (!last.has_type || !last.has_shape || last.offsets.size() != 2 || last.offsets[0] > last.offsets[1]) {
      fail_load(path_, "tensor {}: it needs a dtype, a shape and two data_offsets in order", in_quotes(last.name));
    }
  }

  std::string path_;
};

void check_tiling(const Source& data, const std::vector<SafetensorsRecord>& records) {
  std::vector<const SafetensorsRecord*> in_order;
  in_order.reserve(records.size());
  for (const SafetensorsRecord& record : records) in_order.push_back(&record);
  std::ranges::sort(in_order, [](const auto* a, const auto* b) { return a->offsets < b->offsets; });
  std::int64_t end = 0;
  for (const SafetensorsRecord* record : in_order) {
    if (record->offsets[0] != end) {
      fail_load(data.path(), "tensor {}: it starts at byte {} of the data, not {}: tensors may not {}",
                in_quotes(record->name), record->offsets[0], end, record->offsets[0] < end ? "overlap" : "leave gaps");
    }
    end = record->offsets[1];
  }
  const auto present = static_cast<std::int64_t>(data.size());
  if (present < end) fail_load(data.path(), "the file is cut off: it has {} of the {} bytes of its data", present, end);
  if (present > end) fail_load(data.path(), "{} bytes follow the last tensor", present - end);
}

Entry safetensors_entry(const Source& data, const SafetensorsRecord& record) {
  const std::int64_t bytes = record.offsets[1] - record.offsets[0];
  TensorInfo info = {.name = record.name, .stored_type = record.type};
  Encoding encoding;
  const auto* type = std::ranges::find(safetensors_types, std::string_view(record.type), &SafetensorsType::name);
  if (type != std::end(safetensors_types)) {
    const std::int64_t bits = checked_bytes(data, record.name, record.shape, type->bits);
    if (bits % 8 != 0 || bits / 8 != bytes) {
      fail_load(data.path(), "tensor {}: it has {} bytes, but its shape gives {} elements of {}",
                in_quotes(record.name), bytes, bits / type->bits, type->name);
    }
    info.dtype = type->dtype;
    encoding.float8 = type->float8;
  }
  const Source part =
      data.part(static_cast<std::uint64_t>(record.offsets[0]), static_cast<std::uint64_t>(bytes), "the data");
  return row_major_entry(std::move(info), part, record.shape, encoding);
}

std::string safetensors_string(const Sink& sink, const std::string& text) {
  if (!is_utf8(text)) fail_save(sink.path(), "{} is not UTF-8, which safetensors requires", in_quotes(text));
  return json_string(text);
}

void append_json_item(std::string& list, const std::string& item) {
  if (!list.empty()) list += ',';
  list += item;
}

std::string safetensors_metadata(const Sink& sink, const Metadata& metadata) {
  std::string members;
  for (const auto& [key, value] : metadata) {
    if (value.type() != MetadataType::string) {
      fail_save(sink.path(), "metadata {} is of type {}, and safetensors holds only strings; use to_string, or .gguf",
                in_quotes(key), value.type());
    }
    append_json_item(members, safetensors_string(sink, key) + ':' + safetensors_string(sink, to_string(value)));
  }
  return fmt::format(R"("{}":{{{}}})", safetensors_metadata_key, members);
}

std::string safetensors_member(const Sink& sink, const LazyTensor& x, std::int64_t offset) {
  if (x.name == safetensors_metadata_key) fail_save(sink.path(), "safetensors reserves the name {}", in_quotes(x.name));
  std::string sizes;
  for (const std::int64_t size : x.shape) append_json_item(sizes, std::to_string(size));
  const auto* type = std::ranges::find(safetensors_types, std::optional(x.dtype), &SafetensorsType::dtype);
  return fmt::format(R"({}:{{"dtype":"{}","shape":[{}],"data_offsets":[{},{}]}})", safetensors_string(sink, x.name),
                     type->name, sizes, offset, offset + bytes_to_save(x));
}

}  // namespace

Contents read_safetensors(const Source& source) {
  const auto length = ByteReader(source).number<std::uint64_t>("the header's length");
  if (length > max_header_bytes) {
    fail_load(source.path(), "the header has {} bytes, over the limit of {}", length, max_header_bytes);
  }
  SafetensorsHeader header(source.part(8, length, "the header"));
  const Source data = source.part(8 + length, source.size() - 8 - length, "the data");
  check_tiling(data, header.records);
  Contents contents = {.format = FileFormat::safetensors, .metadata = std::move(header.metadata)};
  contents.entries.reserve(header.records.size());
  for (const SafetensorsRecord& record : header.records) contents.entries.push_back(safetensors_entry(data, record));
  join_quantized(source, contents);
  return contents;
}

void write_safetensors(Sink& sink, const LazyTensors& tensors, const Metadata& given_metadata) {
  if (given_metadata.contains(quantization_key)) {
    fail_save(sink.path(), "the metadata key {} is reserved for Kiln's own use", in_quotes(quantization_key));
  }
  if (const auto wide = std::ranges::find(tensors, DType::c128, &LazyTensor::dtype); wide != tensors.end()) {
    fail_save(sink.path(), "tensor {}: safetensors has no c128; use .npz, or convert it to c64", in_quotes(wide->name));
  }
  const auto [plain, description] = split_quantized(tensors);
  Metadata metadata = given_metadata;
  if (!description.empty()) metadata.emplace(quantization_key, description);
  if (plain.size() > max_tensors || metadata.size() > max_metadata_entries) {
    fail_save(sink.path(),
              "with the parameters of its quantized tensors it is over the limit of {} tensors or {} metadata keys",
              max_tensors, max_metadata_entries);
  }

  // Gaps are forbidden, so only putting the widest first aligns every tensor. The header keeps the caller's order.
  std::vector<std::int64_t> offsets(plain.size());
  std::vector<std::string> members(plain.size());
  std::int64_t offset = 0;
  for (const std::int64_t width : {8, 4, 2, 1}) {
    for (std::size_t i = 0; i < plain.size(); ++i) {
      const LazyTensor& x = plain[i];
      if (element_size(x.dtype) != width) continue;
      members[i] = safetensors_member(sink, x, offset);
      offsets[i] = offset;
      offset += bytes_to_save(x);
    }
  }

  std::string header = metadata.empty() ? "" : safetensors_metadata(sink, metadata);
  for (const std::string& member : members) append_json_item(header, member);
  header = '{' + header + '}';
  header.append((8 - header.size() % 8) % 8, ' ');
  const std::uint64_t length = header.size();
  if (length > max_header_bytes) {
    fail_save(sink.path(), "the header would have {} bytes, over the limit of {}", length, max_header_bytes);
  }
  sink.write(std::as_bytes(std::span(&length, 1)));
  sink.write(header);
  const auto start = static_cast<std::int64_t>(sink.position());
  auto next_offset = offsets.begin();
  for (const LazyTensor& x : tensors) {
    for (const AnyTensor& part : plain_parts(x.make())) {
      sink.seek(start + *next_offset++, SEEK_SET);
      sink.write_elements(part);
    }
  }
}

}  // namespace kiln::detail::io
