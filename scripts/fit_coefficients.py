"""Derive the constants of lanewise.mathlib, and write them to its coefficients.py.

Usage: make coefficients
"""

import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import mpmath as mp
import numpy as np

OUTPUT = Path(__file__).parents[1] / "src/lanewise/mathlib/coefficients.py"
TYPES = (np.float32, np.float64)
POINTS = 400
INVERSE_TURN_BITS = 1200  # enough for the largest float64
ERF_SQUARINGS = 2
LANCZOS_G = 6.024680040776729583740234375  # the one that Python's math.gamma has

mp.mp.prec = 200


@dataclass(frozen=True)
class Fit:
    """A polynomial for `function` that makes the largest `weight` times error least."""

    name: str
    meaning: str
    function: Callable
    weight: Callable  # what one unit of error in the polynomial does to the result, relatively
    range: tuple[float, float]
    terms: tuple[int, int]  # for float32 and float64; 0 where the type doesn't use it


def of_root(function):
    return lambda square: function(mp.sqrt(square))


def odds_root(a):
    return (mp.erf(a) / mp.erfc(a) / (a * 2 / mp.sqrt(mp.pi))) ** (mp.mpf(1) / 2**ERF_SQUARINGS)


def scaled_erfc(a):
    return mp.erfc(a) * mp.exp(a**2) * (1 + 2 * a)


# Each range has some slack, since the reduction that leads to it rounds.
FITS = (
    Fit(
        "EXP",
        "exp(r) = 1 + r * P(r)",
        lambda r: mp.expm1(r) / r,
        lambda r: r / mp.exp(r),
        (-0.3467, 0.3467),
        (5, 11),
    ),
    Fit(
        "EXP2",
        "2**r = 1 + r * P(r)",
        lambda r: (2**r - 1) / r,
        lambda r: r / 2**r,
        (-0.5001, 0.5001),
        (5, 11),
    ),
    Fit(
        "COTH",
        "r / tanh(r) = 1 + r**2 * P(r**2)",
        of_root(lambda r: (r / mp.tanh(r) - 1) / r**2),
        lambda square: square,
        (0, 0.1734**2),
        (2, 5),
    ),
    Fit(
        "ERF",
        f"erf(a) / erfc(a) = 2 / sqrt(pi) * a * (1 + a * P(a)) ** {2**ERF_SQUARINGS}",
        lambda a: (odds_root(a) - 1) / a,
        lambda a: a * 2**ERF_SQUARINGS * mp.erfc(a) / odds_root(a),
        (0, 4),
        (10, 0),
    ),
    Fit(
        "ERF_NEAR",
        "erf(a) = a + a * P(a**2)",
        of_root(lambda a: mp.erf(a) / a - 1),
        of_root(lambda a: a / mp.erf(a)),
        (0, 1),
        (0, 12),
    ),
    Fit(
        "ERF_FAR",
        "erfc(1 + d) = P(d) ** -8",
        lambda d: mp.erfc(1 + d) ** -0.125,
        lambda d: 8 * mp.erfc(1 + d) ** 1.125 / mp.erf(1 + d),
        (0, 5),
        (0, 19),
    ),
    Fit(
        "LOG",
        "2 * atanh(s) = 2 * s + s**3 * P(s**2)",
        of_root(lambda s: 2 * (mp.atanh(s) - s) / s**3),
        lambda square: square / 2,
        (0, 0.1716**2),
        (3, 7),
    ),
    Fit(
        "PRECISE_LOG",
        "3 * atanh(s) = 3 * s + s**3 + s**5 * P(s**2)",
        of_root(lambda s: (3 * mp.atanh(s) - 3 * s - s**3) / s**5),
        lambda square: square**2 / 3,
        (0, 0.1716**2),
        (3, 8),
    ),
    Fit(
        "SIN",
        "sin(r) = r + r**3 * P(r**2)",
        of_root(lambda r: (mp.sin(r) - r) / r**3),
        of_root(lambda r: r**3 / mp.sin(r)),
        (0, 0.787**2),
        (3, 6),
    ),
    Fit(
        "COS",
        "cos(r) = 1 + r**2 * P(r**2)",
        of_root(lambda r: (mp.cos(r) - 1) / r**2),
        of_root(lambda r: r**2 / mp.cos(r)),
        (0, 0.787**2),
        (4, 7),
    ),
    Fit(
        "COT",
        "r / tan(r) = 1 + r**2 * P(r**2)",
        of_root(lambda r: (r / mp.tan(r) - 1) / r**2),
        of_root(lambda r: r * mp.tan(r)),
        (0, 0.787**2),
        (4, 9),
    ),
    Fit(
        "ASIN",
        "asin(s) = s + s**3 * P(s**2)",
        of_root(lambda s: (mp.asin(s) - s) / s**3),
        of_root(lambda s: s**3 / mp.asin(s)),
        (0, 0.25),
        (5, 12),
    ),
    Fit(
        "ATAN",
        "atan(t) = t + t**3 * P(t**2)",
        of_root(lambda t: (mp.atan(t) - t) / t**3),
        of_root(lambda t: t**3 / mp.atan(t)),
        (0, 1),
        (8, 19),
    ),
    Fit(
        "EXPM1",
        "expm1(r) = r + r**2 * P(r)",
        lambda r: (mp.expm1(r) - r) / r**2,
        lambda r: r**2 / mp.expm1(r),
        (-0.3467, 0.3467),
        (5, 11),
    ),
    Fit(
        "SINH",
        "sinh(r) = r + r**3 * P(r**2)",
        of_root(lambda r: (mp.sinh(r) - r) / r**3),
        lambda square: square,
        (0, 0.3467**2),
        (3, 5),
    ),
    Fit(
        "COSH",
        "cosh(r) = 1 + r**2 * P(r**2)",
        of_root(lambda r: (mp.cosh(r) - 1) / r**2),
        lambda square: square,
        (0, 0.3467**2),
        (3, 6),
    ),
    Fit("ROUGH_CBRT", "cbrt(t) = P(t)", mp.cbrt, lambda t: 1 / mp.cbrt(t), (0.35, 2.85), (5, 5)),
    Fit(
        "CBRT",
        "cbrt(1 + d) = 1 + d * P(d)",
        lambda d: (mp.cbrt(1 + d) - 1) / d,
        lambda d: d,
        (-0.015, 0.04),
        (4, 9),
    ),
    Fit(
        "ERFC",
        "erfc(a) = exp(-a**2) / (1 + 2 * a) * (1 + P((a - 4) / (a + 4)))",
        lambda t: scaled_erfc(4 * (1 + t) / (1 - t)) - 1,
        lambda t: mp.mpf(1),
        (-0.78, 0.75),
        (12, 21),
    ),
)

