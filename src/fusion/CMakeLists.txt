target_sources(kiln PRIVATE
  complex.cpp
  copy_on_write.cpp
  draws.cpp
  evaluation.cpp
  expression.cpp
  listing.cpp
  lowering.cpp
  record.cpp
  reduce.cpp
  retention.cpp
  tiny.cpp
)
