"""Printers of Markdown tables, as docs/performance.md has them."""


def head(*titles: str) -> None:
    print()
    row(*titles)
    print("|" + "---|" * len(titles))


def row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def ms(seconds: float) -> str:
    value = seconds * 1000
    return f"{value:,.{0 if value >= 10 else 1 if value >= 1 else 2}f} ms"
