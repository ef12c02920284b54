target_sources(kiln PRIVATE
  backward.cpp
  graph.cpp
)
