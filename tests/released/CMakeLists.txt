program_test(released released)
