#include "io/common/metadata.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <ostream>

#include "core/dtype/dtype.h"
#include "core/dtype/element_text.h"
#include "core/fail.h"
#include "io/common/json.h"

namespace kiln {
namespace {

/// In the order of `MetadataType`.
constexpr std::array<std::optional<DType>, 13> metadata_dtypes = {
    DType::u8,      DType::i8,    DType::u16,   DType::i16, DType::u32, DType::i32, DType::f32,
    DType::boolean, std::nullopt, std::nullopt, DType::u64, DType::i64, DType::f64};

detail::Scalar metadata_number(const std::string& bytes, DType dtype) {
  detail::Bits bits;
  std::memcpy(bits.bytes, bytes.data(), bytes.size());
  return detail::load_scalar(bits.bytes, dtype);
}

}  // namespace

std::optional<DType> detail::dtype_for(MetadataType type) { return metadata_dtypes.at(static_cast<std::size_t>(type)); }

std::string to_string(MetadataType type) {
  if (const std::optional<DType> dtype = detail::dtype_for(type)) return to_string(*dtype);
  return type == MetadataType::string ? "string" : "array";
}

MetadataValue::MetadataValue(DType dtype, bool array)
    : item_type_(static_cast<MetadataType>(std::ranges::find(metadata_dtypes, std::optional(dtype)) -
                                           metadata_dtypes.begin())),
      array_(array) {}

MetadataValue::MetadataValue(std::vector<std::string> strings) : array_(true), strings_(std::move(strings)) {}

MetadataValue MetadataValue::nested(std::vector<MetadataValue> arrays) {
  for (const MetadataValue& item : arrays) {
    if (!item.array_) detail::fail<TypeError>("nested: an item is of type {}, not an array", item.type());
  }
  MetadataValue value;
  value.item_type_ = MetadataType::array;
  value.array_ = true;
  value.arrays_ = std::move(arrays);
  return value;
}

std::size_t MetadataValue::size() const {
  if (!array_) detail::fail<TypeError>("metadata: the value is of type {}, not an array", type());
  const std::optional<DType> dtype = detail::dtype_for(item_type_);
  if (dtype) return bytes_.size() / static_cast<std::size_t>(detail::element_size(*dtype));
  return item_type_ == MetadataType::string ? strings_.size() : arrays_.size();
}

MetadataValue MetadataValue::at(std::size_t index) const {
  if (index >= size()) detail::fail<IndexError>("metadata: index {} is out of range for {} items", index, size());
  if (const std::optional<DType> dtype = detail::dtype_for(item_type_)) {
    const auto width = static_cast<std::size_t>(detail::element_size(*dtype));
    return detail::MetadataAccess::numbers(*dtype, /*array=*/false, bytes_.substr(index * width, width));
  }
  if (item_type_ == MetadataType::string) return strings_[index];
  return arrays_[index];
}

bool MetadataValue::operator==(const MetadataValue& other) const = default;

void MetadataValue::read_number(DType target, void* destination) const {
  const std::optional<DType> dtype = detail::dtype_for(type());
  if (!dtype || (kind_of(*dtype) != kind_of(target) && (kind_of(*dtype) != Int || kind_of(target) != Float))) {
    detail::fail<TypeError>("metadata: a value of type {} cannot be read as {}", type(), target);
  }
  const detail::Scalar number = metadata_number(bytes_, *dtype);
  const detail::Bits bits = detail::to_bits(number, target);
  const auto overflows = [&] {
    return std::isinf(detail::load_scalar(bits.bytes, target).as<double>()) && !std::isinf(number.as<double>());
  };
  if (kind_of(target) == Int ? detail::compare_to_range(number, target) != 0 : overflows()) {
    detail::fail<ValueError>("metadata: {} does not fit in {}", number, target);
  }
  std::memcpy(destination, bits.bytes, static_cast<std::size_t>(detail::element_size(target)));
}

const std::string& MetadataValue::text() const {
  if (type() != MetadataType::string) {
    detail::fail<TypeError>("metadata: the value is of type {}, not a string; to_string gives its text", type());
  }
  return bytes_;
}

std::string to_string(const MetadataValue& value) {
  const std::string& bytes = detail::MetadataAccess::bytes(value);
  if (value.type() == MetadataType::string) return bytes;
  if (const std::optional<DType> dtype = detail::dtype_for(value.type())) {
    return detail::element_text(metadata_number(bytes, *dtype), *dtype);
  }
  std::string text = "[";
  for (std::size_t i = 0; i < value.size(); ++i) {
    if (i > 0) text += ", ";
    const std::string item = to_string(value.at(i));
    text += value.item_type() == MetadataType::string ? detail::io::json_string(item) : item;
  }
  return text + "]";
}

std::ostream& operator<<(std::ostream& stream, const MetadataValue& value) { return stream << to_string(value); }

}  // namespace kiln
