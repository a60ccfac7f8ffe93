"""The lines that kernelgen builds kernels from.

{a} is the latest value, and {b} and {c} are any. {n} is a small count, {i} and {j} are small ints, {f} is a
float, and {type} and {int} are dtypes. A line that names {t} assigns it itself.
"""


def steps(text):
    return [line.strip() for line in text.strip().splitlines()]


MOVES = steps(
    """
    {a}.T
    np.swapaxes({a}, {axis}, 0)
    np.moveaxis({a}, {axis}, -1)
    {a}.reshape(-1)
    {a}.reshape({n}, -1)
    {a}.reshape(*{a}.shape[:-1], -1, {n})
    {a}.reshape({a}.shape[::-1])
    np.expand_dims({a}, {axis})
    np.squeeze({a})
    np.broadcast_to({a}, ({n}, *{a}.shape))
    {a}[{i}]
    {a}[..., {i}]
    {a}[{i}:{j}]
    {a}[..., {i}::{n}]
    {a}[..., {j}:{i}:-{n}]
    {a}[::-1, None]
    {a}[..., : {a}.shape[-1] // 2]
    np.concatenate([{a}, {b}], axis={axis})
    np.stack([{a}, {b}, {a}], axis={axis})
    np.split({a}, 2, axis={axis})[1]
    np.split({a}, [{n}, {j}], axis={axis})[1]
    np.repeat({a}, {n}, axis={axis})
    np.tile({a}, {n})
    np.pad({a}, ({n}, 1), constant_values={n})
    np.pad({a}, (1, 2), mode="edge")
    np.tril({a}, {i})
    np.triu({a}, {i})
    np.lib.stride_tricks.sliding_window_view({a}, {n}, axis={axis})
    {a}[[0, -1, 0]]
    {t} = {a}.copy(); {t}[..., {i}::{n}] = {j}
    {t} = np.zeros_like({a}); {t}[::-2] = {a}[::2]
    {t} = {a}.copy(); {t}.T[1:] = {t}.T[:-1]
    -{a}
    abs({a})
    np.maximum({a}, {b})
    np.minimum({a}, {i})
    np.clip({a}, {i}, {j})
    np.clip({a}, {b}, {c})
    {a}.max({axes}, keepdims={keep})
    np.min({a}, axis={axes})
    """
)

JUMPS = steps(
    """
    {a}.astype({type})
    {a}.astype(np.int32)
    {a}.astype(np.float32)
    {a}.view({int})
    {a} < {b}
    {a} >= {i}
    {a} == {b}
    np.where({b} > {i}, {a}, {c})
    np.where({a} != {b}, {a}, {f})
    np.logical_and({a}, {b})
    np.logical_not({a})
    {a} & {b}
    {a} | {n}
    {a} ^ {b}
    ~{a}
    {a} << {n}
    {a} >> {n}
    {a} << {b}
    {a} >> ({b} & 7)
    np.bitwise_count({a})
    np.unpackbits({a}, axis={axis})
    np.sign({a})
    np.isnan({a})
    np.rint({a})
    np.round({a})
    np.floor({a})
    np.ceil({a})
    {a}.argmax({axis}, keepdims={keep})
    np.argmin({a})
    {a}.any({axes})
    np.all({a}, axis={axes}, keepdims={keep})
    TABLE[{a} & 15]
    np.take({a}, {b}.astype(np.uint8) % np.int64({a}.shape[{axis}]), axis={axis})
    np.take_along_axis({a}, {a}.argmax({axis}, keepdims=True), {axis})
    {t} = {a}.copy(); {t}[{t} < {i}] = {n}
    """
)

DIVISIONS = steps(
    """
    {a}.astype({int}) // {b}.astype({int})
    {a}.astype({int}) % {b}.astype({int})
    {a}.astype({int}) // {j}
    {a}.astype({int}) % {n}
    """
)

