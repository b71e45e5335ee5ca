find_package(nlohmann_json REQUIRED)
find_package(Boost 1.74 REQUIRED CONFIG)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
pkg_check_modules(libedit REQUIRED IMPORTED_TARGET libedit)

# Everything but the GPU backend, so that the tests can link the same program to the emulated one.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(moe_program OBJECT ${sources})
target_link_libraries(moe_program
    PUBLIC moe_serving
    PRIVATE Boost::headers nlohmann_json::nlohmann_json OpenSSL::Crypto PkgConfig::libedit)
target_compile_definitions(moe_program PRIVATE MOE_VERSION="${PROJECT_VERSION}")
moe_configure(moe_program)
# Nothing here is hot, and the parsers are slow to optimise.
target_compile_options(moe_program PRIVATE -O1)

add_executable(moe-run)
target_link_libraries(moe-run PRIVATE moe_program moe_serving moe_runtime moe_planning moe_gpu)
set_target_properties(moe-run PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
if(MOE_INSTALL)
    install(TARGETS moe-run)
endif()
