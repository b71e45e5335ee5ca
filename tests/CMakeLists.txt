find_package(doctest REQUIRED)
find_package(Python3 3.9 REQUIRED COMPONENTS Interpreter)

moe_library(moe_test_numbers SOURCES support/numbers.cpp PUBLIC moe_core)
moe_library(moe_test_support SOURCES support/main.cpp support/files.cpp PUBLIC moe_test_numbers doctest::doctest)
target_compile_definitions(moe_test_support PRIVATE MOE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

# moe_test(NAME SOURCES ... LINK ... [SUITES ...] [LABELS ...]): a doctest program.
# Each of SUITES becomes a ctest entry of its own, so that its skip shows; one more entry runs the other cases.
# The label "full" keeps a test for `scripts/test --full`, which also repeats those labelled "kernels" under ASan and
# UBSan, and those labelled "threads" under TSan.
add_custom_target(kernel_tests)
add_custom_target(thread_tests)
function(moe_test name)
    cmake_parse_arguments(arg "" "" "SOURCES;LINK;SUITES;LABELS" ${ARGN})
    add_executable(test_${name} ${arg_SOURCES})
    target_link_libraries(test_${name} PRIVATE moe_test_support ${arg_LINK})
    moe_configure(test_${name})
    target_compile_options(test_${name} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O1>)
    list(JOIN arg_SUITES "," suites)
    add_test(NAME ${name} COMMAND test_${name} $<$<BOOL:${suites}>:--test-suite-exclude=${suites}>)
    set(entries ${name})
    foreach(suite ${arg_SUITES})
        add_test(NAME ${name}.${suite} COMMAND test_${name} --test-suite=${suite})
        list(APPEND entries ${name}.${suite})
    endforeach()
    set_tests_properties(${entries} PROPERTIES SKIP_RETURN_CODE 77 LABELS "${arg_LABELS}")
    if("kernels" IN_LIST arg_LABELS)
        add_dependencies(kernel_tests test_${name})
    endif()
    if("threads" IN_LIST arg_LABELS)
        add_dependencies(thread_tests test_${name})
    endif()
endfunction()

# program_test(NAME SCRIPT [CASES ...] [LABELS ...] [PYTHON interpreter]): some or all cases of SCRIPT_test.py.
function(program_test name script)
    cmake_parse_arguments(arg "" "PYTHON" "CASES;LABELS" ${ARGN})
    cmake_path(GET CMAKE_CURRENT_SOURCE_DIR FILENAME folder)
    if(NOT arg_PYTHON)
        set(arg_PYTHON ${Python3_EXECUTABLE})
    endif()
    add_test(NAME ${folder}.${name} COMMAND ${arg_PYTHON} -B ${CMAKE_CURRENT_SOURCE_DIR}/${script}_test.py ${arg_CASES})
    set(modules ${PROJECT_SOURCE_DIR}/tests/support:${PROJECT_SOURCE_DIR}/tests/program:${PROJECT_BINARY_DIR}/python)
    set_tests_properties(${folder}.${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 3600 LABELS "${arg_LABELS}"
        ENVIRONMENT "MOE_BUILD_DIR=${PROJECT_BINARY_DIR};PYTHONPATH=${modules}")
endfunction()

# moe_skipped_test(NAME REASON): a ctest entry that shows as skipped.
function(moe_skipped_test name reason)
    add_test(NAME ${name} COMMAND ${CMAKE_COMMAND} -E echo "SKIPPED: ${reason}")
    set_tests_properties(${name} PROPERTIES SKIP_REGULAR_EXPRESSION "SKIPPED")
endfunction()

foreach(part core operations cpu placement emulator gpu experts model api)
    add_subdirectory(${part})
endforeach()
if(MOE_PROGRAM)
    foreach(part text serving hub program server llama python fuzz released)
        add_subdirectory(${part})
    endforeach()
endif()
