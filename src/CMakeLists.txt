# Fusion must never change a result, so the compiler may not contract a multiplication and an addition. The other two
# flags change no value; without them loops that hold a comparison or a square root are not vectorized.
target_compile_options(kiln PRIVATE -ffp-contract=off -fno-math-errno -fno-trapping-math)

foreach(layer IN ITEMS core backend fusion autodiff ops print)
  add_subdirectory(${layer})
endforeach()
