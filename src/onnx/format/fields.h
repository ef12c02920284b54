// Reading the fields of a protobuf message. protozero only asserts that a field has the wire type that is asked for.
#pragma once

#include <cstdint>
#include <protozero/pbf_reader.hpp>
#include <string>
#include <vector>

namespace kiln::onnx {

using Message = protozero::pbf_reader;
using Wire = protozero::pbf_wire_type;

inline Message& expect(Message& message, Wire wire) {
  if (message.wire_type() != wire) throw protozero::unknown_pbf_wire_type_exception();
  return message;
}

inline std::int64_t integer_field(Message& message) { return expect(message, Wire::varint).get_int64(); }
inline float float_field(Message& message) { return expect(message, Wire::fixed32).get_float(); }
inline std::string string_field(Message& message) { return expect(message, Wire::length_delimited).get_string(); }
inline Message message_field(Message& message) { return expect(message, Wire::length_delimited).get_message(); }

// A repeated number may be packed or not, whatever the schema says.

inline void append_field(Message& message, std::vector<std::int64_t>& values) {
  if (message.wire_type() != Wire::length_delimited) return values.push_back(integer_field(message));
  for (const std::int64_t value : message.get_packed_int64()) values.push_back(value);
}

inline void append_field(Message& message, std::vector<float>& values) {
  if (message.wire_type() != Wire::length_delimited) return values.push_back(float_field(message));
  for (const float value : message.get_packed_float()) values.push_back(value);
}

inline void append_field(Message& message, std::vector<double>& values) {
  if (message.wire_type() != Wire::length_delimited)
    return values.push_back(expect(message, Wire::fixed64).get_double());
  for (const double value : message.get_packed_double()) values.push_back(value);
}

}  // namespace kiln::onnx
