# A copy of this folder builds on its own against an installed Kiln.
cmake_minimum_required(VERSION 3.22)
project(kiln_examples LANGUAGES CXX)

if(PROJECT_IS_TOP_LEVEL)
  find_package(kiln REQUIRED)
endif()
find_package(CLI11 REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(ZLIB REQUIRED)

add_library(kiln_datasets STATIC datasets/fashion_mnist.cpp datasets/idx.cpp)
target_include_directories(kiln_datasets PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(kiln_datasets PUBLIC kiln::kiln PRIVATE fmt::fmt ZLIB::ZLIB)

add_library(kiln_training STATIC training.cpp)
target_link_libraries(kiln_training PUBLIC kiln_datasets PRIVATE fmt::fmt)

foreach(example IN ITEMS fashion_cnn fashion_mlp)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE kiln_training CLI11::CLI11 fmt::fmt)
endforeach()

add_library(kiln_models STATIC models/config.cpp models/gpt2.cpp models/layers.cpp models/minilm.cpp models/resnet.cpp)
target_include_directories(kiln_models PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(kiln_models PUBLIC kiln::kiln nlohmann_json::nlohmann_json PRIVATE fmt::fmt)

if(KILN_BUILD_TESTS)
  find_package(GTest REQUIRED CONFIG)
  include(GoogleTest)
  add_executable(datasets_test datasets/datasets_test.cpp)
  target_link_libraries(datasets_test PRIVATE kiln_datasets GTest::gmock_main ZLIB::ZLIB)
  gtest_discover_tests(datasets_test DISCOVERY_MODE PRE_TEST)
endif()
