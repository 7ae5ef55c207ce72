"""Draw the steady-state speeds of one workload from compare.py's JSON.

python benchmarks/chart.py results.json imagenet docs/speed.svg
"""

import argparse
import json
from html import escape
from pathlib import Path

WIDTH, ROW, NAMES, LONGEST_BAR = 640, 26, 180, 400


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("results", type=Path)
    parser.add_argument("workload")
    parser.add_argument("picture", type=Path)
    options = parser.parse_args()
    loaders = json.loads(options.results.read_bytes())["results"][options.workload]
    speeds = sorted(((figures["samples_per_s"]["median"], name) for name, figures in loaders.items()), reverse=True)

    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{ROW * (len(speeds) + 2)}" '
        'font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="{NAMES}" y="{ROW - 6}">{escape(options.workload)}: samples a second</text>',
    ]
    for row, (speed, name) in enumerate(speeds, 1):
        top, length = row * ROW + 6, round(LONGEST_BAR * speed / speeds[0][0])
        colour = "#d9480f" if name == "runflat" else "#adb5bd"
        lines += [
            f'<text x="{NAMES - 8}" y="{top + 14}" text-anchor="end">{escape(name)}</text>',
            f'<rect x="{NAMES}" y="{top}" width="{length}" height="{ROW - 6}" fill="{colour}"/>',
            f'<text x="{NAMES + length + 6}" y="{top + 14}">{speed:,.0f}</text>',
        ]
    options.picture.write_text("\n".join([*lines, "</svg>", ""]))


if __name__ == "__main__":
    main()
