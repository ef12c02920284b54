"""Runs scripts/check-layers on small made-up checkouts."""

import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

SCRIPT = Path(__file__).resolve().parents[2] / "scripts/check-layers"

INTERFACE = "class Backend {\n  virtual void run() = 0;\n};\n"


def including(*headers: str) -> str:
    return "".join(f"#include {header}\n" if header[0] == "<" else f'#include "{header}"\n' for header in headers)


class CheckLayers(unittest.TestCase):
    def check(self, files: dict[str, str], *expected: str) -> str:
        """Asserts that the findings start as `expected` do, in order, and returns the whole output."""
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "src").mkdir()
            for name, text in files.items():
                Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
                Path(folder, name).write_text(text)
            result = subprocess.run([sys.executable, SCRIPT, folder], capture_output=True, text=True, check=False)
        findings = [line for line in result.stdout.splitlines() if not line.startswith(" ")]
        self.assertEqual((result.returncode, result.stderr), (1 if expected else 0, ""), result.stdout)
        self.assertEqual(len(findings), len(expected), result.stdout)
        for finding, start in zip(findings, expected, strict=True):
            self.assertEqual(finding[: len(start)], start)
        return result.stdout

    def test_includes_that_lead_down_pass(self) -> None:
        self.check(
            {
                "include/kiln/error.h": including("<stdexcept>", "kiln/detail/pool.h"),
                "include/kiln/detail/pool.h": including("kiln/shape.h"),
                "include/kiln/shape.h": "",
                "include/kiln/softmax.h": "",
                "src/platform/file.h": including("kiln/error.h"),
                "src/platform/linux/file.cpp": including("platform/file.h", "<unistd.h>"),
                "src/core/view.h": including("platform/file.h", "kiln/shape.h", "kiln/detail/pool.h", "<fmt/core.h>"),
                "src/core/view.cpp": including("core/view.h") + '// #include "absent.h"\n',
                "src/backend/cpu/simd/vector.h": including("<hwy/highway.h>"),
                "src/io/load.cpp": including("core/view.h", "kiln/softmax.h"),
                "tools/main.cpp": including("<kiln/error.h>", "platform/terminal.h"),
                "tools/platform/terminal.h": "",
                "tools/platform/terminal.cpp": including("platform/terminal.h", "<sys/ioctl.h>"),
                "tools/tests/main_test.cpp": including("<unistd.h>"),
            }
        )

    def test_includes_that_lead_up_or_sideways_fail(self) -> None:
        self.check(
            {
                "src/core/view.cpp": including("<vector>", "ops/sum.h", "../ops/sum.h", "<ops/sum.h>"),
                "src/io/load.cpp": including("print/print.h"),
                "src/unlisted/solve.cpp": including("ops/sum.h"),
                "src/ops/sum.h": "",
                "src/print/print.h": "",
            },
            "src/core/view.cpp:2: layer: ops/sum.h belongs to ops, which is not below core",
            "src/core/view.cpp:3: layer",
            "src/core/view.cpp:4: layer",
            "src/io/load.cpp:1: layer: print/print.h belongs to print",
            "src/unlisted/solve.cpp:1: layer: src/unlisted is not in LAYERS",
        )

    def test_public_headers_have_layers(self) -> None:
        self.check(
            {f"include/kiln/{name}.h": "" for name in ("files", "kiln", "shape", "softmax")}
            | {
                "src/fusion/defer.cpp": including("kiln/softmax.h"),
                "src/io/load.cpp": including("kiln/files.h", "kiln/kiln.h"),
                "src/ops/sum.cpp": including("kiln/files.h"),
                "src/platform/file.h": including("kiln/shape.h"),
            },
            "src/fusion/defer.cpp:1: layer: kiln/softmax.h belongs to ops",
            "src/io/load.cpp:2: layer",
            "src/ops/sum.cpp:1: layer: kiln/files.h belongs to io",
            "src/platform/file.h:1: layer: kiln/shape.h belongs to core",
        )

    def test_public_headers_include_only_the_layers_below_them(self) -> None:
        self.check(
            {
                "include/kiln/files.h": including("kiln/softmax.h"),
                "include/kiln/kiln.h": including("kiln/files.h", "kiln/shape.h"),
                "include/kiln/shape.h": including("kiln/softmax.h"),
                "include/kiln/softmax.h": "",
            },
            "include/kiln/shape.h:1: layer: kiln/softmax.h belongs to ops, which is not below core",
        )

    def test_system_headers_and_libraries_stay_in_their_folders(self) -> None:
        self.check(
            {
                "include/kiln/shape.h": including("<fmt/core.h>"),
                "src/backend/gpu/sort.cpp": including("<hwy/highway.h>"),
                "src/core/view.cpp": including("<sys/mman.h>", "<csignal>", "unistd.h") + " #  include<unistd.h>\n",
                "tools/main.cpp": including("<unistd.h>"),
            },
            "include/kiln/shape.h:1: library",
            "src/backend/gpu/sort.cpp:1: library: <hwy/highway.h> may be included only in src/backend/cpu/",
            "src/core/view.cpp:1: system-header",
            "src/core/view.cpp:2: system-header",
            "src/core/view.cpp:3: missing-header",
            "src/core/view.cpp:4: system-header",
            "tools/main.cpp:1: system-header",
        )

    def test_private_headers_stay_private(self) -> None:
        self.check(
            {
                "include/kiln/shape.h": including("core/view.h"),
                "src/core/view.h": including("platform/linux/descriptor.h"),
                "src/platform/linux/descriptor.h": "",
                "tools/main.cpp": including("core/view.h", "../src/core/view.h"),
            },
            "include/kiln/shape.h:1: private-header",
            "src/core/view.h:1: private-header",
            "tools/main.cpp:1: private-header",
            "tools/main.cpp:2: private-header",
        )

    def test_a_source_and_its_header_are_one_file_in_a_circle(self) -> None:
        output = self.check(
            {f"src/core/{name}.h": "" for name in "abc"}
            | {
                "src/core/a.cpp": including("core/a.h", "core/b.h"),
                "src/core/b.cpp": including("core/b.h", "core/c.h"),
                "src/core/c.cpp": including("core/a.h"),
            },
            "src/core/a.cpp:2: circle: src/core/a -> src/core/b -> src/core/c -> src/core/a",
        )
        self.assertIn("src/core/c.cpp:1 includes core/a.h", output)

    def test_an_inline_part_may_include_only_the_header_of_its_own_source(self) -> None:
        files = {
            "src/backend/kernels.h": "",
            "src/backend/kernels.cpp": including("backend/kernels.h", "backend/row-inl.h"),
            "src/backend/row-inl.h": including("backend/span-inl.h"),
            "src/backend/span-inl.h": including("backend/kernels.h"),
        }
        self.check(files)
        self.check(
            files
            | {"src/backend/row-inl.h": including("backend/a.h"), "src/backend/a.h": including("backend/kernels.h")},
            "src/backend/a.h:1: circle",
        )

    def test_public_headers_form_no_circle(self) -> None:
        self.check(
            {"include/kiln/a.h": including("kiln/b.h"), "include/kiln/b.h": including("kiln/a.h")},
            "include/kiln/a.h:1: circle",
        )

    def test_a_folder_answers_for_its_subfolders(self) -> None:
        self.check(
            {
                "src/io/npz/inner/a.h": including("io/zip/b.h"),
                "src/io/npz/c.h": "",
                "src/io/zip/b.h": "",
                "src/io/zip/d.h": including("io/npz/c.h"),
            },
            "src/io/npz/inner/a.h:1: circle: src/io/npz/ -> src/io/zip/ -> src/io/npz/",
        )

    def test_only_a_factory_includes_the_implementations_of_its_folder(self) -> None:
        files = {"src/backend/backend.h": INTERFACE, "src/backend/cpu/cpu.h": including("backend/backend.h")}
        choice = including("backend/backend.h", "backend/cpu/cpu.h")
        self.check(files | {"src/backend/backend.cpp": choice, "src/backend/devices.cpp": choice})
        self.check(files | {"src/backend/trace.h": choice}, "src/backend/cpu/cpu.h:1: circle: src/backend/cpu/ ->")
        self.check(
            files | {"src/backend/backend.h": "void run();\n", "src/backend/backend.cpp": choice},
            "src/backend/backend.cpp:2: circle: src/backend/backend -> src/backend/cpu/cpu ->",
            "src/backend/backend.cpp:2: circle: src/backend/ -> src/backend/cpu/ ->",
        )

    def test_a_factory_may_not_close_a_circle_with_a_neighbouring_folder(self) -> None:
        self.check(
            {
                "src/ops/a/a.cpp": including("ops/b/y.h"),
                "src/ops/a/x.h": "",
                "src/ops/b/b.cpp": including("ops/a/x.h"),
                "src/ops/b/y.h": "",
            },
            "src/ops/a/a.cpp:1: circle: src/ops/a/ -> src/ops/b/ -> src/ops/a/",
        )


if __name__ == "__main__":
    unittest.main()
