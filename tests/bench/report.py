"""Prints figures as they arrive, and the table of targets at the end."""


def number(value):
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


class Report:
    def __init__(self):
        self.rows = []

    def note(self, text):
        print(f"  {text}", flush=True)

    def load(self, name, connections, result):
        self.note(
            f"{name}, {connections} at once: {number(result['rate'])} a second, "
            f"p50 {number(result['p50'] * 1e3)} ms, p99 {number(result['p99'] * 1e3)} ms, "
            f"CPU {number(result['cpu'] * 1e6)} µs a request"
        )

    def compare(self, measure, ours, peer, theirs, at_least=None, at_most=None):
        """A row of the table. The bound is on ours divided by theirs."""
        ratio = ours / theirs
        met = ratio >= at_least if at_least else ratio <= at_most
        target = f"≥ {at_least}" if at_least else f"≤ {at_most}"
        cells = measure, number(ours), peer, number(theirs), number(ratio), target
        self.rows.append((*cells, "met" if met else "MISSED"))

    def print_table(self):
        rows = [("Measure", "chit", "Beside", "Theirs", "Ratio", "Target", ""), *self.rows]
        widths = [max(map(len, column)) for column in zip(*rows)]
        rows.insert(1, ["-" * width for width in widths])
        print()
        for row in rows:
            print("|", " | ".join(cell.ljust(width) for cell, width in zip(row, widths)), "|")
