target_sources(kiln PRIVATE
  element_stream.cpp
  entry.cpp
  errors.cpp
  json.cpp
  metadata.cpp
  sink.cpp
  source.cpp
  tensor_file.cpp
)
