// The tables that `kiln inspect` prints.
#include <fmt/format.h>

#include <algorithm>
#include <concepts>
#include <ostream>

#include "inspection.h"
#include "table.h"
#include "text.h"

namespace kiln::command {
namespace {

constexpr std::size_t brief_columns = 72;

std::string in_brief(const MetadataValue& value) {
  if (value.type() != MetadataType::array) return shortened(escaped(to_string(value)), brief_columns);
  std::string items;
  for (std::size_t i = 0; i < value.size() && items.size() <= 4 * brief_columns; ++i) {
    const char* quote = value.item_type() == MetadataType::string ? "\"" : "";
    items += fmt::format("{}{}{}{}", i == 0 ? "" : ", ", quote, in_brief(value.at(i)), quote);
  }
  return shortened(fmt::format("{} x {} [{}]", grouped(value.size()), to_string(value.item_type()), items),
                   brief_columns);
}

std::string number_text(const Number& number) {
  return std::visit(
      []<class T>(T value) { return fmt::format(fmt::runtime(std::integral<T> ? "{}" : "{:.4g}"), value); }, number);
}

/// A dot is an empty bin, so that a single outlier shows.
std::string sparkline(const Summary::Finite& finite) {
  constexpr const char* bars[] = {"▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
  const auto tallest = static_cast<double>(std::ranges::max(finite.histogram));
  std::string line;
  for (const std::int64_t count : finite.histogram) {
    line += count == 0 ? "·" : bars[std::min(static_cast<int>(8 * static_cast<double>(count) / tallest), 7)];
  }
  return line;
}

std::string type_column(const TensorInfo& described) {
  if (described.scheme) return to_string(*described.scheme);
  if (described.dtype) return to_string(*described.dtype);
  return described.damaged ? "damaged" : escaped(described.stored_type) + " (unsupported)";
}

Row row_of(const InspectedTensor& tensor) {
  const TensorInfo& described = tensor.info;
  Row row = {escaped(described.name), tensor.info.has_shape ? to_string(described.shape) : "?", type_column(described),
             byte_text(static_cast<std::uint64_t>(described.stored_bytes))};
  if (!tensor.summary) return row;

  const auto& [nans, infinities, finite] = *tensor.summary;
  row.insert(row.end(), {finite ? number_text(finite->least) : "-", finite ? number_text(finite->greatest) : "-",
                         finite ? number_text(finite->mean) : "-", grouped(static_cast<std::uint64_t>(nans)),
                         grouped(static_cast<std::uint64_t>(infinities)), finite ? sparkline(*finite) : ""});
  return row;
}

void write_values(std::ostream& out, const char* heading, const std::vector<OnnxValueInfo>& values) {
  if (values.empty()) return;
  std::vector<Row> rows = {{heading, "type"}};
  for (const OnnxValueInfo& value : values)
    rows.push_back({escaped(value.name), printable(to_string(value)), value.is_optional ? "optional" : ""});
  write_table(out << '\n', "<<<", rows);
}

void write_model(std::ostream& out, const OnnxFile& model) {
  std::vector<Row> rows;
  if (!model.producer.empty()) rows.push_back({"producer", shortened(escaped(model.producer), brief_columns)});
  rows.push_back({"IR version", fmt::to_string(model.ir_version)});
  for (const auto& [domain, version] : model.opsets)
    rows.push_back({"opset", fmt::format("{} {}", escaped(domain), version)});
  if (!model.data_files.empty()) rows.push_back({"external data", brief_list(model.data_files)});
  write_table(out << '\n', "<<", rows);

  write_values(out, "input", model.inputs);
  write_values(out, "output", model.outputs);

  rows = {{"operator", "nodes"}};
  for (const OnnxOperatorInfo& used : model.operators) {
    rows.push_back(
        {escaped(used.type), grouped(static_cast<std::uint64_t>(used.count)), used.is_supported ? "" : "unsupported"});
  }
  if (!model.operators.empty()) write_table(out << '\n', "<><", rows);
  if (!model.unsupported.empty()) out << "\nKiln cannot run this model, since it does not support:\n";
  for (const std::string& what : model.unsupported) out << "  " << printable(what) << '\n';
}

}  // namespace

void write_tensors(std::ostream& out, const std::vector<InspectedTensor>& tensors, bool with_stats) {
  std::vector<Row> rows = {{"name", "shape", "dtype", "size"}};
  if (with_stats) rows[0].insert(rows[0].end(), {"min", "max", "mean", "NaN", "inf", "histogram"});
  for (const InspectedTensor& tensor : tensors) rows.push_back(row_of(tensor));
  write_table(out, "<<<>>>>>><", rows);
  if (std::ranges::any_of(tensors, &InspectedTensor::has_summary_of_magnitudes)) {
    out << "\nThe statistics of a complex tensor are those of its magnitudes.\n";
  }
}

void write_listing(std::ostream& out, const Inspection& inspection) {
  out << fmt::format("{}: {}, {}, {}\n", to_string(inspection.file.format()),
                     counted(inspection.tensors.size(), "tensor"), counted(inspection.elements, "element"),
                     byte_text(inspection.bytes));

  if (const Metadata& metadata = inspection.file.metadata(); !metadata.empty()) {
    std::vector<Row> rows = {{"metadata", "value"}};
    for (const auto& [key, value] : metadata) rows.push_back({escaped(key), in_brief(value)});
    write_table(out << '\n', "<<", rows);
  }
  if (inspection.model) write_model(out, *inspection.model);
  if (!inspection.tensors.empty()) write_tensors(out << '\n', inspection.tensors, inspection.with_stats);
}

}  // namespace kiln::command
