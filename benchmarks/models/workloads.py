"""The models and their inputs. A workload turns a model, compiled or not, into the call that is timed."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import torch
import torch._inductor.config
import transformers

MINILM, GPT2, RESNET = (
    "sentence-transformers/all-MiniLM-L6-v2",
    "openai-community/gpt2",
    "microsoft/resnet-50",
)
SENTENCES = Path(__file__).parents[2] / "examples" / "sentences.txt"
TEXT = Path("/usr/share/common-licenses/GPL-3")  # the GNU General Public License, which Debian always has
PROMPT, DECODED = 128, 16  # tokens

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


@dataclass(frozen=True)
class Workload:
    model: torch.nn.Module
    run: Callable[[Callable], torch.Tensor]
    tokens: int = 0

    def compiled(self, freeze: bool = True, **options) -> Callable:
        """Frozen, as Inductor's is."""
        return torch.compile(self.model, backend="lanewise", options={"freeze": freeze, **options})

    def with_inductor(self) -> Callable:
        """Dynamo reads `freezing` too, and doesn't see it among torch.compile's options."""
        compiled = torch.compile(self.model, options={"cpp.dynamic_threads": True})

        def frozen(*arguments, **keywords):
            with torch._inductor.config.patch(freezing=True):
                return compiled(*arguments, **keywords)

        return frozen


@cache
def passages() -> dict[str, torch.Tensor]:
    """8 texts of 128 tokens."""
    lines = SENTENCES.read_text(encoding="utf-8").splitlines()
    texts = [" ".join(lines[start::8]) for start in range(8)]
    tokenizer = transformers.AutoTokenizer.from_pretrained(MINILM)
    return dict(tokenizer(texts, padding="max_length", truncation=True, max_length=128, return_tensors="pt"))


def minilm() -> Workload:
    inputs = passages()
    return Workload(
        transformers.AutoModel.from_pretrained(MINILM), lambda model: model(**inputs).last_hidden_state
    )


def resnet() -> Workload:
    image = torch.randn(1, 3, 224, 224, generator=torch.Generator().manual_seed(0))
    model = transformers.AutoModelForImageClassification.from_pretrained(RESNET)
    return Workload(model, lambda model: model(image).logits)


@cache
def gpt2() -> tuple[torch.nn.Module, torch.Tensor]:
    """The model, and the text's tokens with each paragraph on one line."""
    paragraphs = (" ".join(paragraph.split()) for paragraph in TEXT.read_text(encoding="utf-8").split("\n\n"))
    ids = transformers.AutoTokenizer.from_pretrained(GPT2)(
        "\n\n".join(paragraphs), return_tensors="pt"
    ).input_ids
    return transformers.AutoModelForCausalLM.from_pretrained(GPT2), ids


def gpt2_prompt() -> Workload:
    model, ids = gpt2()
    return Workload(model, lambda model: model(ids[:, :PROMPT]).logits, PROMPT)


def gpt2_decoding() -> Workload:
    """The text's next tokens, one at a time, from the prompt's cache."""
    model, ids = gpt2()
    kept = model(ids[:, :PROMPT]).past_key_values
    start = [(layer.keys, layer.values) for layer in kept.layers]
    for pair in start:
        for tensor in pair:
            torch._dynamo.maybe_mark_dynamic(tensor, 2)  # saves compiling for the first length alone

    def decode(model: Callable) -> torch.Tensor:
        for layer, pair in zip(kept.layers, start, strict=True):
            layer.keys, layer.values = pair
        return torch.cat([model(ids[:, [PROMPT + step]], cache=kept).logits for step in range(DECODED)])

    return Workload(model, decode, DECODED)
