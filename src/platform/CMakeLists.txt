target_sources(kiln PRIVATE
  control_group.cpp
  file_access.cpp
  floating_point_mode.cpp
  fork.cpp
)
