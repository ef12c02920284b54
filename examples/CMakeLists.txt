# A copy of this folder builds on its own against an installed Kiln.
cmake_minimum_required(VERSION 3.22)
project(kiln_examples LANGUAGES CXX)

if(PROJECT_IS_TOP_LEVEL)
  find_package(kiln REQUIRED)
endif()
find_package(CLI11 REQUIRED)
find_package(fmt REQUIRED)
find_package(ICU REQUIRED COMPONENTS i18n uc)
find_package(nlohmann_json REQUIRED)
find_package(Threads REQUIRED)
find_package(ZLIB REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(kiln_codecs REQUIRED IMPORTED_TARGET libexif libjpeg libpng)
pkg_check_modules(kiln_sound QUIET IMPORTED_TARGET sndfile soxr)

# add_example(NAME LIBRARY...)
function(add_example name)
  add_executable(${name} ${name}.cpp)
  target_link_libraries(${name} PRIVATE ${ARGN} CLI11::CLI11 fmt::fmt)
  # The work is in the libraries, and CLI11 takes twice as long to compile with optimization.
  target_compile_options(${name} PRIVATE -O0)
endfunction()

add_library(kiln_datasets STATIC datasets/fashion_mnist.cpp datasets/idx.cpp)
target_include_directories(kiln_datasets PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(kiln_datasets PUBLIC kiln::kiln PRIVATE fmt::fmt ZLIB::ZLIB)

add_library(kiln_training STATIC training.cpp)
target_link_libraries(kiln_training PUBLIC kiln_datasets PRIVATE fmt::fmt)

if(TARGET kiln::linalg)
  add_example(curve_fit kiln::linalg)
  if(KILN_BUILD_TESTS)
    add_test(NAME Examples.CurveFitFindsTheTrueParameters COMMAND curve_fit)
  endif()
endif()
add_example(fashion_cnn kiln_training)
add_example(fashion_mlp kiln_training)
if(TARGET kiln::mpi)
  add_example(fashion_distributed kiln::mpi kiln_training)
endif()

add_library(kiln_models STATIC models/cache.cpp models/config.cpp models/gpt2.cpp models/llama.cpp
  models/llama_adapter.cpp models/llama_gguf.cpp models/llama_transformers.cpp models/minilm.cpp models/projections.cpp
  models/resnet.cpp models/rope_scaling.cpp models/whisper.cpp)
target_include_directories(kiln_models PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(kiln_models PUBLIC kiln::kiln nlohmann_json::nlohmann_json PRIVATE fmt::fmt)

add_library(kiln_text STATIC text/byte_pairs.cpp text/chat_format.cpp text/generation.cpp text/pre_tokenizer.cpp
  text/tokenizer_config.cpp text/training_text.cpp text/unicode.cpp text/vocabulary.cpp text/word_pieces.cpp)
target_link_libraries(kiln_text PUBLIC kiln_models ICU::i18n ICU::uc PRIVATE fmt::fmt)

add_library(kiln_images STATIC images/image.cpp)
target_link_libraries(kiln_images PUBLIC kiln_models PkgConfig::kiln_codecs PRIVATE fmt::fmt)

add_library(kiln_fine_tuning STATIC fine_tuning.cpp)
target_link_libraries(kiln_fine_tuning PUBLIC kiln_text PRIVATE fmt::fmt)

add_example(gpt2 kiln_text)
add_example(llama kiln_text)
add_example(lora kiln_fine_tuning)
add_example(minilm kiln_text)
add_example(resnet kiln_images)

if(kiln_sound_FOUND)
  add_library(kiln_audio STATIC audio/sound_file.cpp audio/spectrogram.cpp audio/token_rules.cpp audio/transcription.cpp)
  target_link_libraries(kiln_audio PUBLIC kiln_text PkgConfig::kiln_sound PRIVATE fmt::fmt)
  add_example(whisper kiln_audio Threads::Threads)
else()
  message(NOTICE "The whisper example is left out: it needs libsndfile and libsoxr (libsndfile1-dev, libsoxr-dev)")
endif()

if(KILN_BUILD_TESTS)
  find_package(GTest REQUIRED CONFIG)
  include(GoogleTest)
  add_executable(datasets_test datasets/datasets_test.cpp)
  target_link_libraries(datasets_test PRIVATE kiln_datasets GTest::gmock_main ZLIB::ZLIB)
  gtest_discover_tests(datasets_test DISCOVERY_MODE PRE_TEST)

  add_executable(models_test tests/chat_test.cpp tests/images_test.cpp tests/llama_test.cpp tests/networks_test.cpp
    tests/text_test.cpp tests/training_text_test.cpp)
  target_include_directories(models_test PRIVATE ${kiln_SOURCE_DIR}/src)  # For the counters of bytes copied.
  target_link_libraries(models_test PRIVATE kiln_fine_tuning kiln_images GTest::gmock_main)
  if(TARGET kiln_audio)
    target_sources(models_test PRIVATE tests/audio_test.cpp tests/whisper_test.cpp)
    target_link_libraries(models_test PRIVATE kiln_audio)
  endif()
  target_compile_options(models_test PRIVATE -O0)
  kiln_unity_build(models_test 8)
  gtest_discover_tests(models_test DISCOVERY_MODE PRE_TEST)

  add_executable(tokenize EXCLUDE_FROM_ALL tests/tokenize.cpp)
  target_link_libraries(tokenize PRIVATE kiln_text)
  target_compile_options(tokenize PRIVATE -O0)
  add_executable(onnx_gradients EXCLUDE_FROM_ALL tests/onnx_gradients.cpp)
  target_link_libraries(onnx_gradients PRIVATE kiln::onnx)
endif()