ARITHMETIC = steps(
    """
    {a} + {b}
    {a} - {b}
    {a} * {b}
    {a} / {b}
    {a} * {f}
    {a} + {i}
    {j} - {a}
    {a} / {n}
    {a} ** 2
    {a} ** abs({i})
    (1.0 * {a}) ** {i}
    (1.0 * {a}) ** -16
    abs({a}) ** {f}
    abs({a}) ** {b}
    {a} * {b} + {c}
    {a} * {a} - {b} * {b}
    {t} = {a} * {b} - {c}; {t} = np.where({t} >= 0, np.sqrt({t}), 0)
    ({a} + {b}) - {b}
    {a} * {f} * {n}
    {a} / {f}
    {a} / {b} * {b}
    {a} / {b}.max()
    1 / {a}
    {a} - {a}
    {a} * 0
    0 - {a}
    {a} + 0.0
    {a} // {b}
    {a} % {b}
    np.copysign({a}, {b})
    np.fmax({a}, {b})
    ({a} * {b}).astype(np.float16).astype(np.float32)
    abs({a}) ** 0.5
    {a} + np.arange({a}.shape[-1], dtype={int})
    np.exp({a})
    np.exp2({a})
    np.log(abs({a}))
    np.log2(abs({a}))
    np.log1p(abs({a}))
    np.sqrt(abs({a}))
    np.sin({a})
    np.cos({a})
    np.tanh({a})
    lw.erf({a})
    {t} = {a}.copy(); {t} += {b}
    {t} = {a}.copy(); {t}[..., {n}:] *= {n}
    """
)

SUMS = steps(
    """
    {a} ** 3
    {a}.sum({axes}, keepdims={keep})
    np.sum({a}, axis={axes})
    np.add.reduce({a}, {axis})
    {a}.mean({axes}, keepdims={keep})
    np.var({a}, axis={axes})
    np.cumsum({a}, axis={axis})
    np.linalg.norm({a}, axis={axis})
    {a} @ {b}.T
    np.dot({a}, {b})
    np.vecdot({a}, {b})
    np.tensordot({a}, {b}, ({axis}, -1))
    np.einsum("...k,...k->...", {a}, {b})
    np.einsum("ik,jk,jl->il", {a}, {b}, {c})
    ({a} - {a}.mean({axes}, keepdims=True)).sum({axes})
    np.concatenate([{a}, -{a}], {axis}).sum({axis})
    ({a} * {b}.max()).sum({axes})
    ({a} / {b}.max()).sum({axes})
    (({a} - {b}.max()) * {c}).sum({axes})
    ({a} + {f}).sum({axes})
    """
)

STEPS = MOVES + JUMPS + DIVISIONS + ARITHMETIC * 2 + SUMS * 2

# An integer operand of a contraction. {b} is a zero point for each row.
WIDENED = steps(
    """
    {a}.astype(np.int32)
    {a}.astype(np.int32)
    {a}.astype(np.int32)
    {a}.astype(np.int64)
    {a}.astype(np.int32) - {b}
    {a}.astype(np.int32) - 128
    ({a} & 15).astype(np.int32) - 8
    ({a} >> 4).astype(np.int32)
    ({a} & 31).astype(np.int32) - 16
    ({a} >> 2).astype(np.int32)
    TABLE[{a} & 15].astype(np.int32)
    """
)

PRODUCTS = steps(
    """
    {a} @ {b}.mT
    {a} @ {b}.mT
    np.einsum("...mk,...nk->...mn", {a}, {b})
    np.einsum("...mk,...nk->...nm", {a}, {b})
    ({a}[..., None, :] * {b}[..., None, :, :]).sum(-1)
    np.vecdot({a}[..., None, :], {b}[..., None, :, :])
    np.tensordot({a}, {b}, (-1, -1))
    {b} @ {a}.reshape(-1, {a}.shape[-1])[0]
    np.abs({a}[..., None, :] - {b}[..., None, :, :]).sum(-1)
    {a}.sum(-1)[..., None] + {a} @ {b}.mT
    sum({a}[..., ::step] @ {b}[..., ::way].mT for step, way in [(1, 1), (-1, 1), (1, -1)])
    """
)

