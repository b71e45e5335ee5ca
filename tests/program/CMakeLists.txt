# program_test(NAME SCRIPT [CASES ...] [LABELS ...]): some or all cases of SCRIPT_test.py.
function(program_test name script)
    cmake_parse_arguments(arg "" "" "CASES;LABELS" ${ARGN})
    add_test(NAME program.${name}
        COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/${script}_test.py ${arg_CASES})
    set_tests_properties(program.${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 3600 LABELS "${arg_LABELS}"
        ENVIRONMENT MOE_BUILD_DIR=${PROJECT_BINARY_DIR})
endfunction()

foreach(script bad_input commands layouts numa ollama scripts sources)
    program_test(${script} ${script})
endforeach()

# The quick tests install llama.cpp and download the model, which two tests must not do at once.
foreach(script parity real_model)
    program_test(${script} ${script} CASES Quick)
    program_test(${script}.full ${script} CASES Full LABELS full)
endforeach()
set_tests_properties(program.parity.full PROPERTIES DEPENDS program.parity)
set_tests_properties(program.real_model.full PROPERTIES DEPENDS "program.parity;program.real_model")

program_test(checkpoints checkpoints CASES Absurd)
program_test(checkpoints.full checkpoints CASES Random Real LABELS full)
set_tests_properties(program.checkpoints.full PROPERTIES DEPENDS program.parity)

program_test(plan plan CASES Placements)
program_test(plan.big_models plan CASES BigModels)
set_tests_properties(program.plan.big_models PROPERTIES DEPENDS program.parity)

program_test(routes runtime CASES Routes)
program_test(routes.real runtime CASES RealRoutes)
program_test(schedule runtime CASES Schedule)
program_test(cache_types runtime CASES CacheTypes)
set_tests_properties(program.cache_types PROPERTIES DEPENDS program.parity)

add_executable(unpack_blocks unpack_blocks.cpp)
target_link_libraries(unpack_blocks PRIVATE moe_core)
moe_configure(unpack_blocks)
program_test(formats formats)

add_executable(without_mbind without_mbind.cpp)
moe_configure(without_mbind)

if(TARGET moe-run-emulated)
    program_test(plan.emulated plan CASES Emulated)
    program_test(runtime runtime CASES Emulated)
    program_test(runtime.full runtime CASES Full LABELS full)
    program_test(hybrid hybrid CASES Quick)
    foreach(type f32 q4_k_m)
        program_test(hybrid.${type} hybrid CASES Full.test_${type} LABELS full)
        set_tests_properties(program.hybrid.${type} PROPERTIES DEPENDS program.parity)
    endforeach()
else()
    moe_skipped_test(program.hybrid "the CUDA emulator needs the CUDA Toolkit and Boost.Context")
endif()
