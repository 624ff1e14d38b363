"""For the benchmark: its medians as an SVG bar chart."""

from typing import NamedTuple

COLOURS = {"ours": "#1a7f37", "uv": "#8250df", "pip": "#8c959f"}


class Row(NamedTuple):
    title: str
    seconds: dict[str, float]


def chart(rows: list[Row]) -> str:
    longest = max(seconds for row in rows for seconds in row.seconds.values())
    shapes, y = (
        ['<text x="10" y="22" font-weight="bold">Seconds until the first job ends</text>'],
        26,
    )
    for row in rows:
        y += 26
        shapes.append(f'<text x="10" y="{y}">{row.title}</text>')
        for tool, seconds in row.seconds.items():
            y += 20
            width = round(500 * seconds / longest)
            shapes.append(
                f'<text x="20" y="{y}">{tool}</text>'
                f'<rect x="60" y="{y - 13}" width="{width}" height="16" fill="{COLOURS[tool]}"/>'
                f'<text x="{66 + width}" y="{y}">{seconds:.1f}</text>'
            )
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="620" height="{y + 14}" '
        'font-family="sans-serif" font-size="13">\n'
        '<rect width="100%" height="100%" fill="white"/>\n' + "\n".join(shapes) + "\n</svg>\n"
    )
