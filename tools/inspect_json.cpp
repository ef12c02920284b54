// The output of `kiln inspect --json`.
#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <cmath>
#include <ostream>

#include "inspection.h"
#include "text.h"

namespace kiln::command {
namespace {

using Json = nlohmann::json;

Json json_of(const Number& number) {
  // JSON has no numbers for these. Python's float() and JavaScript's Number() read the strings.
  if (const double* real = std::get_if<double>(&number); real != nullptr && !std::isfinite(*real)) {
    return std::isnan(*real) ? "NaN" : *real > 0 ? "Infinity" : "-Infinity";
  }
  return std::visit([](auto value) { return Json(value); }, number);
}

Json json_of(const MetadataValue& value) {
  switch (value.type()) {
    case MetadataType::string:
      return value.as<std::string>();
    case MetadataType::boolean:
      return value.as<bool>();
    case MetadataType::f32:
    case MetadataType::f64:
      return json_of(Number(value.as<double>()));
    case MetadataType::u64:
      return value.as<std::uint64_t>();
    case MetadataType::array: {
      Json items = Json::array();
      for (std::size_t i = 0; i < value.size(); ++i) items.push_back(json_of(value.at(i)));
      return items;
    }
    default:
      return value.as<std::int64_t>();
  }
}

Json json_of(const Summary& summary) {
  const auto& finite = summary.finite;
  return {{"nan", summary.nans},
          {"inf", summary.infinities},
          {"min", finite ? json_of(finite->least) : Json()},
          {"max", finite ? json_of(finite->greatest) : Json()},
          {"mean", finite ? Json(finite->mean) : Json()},
          {"histogram", finite ? Json(finite->histogram) : Json()}};
}

Json json_of(const InspectedTensor& tensor, bool with_stats) {
  const TensorInfo& described = tensor.info;
  const Json shape = std::vector<std::int64_t>(described.shape.begin(), described.shape.end());
  Json json = {{"name", described.name},
               {"shape", tensor.info.has_shape ? shape : Json()},
               {"dtype", described.dtype ? Json(to_string(*described.dtype)) : Json()},
               {"stored_type", described.stored_type},
               {"bytes", described.stored_bytes}};
  if (described.scheme) json["scheme"] = to_string(*described.scheme);
  if (!is_utf8(described.name)) {
    std::string hex;
    for (const char byte : described.name) hex += fmt::format("{:02x}", static_cast<unsigned char>(byte));
    json["name_hex"] = hex;
  }
  if (with_stats) json["stats"] = tensor.summary ? json_of(*tensor.summary) : Json();
  if (tensor.has_summary_of_magnitudes()) json["stats"]["of"] = "magnitudes";
  return json;
}

Json json_of(const OnnxValueInfo& value) {
  Json shape;
  if (value.shape) {
    shape = Json::array();
    for (const OnnxSize& size : *value.shape)
      shape.push_back(size.value ? Json(*size.value) : size.name.empty() ? Json() : Json(size.name));
  }
  return {{"name", value.name},
          {"shape", shape},
          {"dtype", value.dtype ? Json(to_string(*value.dtype)) : Json()},
          {"stored_type", value.stored_type},
          {"sequence", value.is_sequence},
          {"optional", value.is_optional}};
}

Json json_of(const OnnxFile& model) {
  Json json = {{"ir_version", model.ir_version}, {"producer", model.producer},      {"opsets", model.opsets},
               {"data_files", model.data_files}, {"inputs", Json::array()},         {"outputs", Json::array()},
               {"operators", Json::array()},     {"unsupported", model.unsupported}};
  for (const OnnxValueInfo& input : model.inputs) json["inputs"].push_back(json_of(input));
  for (const OnnxValueInfo& output : model.outputs) json["outputs"].push_back(json_of(output));
  for (const OnnxOperatorInfo& used : model.operators)
    json["operators"].push_back({{"type", used.type}, {"count", used.count}, {"supported", used.is_supported}});
  return json;
}

}  // namespace

void write_json(std::ostream& out, const Inspection& inspection) {
  Json json = {{"format", to_string(inspection.file.format())},
               {"elements", inspection.elements},
               {"bytes", inspection.bytes},
               {"metadata", Json::object()},
               {"tensors", Json::array()}};
  for (const auto& [key, value] : inspection.file.metadata()) json["metadata"][key] = json_of(value);
  for (const InspectedTensor& tensor : inspection.tensors) {
    json["tensors"].push_back(json_of(tensor, inspection.with_stats));
  }
  if (inspection.model) json["model"] = json_of(*inspection.model);
  // In ASCII, no character of a name can act on a terminal.
  out << json.dump(2, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace) << '\n';
}

}  // namespace kiln::command
