"""Runs one timed row, and judges each of our spellings by the fastest peer and by the core's limit."""

from dataclasses import replace
from operator import attrgetter

from scoreboard import onnx_peers, torch_peers
from scoreboard.host import Tier
from scoreboard.measure import Contender, Timing, checked, interleave
from scoreboard.report import Line
from scoreboard.rows import Race, Row

ENOUGH_OF_THE_LIMIT = 0.9
UNITS = {"GOP/s": 1e9, "GB/s": 1e9, "tokens/s": 1}

_seconds = attrgetter("seconds")


def judge(row: Row, tier: Tier, rounds: int) -> list[Line]:
    race = row.race(tier)
    if row.on_amx and "amx-tile" in tier.target.features:
        row = replace(row, ratio_to_reach=row.on_amx)

    def prepared(contender: Contender) -> Timing:
        return checked(replace(contender, check=contender.check or race.check), torch_peers.as_array)

    ours, peers = list(map(prepared, race.ours)), list(map(prepared, race.peers))
    limits = list(map(checked, race.limits))
    interleave(rounds, ours + limits, peers)

    uncapped = [
        peer for peer in peers if tier.peer_caps and peer.contender.name.startswith(onnx_peers.LIBRARY)
    ]
    fair = [peer for peer in peers if peer.is_right and peer not in uncapped]
    fastest, limit = min(fair, key=_seconds, default=None), min(limits, key=_seconds, default=None)

    for timing in ours:
        _show(race, timing, "lanewise ")
    for timing in sorted(peers, key=_seconds):
        _show(race, timing, note="can't be capped, so doesn't count" if timing in uncapped else "")
    if limit:
        _show(race, limit)
    return [_line(row, race, timing, fastest, limit) for timing in ours]


def _rate(race: Race, timing: Timing) -> str:
    return f"{race.work / timing.seconds / UNITS[race.unit]:.1f} {race.unit}"


def _show(race: Race, timing: Timing, prefix: str = "", note: str = "") -> None:
    figures = timing.failure or f"{timing.seconds * 1e3:9.4f} ms {_rate(race, timing):>16}"
    note = note if timing.failure or timing.is_right else "WRONG RESULT"
    print(f"  {prefix + timing.contender.name:<50}{figures}  {note}".rstrip())


def _line(row: Row, race: Race, ours: Timing, peer: Timing | None, limit: Timing | None) -> Line:
    is_first = ours.contender.name == race.ours[0].name
    cells = {"Workload": row.name if is_first else f"{row.name}, as {ours.contender.name}"}
    if not ours.is_right:
        return Line.failure(cells)
    ratio = peer.seconds / ours.seconds if peer else 0.0
    share = limit.seconds / ours.seconds if limit and limit.is_right else 0.0
    cells |= {
        "lanewise": _rate(race, ours),
        "Fastest exact peer": f"{_rate(race, peer)}, {peer.contender.name}" if peer else "none",
        "Ratio": f"{ratio:.2f}" if ratio else "",
        "To reach": str(row.ratio_to_reach or ""),
        "Of the limit": f"{share:.0%}" if share else "",
    }
    if row.ratio_to_reach is None:
        return Line(cells, holds=None)
    return Line(cells, holds=ratio >= row.ratio_to_reach or share >= ENOUGH_OF_THE_LIMIT)
