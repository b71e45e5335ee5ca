"""Fails if a test has skipped for a reason that is not on a list: skips.py LIST RESULTS.xml...

The results are those of `ctest --output-junit`. A test gives each of its reasons on a line that begins "SKIPPED:".
"""

import re
import sys
from pathlib import Path
from xml.etree import ElementTree


def skips_in(results: Path) -> list[tuple[str, str]]:
    """Each test that did not run, with each of its reasons."""
    skips = []
    for case in ElementTree.parse(results).iter("testcase"):
        if case.get("status") not in ("run", "fail"):
            reasons = re.findall(r"^SKIPPED: (.*)", case.findtext("system-out", ""), re.MULTILINE)
            skips += [(case.get("name", ""), reason) for reason in dict.fromkeys(reasons or ["it gives no reason"])]
    return skips


def main(allowed: Path, *results: Path) -> int:
    patterns = [line for line in allowed.read_text().splitlines() if line and not line.startswith("#")]
    status = 0
    for name, reason in (skip for each in results for skip in skips_in(each)):
        is_allowed = any(re.search(pattern, reason) for pattern in patterns)
        print(f"{name} skipped{'' if is_allowed else f', which {allowed} does not allow'}: {reason}")
        status |= not is_allowed
    return status


if __name__ == "__main__":
    sys.exit(main(*map(Path, sys.argv[1:])))
