"""How scripts/build chooses a CUDA Toolkit and installs packages, on made-up machines; and the checks of CI."""

import runpy
import sys

from harness import ROOT, ProgramTest, main, run

TOOLKITS = {"11.8": (60, 61, 75, 86), "12.9": (60, 61, 75, 86, 120), "13.0": (75, 86, 120)}


class Scripts(ProgramTest):
    def shell(self, library, commands):
        return run("-c", f"set -euo pipefail; source '{ROOT}/scripts/lib/{library}'; {commands}", program="bash")

    def cuda_options(self, cards, driver, toolkits, on_bus="true"):
        for version in toolkits:
            codes = " ".join(f"sm_{code}" for code in TOOLKITS[version])
            nvcc = self.folder / f"nvcc-{version}"
            nvcc.write_text(f'#!/bin/sh\n[ $1 = --version ] && echo "release {version}, V" || printf "%s\\n" {codes}\n')
            nvcc.chmod(0o755)
        return self.shell(
            "cuda.sh",
            f"""has_nvidia_card() {{ {on_bus}; }}
            nvidia-smi() {{ [[ $# -gt 0 ]] && printf '%s\\n' {cards} || echo '| CUDA Version: {driver}  |'; }}
            candidate_compilers() {{ printf '{self.folder}/nvcc-%s\\n' {" ".join(toolkits)}; }}
            cuda_options""",
        )

    def test_the_toolkit_suits_cards_and_driver(self):
        for cards, driver, version, architectures in (
            ("8.6", "13.0", "13.0", "86"),
            ("8.6 8.6", "12.4", "12.9", "86"),
            ("8.6 6.0", "13.0", "12.9", "60;86"),
            ("12.0 3.5", "13.1", "13.0", "120"),
        ):
            self.assertEqual(
                self.cuda_options(cards, driver, ["11.8", "13.0", "12.9"]).stdout.splitlines(),
                [
                    "-DMOE_CUDA=ON",
                    f"-DCMAKE_CUDA_COMPILER={self.folder}/nvcc-{version}",
                    f"-DCMAKE_CUDA_ARCHITECTURES={architectures}",
                ],
            )

    def test_a_card_is_never_left_unused_in_silence(self):
        for cards, driver, toolkits, advice in (
            ("6.0", "13.0", ["13.0"], "cuda-version=12.9"),
            ("8.6", "12.2", ["13.0", "11.8"], "cuda-version=12.9"),
            ("8.6", "13.0", [], "cuda-version=13.0"),
            ("8.6", "11.8", ["12.9"], "driver is too old"),
            ("5.2", "12.4", ["12.9"], "sm_52"),
            ("", "", ["12.9"], "nvidia-smi lists none"),
        ):
            result = self.cuda_options(cards, driver, toolkits)
            self.assertEqual((result.returncode, result.stdout), (1, ""))
            self.assertIn(advice, result.stderr)
            self.assertIn("-DMOE_CUDA=OFF", result.stderr)

    def test_a_machine_without_a_card_needs_no_options(self):
        result = self.cuda_options("", "", [], on_bus="false")
        self.assertEqual((result.returncode, result.stdout, result.stderr), (0, "", ""))

    def test_plain_cmake_builds_for_every_family_of_cards_that_its_compiler_knows(self):
        script = self.folder / "default.cmake"
        script.write_text(
            f'include({ROOT}/cmake/cuda_architectures.cmake)\nmoe_default_architectures(found)\nmessage("${{found}}")'
        )
        for version, expected in ("12.9", "60-real;61-real;75-real;86-real;120"), ("13.0", "75-real;86-real;120"):
            self.cuda_options("", "", [version])
            result = self.succeed("-P", script, program="cmake", CUDACXX=str(self.folder / f"nvcc-{version}"))
            self.assertEqual(result.stderr.strip(), expected)

    def install(self, manager, user, table):
        return self.shell(
            "packages.sh",
            f"""package_manager() {{ echo {manager}; }}; id() {{ echo {user}; }}
            is_installed() {{ [[ $2 == have* ]]; }}
            sudo() {{ echo "sudo $*"; }}; dnf() {{ echo "dnf $*"; }}
            install_packages '{table}'""",
        ).stderr

    def test_only_missing_packages_are_installed_and_sudo_is_announced(self):
        table = "- have-dev have-devel\nbash shell-dev shell-devel\n- want-dev want-devel"
        self.assertRegex(
            self.install("apt", 1000, table), r"(?s)^Using sudo to install want-dev\n.*recommends want-dev\n$"
        )
        self.assertEqual(self.install("dnf", 0, table), "Installing want-devel\ndnf install -y want-devel\n")
        self.assertEqual(self.install("apt", 1000, "- have-dev have-devel"), "")

    def test_only_listed_skips_pass(self):
        allowed, results = self.folder / "allowed", self.folder / "results.xml"
        allowed.write_text("# A comment\n\nno GPU\n")
        for output, status in ("SKIPPED: no GPU", 0), ("SKIPPED: no GPU\nSKIPPED: no pip", 1), ("", 1):
            case = f'<testcase name="a" status="notrun"><system-out>{output}</system-out></testcase>'
            results.write_text(f'<testsuite><testcase name="b" status="run"/>{case}</testsuite>')
            result = run(ROOT / "scripts/skips.py", allowed, results, program=sys.executable)
            self.assertEqual(result.returncode, status, result.stdout)

    def test_a_folder_may_include_only_lower_layers(self):
        may_include = runpy.run_path(ROOT / "scripts/layers.py")["may_include"]
        self.assertTrue(may_include("libmoe/model", "libmoe/experts"))
        self.assertTrue(may_include("python", "moe"))
        for folder, other in ("core", "cpu"), ("cpu", "gpu"), ("python", "core"), ("moe-run", "tests"):
            self.assertFalse(may_include(folder, other), (folder, other))


if __name__ == "__main__":
    main()
