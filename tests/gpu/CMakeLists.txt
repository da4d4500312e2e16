set(ptx ${CMAKE_CURRENT_SOURCE_DIR}/add_index.ptx)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${ptx})
file(READ ${ptx} ptx_text)
file(CONFIGURE OUTPUT add_index.inc CONTENT "R\"ptx(${ptx_text})ptx\"\n")

unfrag_add_test(gpu_test SOURCES doctor_test.cc kernel_test.cc
                LIBRARIES unfrag_doctor)
target_include_directories(gpu_test PRIVATE ${CMAKE_CURRENT_BINARY_DIR})

# Where no GPU runs the kernel, it can still be shown to assemble.
find_program(UNFRAG_PTXAS ptxas HINTS ${UNFRAG_CUDA_INCLUDE_DIR}/../bin /usr/local/cuda/bin)
if(UNFRAG_PTXAS)
  add_test(NAME kernel_assembles COMMAND ${UNFRAG_PTXAS} -arch=sm_90 -o add_index.cubin ${ptx})
endif()

add_test(NAME bundle_test COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/bundle_test.sh ${PROJECT_BINARY_DIR})

find_package(Python3 REQUIRED COMPONENTS Interpreter)
add_test(NAME training_test COMMAND Python3::Interpreter -B -m tests.gpu.training_test
         WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})

# Other suites again, on drivers that a GPU's may resemble. The tests left out show that a call
# leaves work pending, which it cannot do where mapping waits; or that several streams settle into
# the same places, which promises.md does not claim there.
function(unfrag_also_test_under settings program)
  string(MAKE_C_IDENTIFIER ${program}_under_${settings} name)
  add_test(NAME ${name} COMMAND ${program} ${ARGN})
  set_property(TEST ${name} PROPERTY ENVIRONMENT UNFRAG_SIM=${settings})
endfunction()
unfrag_also_test_under(vmm_waits=all allocator_test --gtest_brief=1
                       --gtest_filter=-*OutlivesTheWorkThatUsesIt*:*ATrimOnAnotherDevice*:*.WithRoom:*EachStreamRule)
unfrag_also_test_under(vmm_waits=all buffers_test --gtest_brief=1)
unfrag_also_test_under(vmm_waits=yes model_test --operations=200000)
# Most tests fill a device to the last byte, which page tables make impossible.
unfrag_also_test_under(page_tables=4KiB unfrag_tool stress --device sim --steps 5)
