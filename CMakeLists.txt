# The CPU kernels, as one library that Python loads by ctypes. pyproject.toml says what happens
# where it cannot be built.
cmake_minimum_required(VERSION 3.19)
project(jaxrc LANGUAGES CXX)

option(JAXRC_STRICT "Treat warnings as errors" OFF)
option(JAXRC_SANITIZE "Check addresses and undefined behaviour" OFF)

if(NOT XLA_HEADERS)
  find_package(Python REQUIRED COMPONENTS Interpreter)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c
            "import importlib.metadata as m; print(m.distribution('jaxlib').locate_file('jaxlib/include'))"
    OUTPUT_VARIABLE XLA_HEADERS OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
endif()

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_FLAGS_RELEASE -O2)
# Vectors are also read number by number. Nothing here assumes that numbers are finite.
add_compile_options(-Wall -Wextra -fno-strict-aliasing -fno-math-errno -ffp-contract=fast)
if(JAXRC_STRICT)
  add_compile_options(-Werror)
endif()
if(JAXRC_SANITIZE)
  # The last keeps fused multiply-adds, on which the accuracy of tanh relies.
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all -g1 -O1
                      -fexpensive-optimizations)
  add_link_options(-fsanitize=address,undefined)
endif()

set(SOURCE jaxrc/kernels/cpu)
add_library(kernels MODULE ${SOURCE}/ffi.cc ${SOURCE}/pool.cc)
target_include_directories(kernels SYSTEM PRIVATE ${XLA_HEADERS})
set_target_properties(kernels PROPERTIES PREFIX "" OUTPUT_NAME libjaxrc_cpu SUFFIX .so)
find_package(Threads REQUIRED)
target_link_libraries(kernels PRIVATE Threads::Threads)

function(add_instruction_set name)
  add_library(${name} OBJECT ${SOURCE}/kernels.cc)
  target_compile_definitions(${name} PRIVATE JAXRC_SET=${name})
  target_compile_options(${name} PRIVATE ${ARGN})
  target_link_libraries(kernels PRIVATE ${name})
endfunction()

# The narrowest comes first: of the standard library's templates, the linker keeps the first copy.
add_instruction_set(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  target_compile_definitions(kernels PRIVATE JAXRC_X86)
  add_instruction_set(avx2 -mavx2 -mfma)
  add_instruction_set(avx512 -mavx2 -mfma -mavx512f -mavx512dq -mavx512vl)
endif()

install(TARGETS kernels DESTINATION jaxrc/kernels)
