import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "scripts/check_layers.py"
LAYERS = """
tw_layer(support LIBRARIES fmt::fmt)
tw_layer(runtime USES support)
tw_layer(ir USES support)
tw_layer(codegen
         USES ir LIBRARIES runtime)
"""
HEADERS = ["src/support/a.h", "src/runtime/a.h", "src/runtime/core/b.h", "src/ir/a.h"]
PUBLIC_HEADERS = ["include/tilewright/error.h", "include/tilewright/kernel.h"]


@pytest.mark.parametrize(
    ("source", "header", "complaint"),
    [
        ("codegen/x.cc", '"support/a.h"', None),
        ("codegen/x.cc", "<llvm/IR/Module.h>", None),
        ("runtime/core/x.c", '"b.h"', None),
        ("ir/x.cc", '"tilewright/error.h"', None),
        ("support/x.h", '"ir/a.h"', "x.h:1: includes ir/a.h, but support may not use ir"),
        ("ir/x.cc", '"../runtime/a.h"', "ir may not use runtime"),
        ("codegen/x.cc", "<runtime/a.h>", "codegen may not use runtime"),
        ("ir/x.cc", '"tilewright/kernel.h"', "ir may not use api"),
        ("ir/x.cc", "<llvm/IR/Module.h>", "only codegen"),
        ("runtime/core/x.c", '"support/a.h"', "nothing else of ours"),
        ("runtime/x.cc", "<sys/prctl.h>", "only os_linux.c may use <sys/prctl.h>"),
        ("runtime/core/os_linux.c", "<sys/prctl.h>", None),
        ("stray/x.cc", "<vector>", "no tw_layer line"),
    ],
)
def test_an_include_is_judged(tmp_path, source, header, complaint):
    files = dict.fromkeys(HEADERS + PUBLIC_HEADERS, "")
    files |= {"CMakeLists.txt": LAYERS, f"src/{source}": f"#include {header}\n"}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    result = subprocess.run([sys.executable, SCRIPT, tmp_path], capture_output=True, text=True)
    if complaint is None:
        assert (result.returncode, result.stderr) == (0, "")
    else:
        assert result.returncode == 1
        assert complaint in result.stderr