# {b} is a float32 for each column.
EPILOGUES = [
    *steps(
        """
        {a}.astype(np.float32) * {b}
        {a}.astype(np.float32) + {b}
        np.maximum({a}, 0)
        np.tanh({a}.astype(np.float32) * 1e-5)
        {a}.astype(np.float32).astype(bfloat16)
        {a}.max(-1)
        {a}.T
        """
    ),
    *steps("np.clip({a} >> 7, -128, 127).astype(np.int8)\n{a}.argmax(-1)"),
]

# Unpack the weights' blocks, and then multiply: {b} is the weights and {c} the values.
QUANTISED = (
    steps(
        """
        np.concatenate([{a}["qs"] & 15, {a}["qs"] >> 4], axis=-1).astype(np.int32) - 8
        np.concatenate([{a}["qs"] & 15, {a}["qs"] >> 4], axis=-1).astype(np.int32)
        TABLE[np.concatenate([{a}["qs"] & 15, {a}["qs"] >> 4], axis=-1)].astype(np.int32)
        np.concatenate([{a}["qs"] & 63, {a}["qs"] >> 2], axis=-1).astype(np.int32) - 32
        np.concatenate([{a}["qs"] & 31, {a}["qs"] >> 3], axis=-1).astype(np.int32)
        np.repeat({a}["qs"].astype(np.int8), 2, axis=-1).astype(np.int32)
        """
    ),
    steps(
        """
        (np.einsum("nbj,mbj->mnb", {a}, {c}["qs"]).astype(np.float32) * {b}["d"] * {c}["d"][:, None]).sum(-1)
        (({a} * {c}["qs"][0]).sum(-1).astype(np.float32) * {b}["d"] * {c}["d"][0]).sum(-1)
        np.einsum("nbj,mbj->mn", {a}.astype(np.float32) * {b}["d"][..., None], {c}["qs"].astype(np.float32))
        """
    ),
)

# An operand of a product, from integers {a}, with a scale {b} and a zero point {c} for each row.
DEQUANTISED = steps(
    """
    {a}.astype(np.float32) * {b}
    {a}.astype(np.float32) / {b}
    ({a}.astype(np.float32) - {c}) * {b}
    ({a}.astype(np.float32) - {c}.astype(np.float32)) * {b}
    ({a}.astype(np.int32) - {c}.astype(np.int32)).astype(np.float32) * {b}
    ({a}.astype(np.float32) - 128) * {b}
    ({a}.astype(np.float32) - 127.5) * {f}
    {a}.astype(np.float32) * {b} - {c}.astype(np.float32) * {b}
    ({a} & 15).astype(np.float32) * {b} + {c}.astype(np.float32)
    (({a}.astype(np.float32) - {c}) * {b}).astype(np.float16).astype(np.float32)
    """
)

