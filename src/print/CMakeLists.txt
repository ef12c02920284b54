target_sources(kiln PRIVATE
  options.cpp
  print.cpp
)
