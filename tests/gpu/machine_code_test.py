"""bench/kernel_counts.py must see faults that are planted in compiled code."""

import os
import shutil
import sys

from harness import KEPT, ROOT, ProgramTest, main

sys.path.insert(0, str(ROOT / "bench"))
from kernel_counts import faults_of  # noqa: E402
from machine_code import loads_between_waits, read_library  # noqa: E402

SOURCE = """
__device__ int full_table[4] = {1, 2, 3, 4};
__device__ int other_table[4] TABLE_VALUES;

__global__ void __launch_bounds__(1024, BLOCKS) sum_columns(const int* values, int rounds, int* sums) {
    int own[48] = {full_table[threadIdx.x % 4], other_table[threadIdx.x % 4]};
    for (int round = 0; round < rounds; ++round) {
        for (int index = 0; index < 48; ++index) {
            own[index] = own[index] * own[(index + 7) % 48] + values[round];
        }
    }
    for (int index = 0; index < 48; ++index) {
        sums[index * 1024 + threadIdx.x] = own[index];
    }
}

__global__ void chase(const int* next, int rounds, int* end) {
    int index = threadIdx.x;
    #pragma unroll 1
    for (int round = 0; round < rounds; ++round) {
        index = next[next[next[index]]];
    }
    *end = index;
}

__global__ void take_either(const int* values, int rounds, int* marks) {
    #pragma unroll 1
    for (int round = 0; round < rounds; ++round) {
        if (values[round] > 0) {
            _Pragma("unroll") for (int index = 0; index < 20; ++index) marks[2 * index + 1] = rounds;
        } else {
            _Pragma("unroll") for (int index = 0; index < 30; ++index) marks[2 * index] = round;
        }
    }
}
"""


class MachineCode(ProgramTest):
    def compile(self, table_values, blocks):
        os.environ["PATH"] += f":{KEPT}/cuda-12/bin"
        if not all(map(shutil.which, ("nvcc", "cuobjdump", "nvdisasm"))):
            self.skipTest("nvcc, cuobjdump or nvdisasm is missing; scripts/check-cuda-12 installs them")
        source = self.folder / "planted.cu"
        source.write_text(SOURCE.replace("TABLE_VALUES", table_values).replace("BLOCKS", str(blocks)))
        self.succeed("-arch=sm_80", "-c", source, "-o", self.folder / "planted.o", program="nvcc")
        return read_library(self.folder / "planted.o")[80]

    def test_sound_code_has_no_faults_and_its_waits_are_counted(self):
        program = self.compile("= {0, 0, 0, 1}", 1)
        self.assertEqual(faults_of(program), [])
        self.assertEqual([loads_between_waits(loop) for loop in program.named("chase")[0].loops()], [[4, 4, 4]])

    def test_the_longest_round_of_a_loop_takes_one_side_of_a_branch(self):
        (kernel,) = self.compile("= {0, 0, 0, 1}", 1).named("take_either")
        way = kernel.longest_round(max(kernel.loop_ranges(), key=len))
        self.assertEqual(sum(each.opcode.startswith("STG") for each in way), 30)

    def test_a_spill_and_an_empty_table_are_found(self):
        spill, table = faults_of(self.compile("", 2))
        self.assertRegex(spill, r"sum_columns.* spills \d+ bytes")
        self.assertEqual(table, "other_table is empty")


if __name__ == "__main__":
    main()
