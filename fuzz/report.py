"""The tally of a run."""

from __future__ import annotations

from collections import Counter, defaultdict

from fuzz.case import Outcome


def _share(part: int, whole: int) -> str:
    return f"{part} of {whole} ({part / max(whole, 1):.1%})"


class Report:
    def __init__(self) -> None:
        self.rows: defaultdict[tuple[str, str], Counter[str]] = defaultdict(Counter)
        self.step_refusals: Counter[str] = Counter()
        self.case_refusals: Counter[str] = Counter()
        #: By cause.
        self.failures: defaultdict[str, list[Outcome]] = defaultdict(list)

    def add(self, outcome: Outcome) -> None:
        case = outcome.case
        self.rows[case.kind, case.backend].update(
            cases=1,
            refused=int(outcome.refusal is not None),
            failed=int(outcome.failure is not None),
            steps=len(case.steps),
            refused_steps=len(outcome.step_refusals),
            elements=outcome.elements,
            compared=outcome.compared,
            microseconds=int(outcome.seconds * 1e6),
        )
        if case.backend != "none":
            self.step_refusals.update(f"{case.kind}: {reason}" for reason in outcome.step_refusals)
        if outcome.refusal is not None:
            self.case_refusals[f"{case.kind}: {outcome.refusal}"] += 1
        if outcome.failure is not None:
            self.failures[outcome.failure.cause].append(outcome)

    def total(self, computations: bool = True) -> Counter[str]:
        return sum((row for (_, backend), row in self.rows.items() if (backend != "none") == computations), Counter())

    def summary(self, reasons: int) -> str:
        lines = [f"{'kind':<14}{'back end':<13}{'cases':>8}{'refused':>9}{'failed':>8}{'ms each':>9}"]
        for (kind, backend), row in sorted(self.rows.items()):
            each = row["microseconds"] / row["cases"] / 1000
            lines.append(f"{kind:<14}{backend:<13}{row['cases']:>8}{row['refused']:>9}{row['failed']:>8}{each:>9.0f}")
        total, others = self.total(), self.total(computations=False)
        lines.append(f"\n{total['cases']} computation cases, and {others['cases']} others")
        lines.append(f"output elements with a known value: {_share(total['compared'], total['elements'])}")
        for title, counts, share in (
            ("steps", self.step_refusals, _share(total["refused_steps"], total["steps"])),
            ("cases", self.case_refusals, _share(total["refused"], total["cases"])),
        ):
            lines.append(f"{title} refused: {share}")
            lines += [f"{count:>8}  {reason}" for reason, count in counts.most_common(reasons)]
        lines.append(f"failures: {total['failed'] + others['failed']}")
        for cause, outcomes in self.failures.items():
            seeds = ", ".join(str(outcome.case.seed) for outcome in outcomes[:5])
            lines.append(f"{len(outcomes):>8}  {cause} (seeds {seeds})")
        return "\n".join(lines)
