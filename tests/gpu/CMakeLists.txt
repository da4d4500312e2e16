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
