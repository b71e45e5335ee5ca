"""The ways to install libmoe, each used from a folder outside the checkout.

`FromSource` builds the library three times, so ctest leaves it out. It takes the checkout's last commit:

    PYTHONPATH=tests/support python3 tests/api/packages_test.py FromSource
"""

import os
import re
import shlex
import shutil
import sys

from harness import BUILD, ROOT, ProgramTest, main

MODEL = BUILD / "tests/model/tiny.gguf"
GENERATE = ("-m", MODEL, "-p", "Hello", "--raw", "-n", 12, "--temp", 0)
GENERATE_IN_PYTHON = """
import libmoe, sys
assert libmoe.__file__.startswith(sys.prefix)
print(*libmoe.Model(sys.argv[1]).generate("Hello", max_tokens=12, sampling=libmoe.Sampling(temperature=0)), sep="")
"""
PROJECT = """
cmake_minimum_required(VERSION 3.25)
project(client LANGUAGES C CXX)
{}
foreach(library moe moe_static)
    add_executable(client_${{library}} frozen_client.c)
    target_link_libraries(client_${{library}} PRIVATE moe::${{library}} m)
endforeach()
"""


class Packages(ProgramTest):
    def setUp(self):
        super().setUp()
        self.addCleanup(os.chdir, os.getcwd())
        os.chdir(self.folder)

    def shell(self, *words, **variables):
        return self.succeed(*words[1:], program=words[0], CUDAARCHS="86", **variables).stdout

    def build(self, source, *options):
        self.shell("cmake", "-S", source, "-B", source / "build", "-G", "Ninja", *options)
        self.shell("cmake", "--build", source / "build")
        return source / "build"

    def check_project(self, finding, *options):
        source = self.folder / "client"
        source.mkdir()
        shutil.copy(ROOT / "tests/api/frozen_client.c", source)
        (source / "CMakeLists.txt").write_text(PROJECT.format(finding))
        build = self.build(source, *options)
        for library in "moe", "moe_static":
            self.shell(build / f"client_{library}", MODEL)


class Installed(Packages):
    def install(self):
        """It is moved afterwards, since no file may name its prefix."""
        self.shell("cmake", "--install", BUILD, "--prefix", self.folder / "first")
        return (self.folder / "first").rename(self.folder / "prefix")

    def test_a_c_program_through_pkg_config(self):
        prefix = self.install()
        libraries = next(prefix.rglob("libmoe-experts.so.0")).parent
        shutil.copy(prefix / "share/doc/libmoe/examples/layer.c", self.folder)

        def build_and_run(*how):
            flags = self.shell("pkg-config", "--cflags", "--libs", *how, PKG_CONFIG_PATH=f"{libraries}/pkgconfig")
            self.shell("cc", "layer.c", *shlex.split(flags), "-lm", "-o", "layer")
            self.assertIn("192 of 192 values are right", self.shell("./layer", LD_LIBRARY_PATH=str(libraries)))
            return self.shell("readelf", "--dynamic", "layer")

        self.assertIn("[libmoe-experts.so.0]", build_and_run("moe-experts"))
        self.assertNotIn("libmoe", build_and_run("--static", "moe-experts"))

    def test_the_examples_that_the_docs_name_are_there(self):
        manual = self.install() / "share/doc/libmoe"
        named = {name for page in manual.rglob("*.md") for name in re.findall(r"examples/[\w./-]*\w", page.read_text())}
        self.assertIn("examples/layer.c", named)
        self.assertEqual([name for name in named if not (manual / name).exists()], [])

    def test_cmake_projects(self):
        where = f"-DCMAKE_PREFIX_PATH={self.install()}"
        self.check_project("find_package(moe 0.1 REQUIRED)", where)
        examples = shutil.copytree(ROOT / "examples", self.folder / "examples")
        self.assertIn("192 of 192 values are right", self.shell(self.build(examples, where) / "example-layer"))

    def test_the_program_of_the_debian_package(self):
        if not all(map(shutil.which, ("dpkg-shlibdeps", "file"))):
            self.skipTest("a Debian package needs dpkg-dev and file")
        self.shell("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", self.folder)
        package = next(self.folder.glob("libmoe_*.deb"))
        self.assertIn("libhwloc", self.shell("dpkg-deb", "--field", package, "Depends"))
        self.shell("dpkg-deb", "--extract", package, "root")
        self.assertEqual(self.shell("root/usr/bin/moe-run", *GENERATE), self.succeed(*GENERATE).stdout)


class FromSource(Packages):
    def check_python(self, requirement):
        self.shell(sys.executable, "-m", "venv", "venv")
        self.shell("venv/bin/pip", "install", requirement)
        output = self.shell("venv/bin/python", "-I", "-c", GENERATE_IN_PYTHON, MODEL)
        self.assertEqual(output.strip(), self.succeed(*GENERATE).stdout.strip())
        self.assertTrue(list(self.folder.glob("venv/lib/*/site-packages/libmoe/_native.pyi")))

    def test_a_wheel(self):
        self.shell(sys.executable, "-m", "venv", "builder")
        self.shell("builder/bin/pip", "wheel", "--no-deps", ROOT)
        self.check_python(next(self.folder.glob("libmoe-*.whl")))

    def test_a_git_address(self):
        self.check_python(f"git+file://{ROOT}")

    def test_a_subdirectory(self):
        self.check_project(f'add_subdirectory("{ROOT}" libmoe)', "-DCMAKE_BUILD_TYPE=Release")


if __name__ == "__main__":
    main()
