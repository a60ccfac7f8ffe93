"""What it means for a kernel's results to agree with NumPy's: the numerical contract, element by element."""

from lanewise.agreement.liberties import Liberties, liberties_of
from lanewise.agreement.reference import Reference, Verdict, disagreement

__all__ = ["Liberties", "Reference", "Verdict", "disagreement", "liberties_of"]
