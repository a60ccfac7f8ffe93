"""Where `make test` installs programs and drivers, in a checkout."""

from pathlib import Path

# Where `make test` puts conda-forge's QEMU, if lanewise is running from a checkout.
CHECKOUT_TOOLS = Path(__file__).parents[3] / ".tools" / "conda" / "bin"
