"""The cost model's regret: how much longer a kernel takes than with the best candidate that was timed."""

import random
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

import lanewise as lw
from lanewise.plan.schedule import Decisions
from scoreboard.data import aligned
from scoreboard.host import Tier
from scoreboard.measure import Call, Contender, agrees, race
from scoreboard.report import Line
from scoreboard.unforeseen_inputs import INPUTS
from scoreboard.unforeseen_rows import Unforeseen

CHEAPEST, AT_RANDOM = 5, 3  # rivals that are timed, for each decision
WEIGHTY = 0.1  # of the dearest decision's cycles; a lighter one isn't questioned
FEWER_ROUNDS = 5  # times; there are many candidates
GOALS = {50: 0.05, 95: 0.30}  # by percentile


def rivals(decisions: Decisions) -> Iterator[str]:
    """Lines of a schedule, each of which changes one decision."""
    dearest = max((chosen.cycles for chosen, _ in decisions.made), default=0)
    for number, (chosen, candidates) in enumerate(decisions.made):
        by_cost = dict.fromkeys(each.label for each in sorted(candidates, key=lambda each: each.cycles))
        labels = [label for label in by_cost if label != chosen.label]
        others = random.Random(0).sample(labels[CHEAPEST:], min(AT_RANDOM, len(labels[CHEAPEST:])))
        if chosen.cycles >= WEIGHTY * dearest:
            yield from (f"{number}: {label}" for label in (*labels[:CHEAPEST], *others))


def _regret(row: Unforeseen, tier: Tier, rounds: int) -> tuple[float, Line]:
    inputs, kernel = INPUTS[row.kernel], lw.jit(row.kernel, target=tier.target, threads=1)
    arguments = inputs.make(*row.sizes)
    given = [lw.constant(each) if at in inputs.weights else each for at, each in enumerate(arguments)]
    out, check = aligned(kernel(*given)), partial(agrees, expected=row.kernel(*arguments))

    def forced(line: str) -> Call:
        return partial(kernel._forcing(schedule=line), *given, out=out)

    lines = ["", *rivals(kernel._specialisations[0].build.backend.decisions)]
    contenders = (Contender(line or "chosen", partial(forced, line), check) for line in lines)
    seconds = race(max(rounds // FEWER_ROUNDS, 1), *contenders)
    regret, best = seconds[0] / min(seconds) - 1, lines[np.argmin(seconds)]
    cells = {"Workload": row.name, "Timed": str(len(lines)), "Regret": f"{regret:.0%}", "The best": best}
    print("  " + "; ".join(cells.values()))
    return regret, Line(cells, None)


def regret_lines(rows: Sequence[Unforeseen], tier: Tier, rounds: int) -> list[Line]:
    regrets, lines = zip(*(_regret(row, tier, rounds) for row in rows), strict=True)
    found = {share: np.percentile(regrets, share) for share in GOALS}
    return [
        *lines,
        *(
            Line(
                {"Workload": f"{share}% are within", "Regret": f"{found[share]:.0%}"},
                bool(found[share] <= goal),
            )
            for share, goal in GOALS.items()
        ),
    ]
