find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
    OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(moe_python NB_SUPPRESS_WARNINGS native/experts.cpp native/model.cpp native/module.cpp native/placement.cpp)
target_link_libraries(moe_python PRIVATE moe::moe_static)
moe_configure(moe_python)
moe_exports(moe_python ${CMAKE_CURRENT_SOURCE_DIR}/native/exports.map)
set_target_properties(moe_python PROPERTIES OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY libmoe)
install(TARGETS moe_python DESTINATION libmoe COMPONENT python EXCLUDE_FROM_ALL)

# So that this folder of the build can go on PYTHONPATH.
file(GLOB modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} libmoe/*.py)
foreach(module ${modules})
    configure_file(${module} ${module} COPYONLY)
endforeach()
