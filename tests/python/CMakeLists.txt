if(NOT MOE_PYTHON)
    moe_skipped_test(python "MOE_PYTHON is off")
    return()
endif()

find_package(Python REQUIRED COMPONENTS Interpreter)
foreach(script experts model)
    program_test(${script} ${script} PYTHON ${Python_EXECUTABLE})
    set_tests_properties(python.${script} PROPERTIES DEPENDS program.parity)
endforeach()

program_test(answers answers PYTHON ${Python_EXECUTABLE} CASES Tiny)
program_test(answers.granite answers PYTHON ${Python_EXECUTABLE} CASES Granite)
set_tests_properties(python.answers.granite PROPERTIES DEPENDS program.real_model)

# Both install torch, which they must not do at once.
program_test(torch.full torch PYTHON ${Python_EXECUTABLE} LABELS full)
set_tests_properties(python.torch.full PROPERTIES DEPENDS program.checkpoints.full)
