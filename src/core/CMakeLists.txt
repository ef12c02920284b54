target_sources(kiln PRIVATE
  allocator.cpp
  axes.cpp
  block.cpp
  block_cache.cpp
  counters.cpp
  device.cpp
  dtype.cpp
  element_text.cpp
  half.cpp
  layout.cpp
  pattern.cpp
  pattern_cache.cpp
  pattern_solver.cpp
  scheme.cpp
  shape.cpp
  view.cpp
)
