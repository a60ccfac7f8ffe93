"""llama.cpp, through llama-cpp-python's bindings of its C interface."""

import ctypes
from pathlib import Path

import llama_cpp as api
import numpy as np

BATCH = 512
_SILENCE = api.llama_log_callback(lambda *_: None)
api.llama_log_set(_SILENCE, None)
api.llama_backend_init()


def quantised(source: Path, kind: str) -> Path:
    """By llama.cpp's own quantiser, once."""
    path = source.with_name(f"{kind} by llama.cpp.gguf")
    if not path.exists():
        options, partial = api.llama_model_quantize_default_params(), path.with_suffix(".part")
        options.ftype = getattr(api, f"LLAMA_FTYPE_MOSTLY_{kind}")
        if api.llama_model_quantize(bytes(source), bytes(partial), ctypes.byref(options)):
            raise RuntimeError(f"llama.cpp can't quantise {source}.")
        partial.replace(path)
    return path


class Peer:
    """With flash attention and a float16 cache."""

    def __init__(self, path: Path, threads: int, context: int) -> None:
        self.model = api.llama_model_load_from_file(bytes(path), api.llama_model_default_params())
        if not self.model:
            raise RuntimeError(f"llama.cpp can't load {path}.")
        options = api.llama_context_default_params()
        options.n_ctx, options.n_batch, options.n_ubatch = context, BATCH, BATCH
        options.n_threads = options.n_threads_batch = threads
        options.flash_attn_type = api.LLAMA_FLASH_ATTN_TYPE_ENABLED
        self.context, self.batch = (
            api.llama_init_from_model(self.model, options),
            api.llama_batch_init(BATCH, 0, 1),
        )
        self.vocabulary = api.llama_model_get_vocab(self.model)

    def close(self) -> None:
        api.llama_batch_free(self.batch)
        api.llama_free(self.context)
        api.llama_model_free(self.model)

    def step(self, tokens: np.ndarray, start: int, *, every: bool = False) -> np.ndarray:
        """The logits after the last token, or after `every` one."""
        api.llama_memory_seq_rm(api.llama_get_memory(self.context), 0, start, -1)
        batch = self.batch
        batch.n_tokens = len(tokens)
        for at, token in enumerate(tokens.tolist()):
            batch.token[at], batch.pos[at], batch.n_seq_id[at], batch.seq_id[at][0] = token, start + at, 1, 0
            batch.logits[at] = every or at == len(tokens) - 1
        if api.llama_decode(self.context, batch):
            raise RuntimeError("llama.cpp can't decode.")
        shape = (len(tokens),) * every + (api.llama_vocab_n_tokens(self.vocabulary),)
        return np.ctypeslib.as_array(api.llama_get_logits(self.context), shape).copy()

    def encode(self, text: str) -> list[int]:
        data = text.encode()
        tokens = (api.llama_token * (len(data) + 8))()
        return tokens[: api.llama_tokenize(self.vocabulary, data, len(data), tokens, len(tokens), True, True)]
