#include "io/safetensors/quantized.h"

#include <limits>
#include <map>
#include <set>

#include "core/quantization/grouping.h"
#include "io/common/errors.h"
#include "io/common/json.h"
#include "io/common/limits.h"
#include "io/common/metadata.h"
#include "ops/operators.h"
#include "ops/quantization/packing.h"

namespace kiln::detail::io {
namespace {

constexpr std::int64_t quantization_layout_version = 1;

/// What the description says of one tensor.
struct QuantizedRecord {
  std::optional<std::string> scheme;
  std::optional<Shape> shape;
  /// The names of its companions.
  std::optional<std::string> scale;
  std::optional<std::string> zero_point;
  bool well_formed = true;
};

using QuantizedRecords = std::map<std::string, QuantizedRecord>;

/// A field that is unknown might change what the codes mean, so it is not passed over.
bool take_quantized_field(const JsonValue& value, QuantizedRecord& record) {
  const std::string& field = value.path[2];
  if (field == "shape") {
    if (value.path.size() == 3) return value.type == JsonValue::Type::array && !std::exchange(record.shape, Shape{});
    if (value.type != JsonValue::Type::count || !record.shape || record.shape->rank() == max_rank) return false;
    record.shape->push_back(value.count);
    return true;
  }
  for (const auto& [name, text] :
       {std::pair("scheme", &record.scheme), {"scale", &record.scale}, {"zero_point", &record.zero_point}}) {
    if (field == name) return value.type == JsonValue::Type::string && !std::exchange(*text, std::string(value.text));
  }
  return false;
}

QuantizedRecords quantized_records(const Source& text) {
  const std::string what = fmt::format("metadata \"{}\"", quantization_key);
  QuantizedRecords records;
  std::optional<std::int64_t> version;
  bool has_tensors = false;
  walk_json(text, what, [&](const JsonValue& value) {
    if (value.path.empty()) return;
    if (value.path.size() == 1) {
      if (value.path[0] == "version" && value.type == JsonValue::Type::count) version = value.count;
      if (value.path[0] == "tensors") has_tensors = value.type == JsonValue::Type::object;
    } else if (value.path[0] == "tensors" && value.path.size() == 2) {
      if (records.size() == max_tensors)
        fail_load(text.path(), "{} is over the limit of {} tensors", what, max_tensors);
      const auto [record, is_new] = records.try_emplace(value.path[1]);
      record->second.well_formed = is_new;
    } else if (value.path[0] == "tensors") {
      QuantizedRecord& record = records[value.path[1]];
      record.well_formed = record.well_formed && take_quantized_field(value, record);
    }
  });
  if (version && *version != quantization_layout_version) {
    fail_load(text.path(), "its quantized tensors have version {} of Kiln's layout, and this Kiln reads version {}",
              *version, quantization_layout_version);
  }
  if (!version || !has_tensors) fail_load(text.path(), "{} needs a \"version\" and an object of \"tensors\"", what);
  return records;
}

/// Every code is valid, but not every scale or zero point is.
void check_stored_parameters(const Source& source, const std::string& name, const QuantizedParts& parts) {
  const auto all_within = [](const AnyTensor& x, const Operand& lowest, const Operand& highest) {
    return !x.has_value() || reduce_all(ReduceOp::all, (x >= lowest) & (x <= highest)).item<bool>();
  };
  if (!all_within(parts.scales, std::numeric_limits<float>::denorm_min(), std::numeric_limits<float>::max())) {
    fail_load(source.path(), "tensor {}: a scale is not positive and finite", in_quotes(name));
  }
  const SchemeFormat& format = SchemeFormat::of(parts.scheme);
  if (!all_within(parts.zero_points, format.lowest_code, format.highest_code)) {
    fail_load(source.path(), "tensor {}: a zero point is not a code of {}", in_quotes(name), parts.scheme);
  }
}

/// The entries of a file as they are stored.
class PlainEntries {
 public:
  PlainEntries(const Source& source, const std::vector<Entry>& entries, const QuantizedRecords& records)
      : source_(source), records_(records) {
    for (const Entry& entry : entries) {
      if (!by_name_.emplace(entry.info.name, &entry).second) {
        fail_load(source.path(), "two tensors are named {}", in_quotes(entry.info.name));
      }
    }
  }

  /// Throws an `Error` that says why the tensor cannot be loaded.
  Entry joined(const Entry& packed, const QuantizedRecord& record) const {
    if (!record.well_formed || !record.scheme || !record.shape) {
      fail<ValueError>("its description is damaged, or has a field that this Kiln does not know");
    }
    const Scheme scheme = known_scheme(*record.scheme);
    const Shape shape = *record.shape;
    checked_count("its description", shape);
    // Blocks of 8-bit codes take more bytes than they have elements, which must not overflow even with no rows.
    if (!shape.empty() && shape.back() > std::int64_t{1} << 62) fail<ValueError>("its shape {} is too large", shape);
    const Shape groups = shape_of_groups("its description", scheme, shape);
    const PackedForm form = packed_form(scheme, shape);
    check_form(packed, "codes", form.dtype, form.shape);
    const SchemeFormat& format = SchemeFormat::of(scheme);
    const Entry scales = companion(record.scale, !format.has_blocks(), "scales", DType::f32, groups);
    const Entry zero_points = companion(record.zero_point, !format.symmetric, "zero points", DType::i8, groups);

    TensorInfo info = {
        .name = packed.info.name,
        .shape = shape,
        .stored_type = to_string(scheme),
        .stored_bytes = packed.info.stored_bytes + scales.info.stored_bytes + zero_points.info.stored_bytes,
        .dtype = DType::qfloat,
        .scheme = scheme};
    return {std::move(info), [source = source_, scheme, shape, packed, scales, zero_points] {
              const QuantizedParts parts = {scheme, shape, packed.make(), scales.make(), zero_points.make()};
              check_stored_parameters(source, packed.info.name, parts);
              return assembled_in_place(parts);
            }};
  }

