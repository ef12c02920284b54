target_sources(kiln PRIVATE
  element_text.cpp
  pattern.cpp
  pattern_cache.cpp
  pattern_solver.cpp
)
