# Gives a target the project's include root, warnings and sanitizers.
function(moe_configure target)
    target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)
    target_compile_features(${target} PUBLIC cxx_std_20)
    set(flags -Wall -Wextra -Wshadow)
    if(MOE_WERROR AND NOT MOE_SANITIZE) # Sanitizers make GCC warn of faults that are not there.
        list(APPEND flags -Werror)
    endif()
    if(MOE_SANITIZE)
        list(APPEND flags -fsanitize=${MOE_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
        target_link_options(${target} PUBLIC -fsanitize=${MOE_SANITIZE})
    endif()
    target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:C,CXX>:${flags}>")
endfunction()

# Compiles a target's sources in groups, so that they read the standard headers only once. Names in anonymous namespaces
# must therefore be unique within the target.
function(moe_unity target)
    set_target_properties(${target} PROPERTIES UNITY_BUILD ${MOE_UNITY} UNITY_BUILD_BATCH_SIZE 32)
    get_target_property(kernels ${target} SOURCES)
    list(FILTER kernels INCLUDE REGEX "[.]cu$")
    set_source_files_properties(${kernels} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
endfunction()

# moe_library(NAME SOURCES ... PUBLIC ... PRIVATE ...): one static part of the project and what it links.
function(moe_library name)
    cmake_parse_arguments(arg "" "" "SOURCES;PUBLIC;PRIVATE" ${ARGN})
    add_library(${name} STATIC ${arg_SOURCES})
    set_target_properties(${name} PROPERTIES POSITION_INDEPENDENT_CODE ON)
    target_link_libraries(${name} PUBLIC ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
    moe_configure(${name})
    moe_unity(${name})
endfunction()