# Work along a long last axis: stencils, short groups and interleaved results.
SIGNALS = [
    *steps(
        """
        np.stack([{a}, {a}[..., ::-1], {b}], -1)
        np.stack([{a}[..., 1::2], {a}[..., :-1:2]], -1).reshape(*{a}.shape[:-1], -1)
        np.repeat({a}, {n}, -1)
        np.repeat(np.stack([{a}, {b}], -1), 2, -2)
        np.moveaxis({a}[:{n}], 0, -1)
        windows(np.pad({a}, {n}, constant_values=1), {n}, axis=-1).max(-1)
        windows(np.pad({a}, 1, mode="reflect"), (2, 3), axis=(-2, -1))[..., ::{n}, :, :].min((-1, -2))
        {t} = np.pad({a}, 1); {t} = np.maximum({t}[:-2, ..., 1:-1], {t}[2:, ..., 1:-1])
        {t} = np.pad({a}, 1, mode="edge"); {t} = np.clip({t}[..., :-2], {t}[..., 1:-1], {t}[..., 2:])
        np.minimum({a}[..., :20, None], {b}[..., None, ::{n}])
        {a}.reshape(-1, 4 * {n}).max(-1)
        """
    ),
    *steps(
        """
        windows(np.pad({a}, ({n}, 0)), 3, axis=-1) @ np.array([1, -2, 3], {a}.dtype)
        {a}.reshape(-1, {n}).sum(-1)
        {a}.reshape(*{a}.shape[:-1], -1, 4).sum(-1).max(-1)
        ({a}.reshape(-1, 16).sum(-1) * {a}.reshape(-1, 16).max(-1)).sum()
        {t} = {a}.reshape(-1, 4 * {n}); {t} = {t} - {t}.min(-1, keepdims=True)
        {a}[..., None] * np.arange({n}, dtype={a}.dtype)
        np.stack([{a}, {b}], -1).sum(0)
        ({a}.sum(0) * {a}.max(0)).sum(-1)
        (({a}[..., :12].reshape(-1, 1, 3) - {b}[..., :30].reshape(-1, 3)[:40]) ** 2).sum(-1).min(-1)
        {a}.reshape(-1, 4).sum(-1).reshape(-1, {n}).sum(-1).max()
        """
    ),
    *steps(
        """
        {a}.argmax(-1)
        {a}.argmin(-1, keepdims=True)
        (({a}.astype(np.int32) * {i} + {b}.astype(np.int32) + {j}) // {n}).astype({int})
        np.clip(({a}.astype(np.int32) * {j} - {b}.astype(np.int32)) >> {n}, {i}, 200).astype({int})
        """
    ),
]

# Sums of products that run across the last axis, which both {a} and {b} have.
ACROSS = steps(
    """
    ({a} * {b}).sum(-2, dtype={a}.dtype)
    {a}[..., 0] @ {b}
    np.einsum("...wcs,sc->...wc", windows({a}, min({n}, len({b})), axis=-2), {b}[:{n}])
    np.einsum("...wcs,sc->...wc", windows(np.pad({a}, 2), 5, axis=-2)[..., 2:-2, :], {b}[:5])
    np.einsum("hwcrs,rsc->hwc", windows(np.pad({a}, 1)[..., 1:-1], (3, 3), (0, 1)), {b}[:9].reshape(3, 3, -1))
    windows(np.pad({a}, 1)[..., 1:4], (3, 3, 3)).reshape(-1, 27) @ {b}[:27]
    """
)

# {b} is a float32 for each column.
ROWS = steps(
    """
    {t} = np.exp({a} - {a}.max(-1, keepdims=True)); {t} /= {t}.sum(-1, keepdims=True)
    {t} = {a} - {a}.max(-1, keepdims=True); {t} = {t} - np.log(np.exp({t}).sum(-1, keepdims=True))
    {a} / np.sqrt(({a} * {a}).mean(-1, keepdims=True) + 1e-6) * {b}
    ({a} - {a}.mean(-1, keepdims=True)) / np.sqrt({a}.var(-1, keepdims=True) + 1e-2) + {b}
    {a} / np.linalg.norm({a}, axis=-1, keepdims=True)
    {a} / (np.abs({a}).max(-1, keepdims=True) / 127)
    {a} - {a}.mean(0)
    ({a} - {a}.mean(0)).mean()
    {t} = abs({a}); {t} = {t} / {t}.sum(-1, keepdims=True)
    {t} = abs({a}).max(-1, keepdims=True); {t} = {t} * np.sqrt((({a} / {t}) ** 2).sum(-1, keepdims=True))
    {t} = {a} / {f}; {t} = {t} - {t}.max(-1, keepdims=True)
    {t} = np.exp({a} - {a}.max(-1, keepdims=True)); {t} = ({t} * np.log({t})).sum(-1)
    np.rint({a} / (np.abs({a}).max(-1, keepdims=True) / 127)).astype(np.int8)
    {a} / (1 + np.exp(-{a})) * {b}
    """
)
