"""Reruns every experiment and benchmark, each in its own process."""

import argparse
import subprocess
import sys
import time
from pathlib import Path

HERE = Path(__file__).parent

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", type=Path, required=True, help="laid out as docs/benchmarks.md says")
parser.add_argument("--only", default="", help="run the scripts whose path holds this text")
options = parser.parse_args()

failed = []
for script in sorted(HERE.rglob("*.py")):
    name, source = str(script.relative_to(HERE)), script.read_text(encoding="utf-8")
    is_command = "ArgumentParser" in source or "__main__" in source
    if script.samefile(__file__) or not is_command or options.only not in name:
        continue
    print(f"\n=== {name}", flush=True)
    arguments = ["--data", options.data] if '"--data"' in source else []
    start = time.perf_counter()
    if subprocess.run([sys.executable, script, *arguments]).returncode:
        failed.append(name)
    print(f"{name} took {time.perf_counter() - start:.0f} s", flush=True)
if failed:
    raise SystemExit(f"failed: {', '.join(failed)}")
