"""scripts/check-gpu on the emulator, with its own packed packages, no network, and the system's packages hidden."""

import os
import re
import shutil

from harness import ROOT, ProgramTest, main, run
from tiny_model import TinyModel

# What a machine with g++ and nvcc has anyway.
COMPILERS_OWN = re.compile(r"(libc6?|libstdc\+\+-\d+|libgcc-\d+|linux-libc|libcrypt|libnsl|libtirpc|.*cu[a-z]+-.*)-dev")
# In a mount namespace of its own, it lays an overlay over /usr, and deletes the listed files there.
HIDE = """
mount -t tmpfs tmpfs "$1" && mkdir "$1/changes" "$1/work" &&
    mount -t overlay overlay -o "lowerdir=/usr,upperdir=$1/changes,workdir=$1/work" /usr &&
    xargs -0 rm -f <"$2" && shift 2 && exec "$@"
"""


class WithPackagesHidden(ProgramTest):
    def setUp(self):
        super().setUp()
        if not (shutil.which("dpkg-query") and shutil.which("nvcc")):
            self.skipTest("it needs Debian's package tools and nvcc")
        installed = self.succeed("--show", "--showformat=${Package}\n", program="dpkg-query").stdout.split()
        hidden = [name for name in installed if re.search(r"-dev$|^pkgconf|^pkg-config|^ninja", name)]
        hidden = [name for name in hidden if not COMPILERS_OWN.fullmatch(name) and name != "dpkg-dev"]
        files = run("--listfiles", *hidden, program="dpkg-query").stdout.splitlines()
        files = [path for path in files if path.startswith("/usr/") and not os.path.isdir(path)]
        (self.folder / "hidden").write_text("\0".join(files))
        (self.folder / "overlay").mkdir()
        if (result := self.hiding("true")).returncode != 0:
            self.skipTest(f"packages cannot be hidden here: {result.stderr}")
        self.packages = self.folder / "packages"
        if (
            result := run("--pack", program=ROOT / "scripts/check-gpu", MOE_GPU_PACKAGES=str(self.packages))
        ).returncode:
            self.assertRegex(result.stderr, "Failed to fetch|Can't find a source")
            self.skipTest("the packages cannot be downloaded")

    def hiding(self, *command, **variables):
        paths = (self.folder / "overlay", self.folder / "hidden")
        return run("--mount", "--net", "sh", "-c", HIDE, "sh", *paths, *command, program="unshare", **variables)

    def check_gpu(self, *arguments, packages):
        """Its exit status and its report."""
        result = self.hiding(
            *(ROOT / "scripts/check-gpu", "--out", self.folder / "out", *arguments),
            MOE_CHECK_EMULATED="1",
            MOE_BUILD_DIR=str(self.folder / f"build-with-{packages.name}"),
            MOE_GPU_PACKAGES=str(packages),
        )
        return result.returncode, (self.folder / "out/report.md").read_text()


class Quick(WithPackagesHidden):
    def test_the_packed_packages_fit_and_are_all_that_the_build_looks_for(self):
        self.assertLess(sum(file.stat().st_size for file in self.packages.iterdir()), 40 << 20)
        status, report = self.check_gpu("configure", packages=self.packages)
        self.assertEqual(status, 0, report)

        status, report = self.check_gpu("configure", packages=self.folder / "none")
        self.assertEqual(status, 1)
        self.assertRegex(report, r"(?s)## Configuring.*FAILED.*Could NOT find PkgConfig")


class Full(WithPackagesHidden):
    def test_every_step_comes_to_a_report(self):
        model = TinyModel().write(self.folder / "model.gguf")
        status, report = self.check_gpu("--model", model, "--seconds", 3000, packages=self.packages)
        print(report)
        self.assertEqual(status, 0)
        for sign in "checks, 0 failed", "median error", "ms in cudaGraphLaunch", "After pinning", "Failures: 0":
            self.assertIn(sign, report)

        status, report = self.check_gpu("kernels", "--seconds", 1, packages=self.packages)
        self.assertEqual(status, 1)
        self.assertRegex(report, "no time left|ran out of time")


if __name__ == "__main__":
    main()
