target_sources(kiln PRIVATE
  defer.cpp
  expression.cpp
  lowering.cpp
  reduce.cpp
  sharing.cpp
)