# Name, meaning, value, and for each type the bits in every piece but the last.
SPLITS = (
    ("LN2", "log(2)", mp.ln2, ((15,), (41,))),
    ("HALF_PI", "pi / 2", mp.pi / 2, ((10, 10, 10, 10), (30, 30, 30))),
    ("ATANH_TO_LOG2", "2 / (3 * log(2))", 2 / (3 * mp.ln2), ((12,), (26,))),
    ("LOG2_TO_LOG10", "log10(2)", mp.log10(2), ((12,), (26,))),
    ("RIGHT_ANGLE", "pi / 2", mp.pi / 2, ((24,), (53,))),
)


def minimax(basis, wanted):
    """Lawson's method: least squares, reweighted by the error until its peaks are level."""
    orthogonal, triangle = np.linalg.qr(basis)
    emphasis = np.ones(len(wanted))
    for _ in range(100):
        root = np.sqrt(emphasis)
        solution = np.linalg.lstsq(orthogonal * root[:, None], wanted * root)[0]
        emphasis *= np.abs(orthogonal @ solution - wanted)
        emphasis = emphasis / emphasis.max() + 1e-12
    return np.linalg.solve(triangle, solution)


def polynomial(fit, kind, terms):
    """Its coefficients, lowest first, and its largest error.

    They are rounded one at a time, and the rest are fitted again to make up for each rounding.
    """
    low, high = fit.range
    angles = (np.arange(POINTS) + 0.5) * np.pi / POINTS
    points = [mp.mpf(point) for point in (low + high) / 2 + (high - low) / 2 * np.cos(angles)]
    basis = np.array([[fit.weight(x) * x**power for power in range(terms)] for x in points])
    wanted = np.array([fit.weight(x) * fit.function(x) for x in points])
    coefficients = np.array([mp.mpf(0)] * terms)
    for settled in range(len(coefficients)):
        for _ in range(3):  # the solver works in float64, so refine on the exact residual
            residual = (wanted - basis @ coefficients).astype(float)
            coefficients[settled:] += minimax(basis[:, settled:].astype(float), residual)
        coefficients[settled] = mp.mpf(float(kind(float(coefficients[settled]))))
    return coefficients, float(max(abs(wanted - basis @ coefficients)))


