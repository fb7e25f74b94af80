"""The benchmark's figures as a table and a chart."""

import statistics
from collections import defaultdict

COLD = "Cold build and push, s"
CHECKED = "Cold build, checks and push, s"
PIN = "A small pin changed, s"
EDIT = "The app edited, s"
VERIFIED = "The app edited and verified, s"
OWN_START = "The job's own start, s"
UNCHANGED = "Nothing changed, with its report, s"
MEMORY = "Peak memory of a cold build, MB"
SIZE = "Size, GB"
STEP = "First step on an empty node, s"
FETCHED = "Fetched by then, MB"
CASES = [STEP, FETCHED, SIZE, COLD, CHECKED, PIN, EDIT, VERIFIED, OWN_START, UNCHANGED, MEMORY]


def shown(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


class Figures:
    def __init__(self, builders: list[str]) -> None:
        self.builders = builders
        self.cases: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))

    def add(self, case: str, builder: str, value: float) -> None:
        self.cases[case][builder].append(value)

    def table(self) -> str:
        """A cell has the figure of each round."""
        lines = ["| | " + " | ".join(self.builders) + " |", "|---" * (len(self.builders) + 1) + "|"]
        for case in CASES:
            values = self.cases[case]
            cells = ["; ".join(dict.fromkeys(shown(value) for value in values[name])) for name in self.builders]
            lines.append(f"| {case} | " + " | ".join(cells) + " |")
        return "\n".join(lines)

    def chart(self) -> str:
        parts = []
        y = 0
        for case in (STEP, FETCHED, COLD, SIZE):
            means = {name: statistics.mean(values) for name, values in self.cases[case].items() if values}
            parts.append(f'<text x="10" y="{y + 24}" font-weight="bold">{case}</text>')
            y += 34
            for name, value in sorted(means.items(), key=lambda pair: pair[1]):
                width = round(340 * value / max(means.values()))
                colour = "#1a7f5a" if name.startswith("imgforge") else "#8c959f"
                parts.append(f'<text x="10" y="{y + 15}">{name}</text>')
                parts.append(f'<rect x="210" y="{y}" width="{width}" height="20" fill="{colour}"/>')
                parts.append(f'<text x="{216 + width}" y="{y + 15}">{shown(value)}</text>')
                y += 26
        style = f'width="610" height="{y + 8}" font-family="sans-serif" font-size="14"'
        head = f'<svg xmlns="http://www.w3.org/2000/svg" {style}>'
        return "\n".join([head, '<rect width="100%" height="100%" fill="white"/>', *parts, "</svg>\n"])
