"""Draws the two removals and the result from the demo's output.

Usage: ./demo | python3 tests/demo/picture.py >docs/demo.svg
"""

from __future__ import annotations

import re
import sys
from html import escape

KEPT = re.compile(r"==> (Stock|With|Result)|.*\$ condor_rm |.* -> |.* bystanders ended$")
CHARACTER, LINE, MARGIN = 7.9, 16, 12  # in pixels


def colour(line: str) -> str:
    if line.startswith("==>"):
        return "#79c0ff"
    if found := re.search(r"(\d+) of the job's processes left", line):
        return "#ff7b72" if int(found[1]) else "#7ee787"
    return "#e6edf3"


def picture(lines: list[str]) -> str:
    width, height = round(max(map(len, lines)) * CHARACTER) + 2 * MARGIN, len(lines) * LINE + 2 * MARGIN
    texts = (
        f'<text x="{MARGIN}" y="{MARGIN + number * LINE - 4}" fill="{colour(line)}" xml:space="preserve">'
        f"{escape(line, quote=False)}</text>"
        for number, line in enumerate(lines, 1)
    )
    svg = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" '
        'font-family="Menlo, Consolas, DejaVu Sans Mono, monospace" font-size="13">'
    )
    return "\n".join([svg, '<rect width="100%" height="100%" rx="6" fill="#0d1117"/>', *texts, "</svg>"])


if __name__ == "__main__":
    kept = list(filter(KEPT.match, sys.stdin.read().splitlines()))
    if "==> Result" not in kept:
        sys.exit("picture: the demo did not reach its result")
    print(picture(kept))