 private:
  static Scheme known_scheme(const std::string& text) {
    try {
      return Scheme::parse(text);
    } catch (const ValueError&) {
      fail<ValueError>("this Kiln does not know its scheme {}", in_quotes(text));
    }
  }

  static void check_form(const Entry& entry, const char* role, DType dtype, const Shape& shape) {
    if (entry.info.dtype != dtype || entry.info.shape != shape) {
      fail<ValueError>("its {} must be {} of {}, but are {} of {}", role, shape, dtype, entry.info.shape,
                       in_quotes(entry.info.stored_type));
    }
  }

  /// Finds the entry of the scales or zero points. If the scheme needs none, the entry makes a tensor without a value.
  Entry companion(const std::optional<std::string>& name, bool needed, const char* role, DType dtype,
                  const Shape& shape) const {
    if (name.has_value() != needed) fail<ValueError>("its scheme {} {}", needed ? "needs" : "takes no", role);
    if (!name) return {{}, [] { return AnyTensor(); }};
    const auto found = by_name_.find(*name);
    if (found == by_name_.end() || records_.contains(*name)) {
      fail<ValueError>("its {}, {}, are not among the plain tensors of the same file", role, in_quotes(*name));
    }
    check_form(*found->second, role, dtype, shape);
    return *found->second;
  }

  const Source& source_;
  const QuantizedRecords& records_;
  std::map<std::string_view, const Entry*> by_name_;
};

}  // namespace

std::vector<AnyTensor> plain_parts(const AnyTensor& x) {
  if (x.dtype() != DType::qfloat) return {x};
  const QuantizedParts parts = parts_of(x).value();
  std::vector<AnyTensor> plain = {parts.packed, parts.scales, parts.zero_points};
  std::erase_if(plain, [](const AnyTensor& part) { return !part.has_value(); });
  return plain;
}

PlainTensors split_quantized(const std::vector<LazyTensor>& tensors) {
  std::set<std::string> taken;
  for (const LazyTensor& x : tensors) taken.insert(x.name);
  PlainTensors plain;
  std::string records;
  for (const LazyTensor& x : tensors) {
    const PackedForm form = x.scheme ? packed_form(*x.scheme, x.shape) : PackedForm{x.dtype, x.shape};
    plain.tensors.push_back({x.name, form.shape, form.dtype});
    if (!x.scheme) continue;
    records += fmt::format(R"({}{}:{{"scheme":"{}","shape":{})", records.empty() ? "" : ",", json_string(x.name),
                           to_string(*x.scheme), to_string(x.shape));
    const auto add_companion = [&](const char* field, DType dtype) {
      std::string free_name = fmt::format("{}.{}", x.name, field);
      while (!taken.insert(free_name).second) free_name += '_';
      records += fmt::format(R"(,"{}":{})", field, json_string(free_name));
      plain.tensors.push_back({std::move(free_name), shape_of_groups("save", *x.scheme, x.shape), dtype});
    };
    const SchemeFormat& format = SchemeFormat::of(*x.scheme);
    if (!format.has_blocks()) add_companion("scale", DType::f32);
    if (!format.symmetric) add_companion("zero_point", DType::i8);
    records += '}';
  }
  if (!records.empty()) {
    plain.description = fmt::format(R"({{"version":{},"tensors":{{{}}}}})", quantization_layout_version, records);
  }
  return plain;
}

void join_quantized(const Source& source, Contents& contents) {
  const auto description = contents.metadata.extract(quantization_key);
  if (!description) return;
  const QuantizedRecords records =
      quantized_records(Source::copy_of(bytes_of(MetadataAccess::bytes(description.mapped())), source.path()));
  const PlainEntries plain(source, contents.entries, records);

  std::vector<Entry> entries;
  entries.reserve(contents.entries.size());
  for (const Entry& entry : contents.entries) {
    const auto record = records.find(entry.info.name);
    if (record == records.end()) {
      entries.push_back(entry);
      continue;
    }
    try {
      entries.push_back(plain.joined(entry, record->second));
      for (const auto& name : {record->second.scale, record->second.zero_point}) {
        if (name) contents.companions.insert(*name);
      }
    } catch (const MemoryError&) {
      throw;
    } catch (const Error& error) {
      TensorInfo info = entry.info;
      info.damaged = true;
      entries.push_back(refused_entry(std::move(info), source, fmt::format("it is quantized, but {}", error.what())));
    }
  }
  std::erase_if(entries, [&](const Entry& entry) { return contents.companions.contains(entry.info.name); });
  contents.entries = std::move(entries);
}

}  // namespace kiln::detail::io
