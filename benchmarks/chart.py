"""The README's chart: each case's speed over its fastest peer."""


def draw(results, path):
    """`results` holds (case name, contender, peer, ratio)."""
    from matplotlib.figure import Figure

    rows = [row for row in reversed(results) if row[1] == "treadle"]
    figure = Figure(figsize=(7.5, 0.26 * len(rows) + 0.9), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh([name for name, *_ in rows], [ratio for *_, ratio in rows], color="#3b6ea5")
    axes.bar_label(bars, [f"{ratio:.2f}× {peer}" for *_, peer, ratio in rows], padding=3, fontsize=8)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xlabel="speed of compile() over the fastest peer", xlim=(0, 1.3 * max(ratio for *_, ratio in rows)))
    axes.margins(y=0.01)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)