def pieces(value, widths):
    """Short numbers, and then the remainder, that add up to `value`."""
    for width in widths:
        with mp.workprec(width):
            piece = +value
        yield piece
        value -= piece
    yield value


def table(name, comment, rows):
    lines = [f"# {comment}", f"{name} = {{"]
    for kind, row in rows.items():
        lines.append(f"{kind.__name__}: ({', '.join(repr(float(kind(float(number)))) for number in row)}),")
    return "\n".join([*lines, "}", ""])


def inverse_turn():
    with mp.workprec(INVERSE_TURN_BITS + 64):
        digits = f"{int(mp.ldexp(1 / (2 * mp.pi), INVERSE_TURN_BITS)):x}"
    rows = "\n".join(f'"{digits[start : start + 100]}"' for start in range(0, len(digits), 100))
    return (
        f"# 1 / (2 * pi), in fixed point.\nINVERSE_TURN_BITS = {INVERSE_TURN_BITS}\n"
        f"INVERSE_TURN = int({rows}, 16)\n"
    )


def lanczos():
    """The rational factor of Lanczos's approximation to gamma, which makes it exact at 1 to 13."""

    def numerator(x):
        y = x + mp.mpf(LANCZOS_G) - 0.5
        return mp.rf(x, 12) * mp.gamma(x) * mp.exp(y) / y ** (x - 0.5)

    points = [mp.mpf(x) for x in range(1, 14)]
    powers = mp.matrix([[x**power for power in range(13)] for x in points])
    above, below = (
        mp.lu_solve(powers, [side(x) for x in points]) for side in (numerator, lambda x: mp.rf(x, 12))
    )
    return (
        "# gamma(x) = P(x) / Q(x) * y ** (x - 1/2) / exp(y), where y is x + g - 1/2.\n"
        f"LANCZOS_G = {LANCZOS_G!r}\nLANCZOS_P = {tuple(map(float, above))}\n"
        f"LANCZOS_Q = {tuple(float(mp.nint(each)) for each in below)}\n"
    )


def main():
    sections = [
        '"""Written by scripts/fit_coefficients.py. Polynomials are listed from their lowest power."""\n',
        "from lanewise.ir.types import float32, float64\n",
        f"ERF_SQUARINGS = {ERF_SQUARINGS}\n",
    ]
    for fit in FITS:
        used = [(kind, terms) for kind, terms in zip(TYPES, fit.terms, strict=True) if terms]
        fitted = {kind: polynomial(fit, kind, terms) for kind, terms in used}
        errors = " and ".join(f"{error:.1e}" for _, error in fitted.values())
        rows = {kind: coefficients for kind, (coefficients, _) in fitted.items()}
        sections.append(table(fit.name, f"{fit.meaning}. Relative error: {errors}.", rows))
    for name, meaning, value, widths in SPLITS:
        comment = f"{meaning} as a sum. All pieces but the last are short, so that their products are exact."
        rows = {kind: pieces(value, each) for kind, each in zip(TYPES, widths, strict=True)}
        sections.append(table(name, comment, rows))
    OUTPUT.write_text("\n".join([*sections, lanczos(), inverse_turn()]))
    subprocess.run([sys.executable, "-m", "ruff", "format", "--quiet", OUTPUT], check=True)


if __name__ == "__main__":
    main()
