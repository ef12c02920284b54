target_sources(kiln PRIVATE
  backward.cpp
  curvature.cpp
  graph.cpp
)
