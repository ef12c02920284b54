target_sources(kiln PRIVATE
  clipping.cpp
  optimizer_state.cpp
  optimizers.cpp
  schedules.cpp
)
