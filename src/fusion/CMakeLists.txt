target_sources(kiln PRIVATE
  copy_on_write.cpp
  expression.cpp
  lowering.cpp
  record.cpp
  reduce.cpp
  retention.cpp
  run.cpp
  tiny.cpp
)
