"""Where the checkout, the build under test and its LLVM are."""

import re
import shutil
from pathlib import Path

ROOT = Path(__file__).parents[2]
BUILD = Path(shutil.which("quant-opt")).parents[1]
CACHE = dict(re.findall(r"^(\w+):\w+=(.*)$", (BUILD / "CMakeCache.txt").read_text(), re.M))
LLVM = Path(CACHE["MLIR_DIR"]).parents[2]
