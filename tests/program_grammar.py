"""What random programs are made of. A name in braces stands for one of its rule's choices.

`a`, `b`, `u` and `v` are vectors of length `n`, and `m` and `p` are square. `r` has any length. `s` and `t`
are any numbers, and `i` and `j` are integers. `items` and `rows` are lists, and `box` is an object.
"""

# The first choice of each rule leads to an end.
VALUES = {
    "small": ["1", "2", "3", "5", "0"],
    "vector": ["{held}", "{held}", "{held}", "{view}"],
    "held": ["a", "b", "u", "u", "v", "v", "box.h"],
    "square": ["m", "m", "p", "p", "m.T", "p[::-1]"],
    "view": ["{held}[::-1]", "{square}[{index}]", "{square}[:, {index}]", "{held}[:]"],
    "name": ["u", "u", "v", "v", "a", "box.h"],
    "number": ["s", "t", "s", "t", "box.k"],
    "whole": ["i", "j", "{counter}", "{counter}", "{counter}", "k"],
    "index": [
        *("{whole} % n", "{whole} % n", "{counter} % n", "0", "-1", "int({leaf}) % n"),
        *("({counter} + {small}) % n", "{counter} % n - n", "min(abs({whole}), n - 1)", "{vector}.argmax()"),
    ],
    "end": ["{whole}", "{whole}", "{index}", "{whole} + {small}", "-{whole}", "n - {whole}", "{small}", ""],
    "cut": ["{end}:{end}", "{end}:", ":{end}", "{end}:{end}:2", "{end}:{end}:-1", "::{whole} % 3 + 1"],
    "leaf": ["{number}", "{number}", "{whole}", "{small}", "{vector}[{index}]", "{square}[{index}, {index}]"],
    "scalar": [
        *("{leaf}", "{leaf}", "{leaf} + {scalar}", "{leaf} * {leaf}", "{scalar} - {leaf}", "{any}.sum()"),
        *("{array}.max()", "{vector} @ {vector}", "len({ragged})", "int({scalar})", "float({leaf})"),
        *("({scalar} if {test} else {scalar})", "max({leaf}, {scalar})", "min({scalar}, {leaf})"),
        *("({leaf} or {leaf})", "({leaf} and {leaf})", "abs({scalar})", "len(items)", "sum(items)"),
        *("(items[-1] if items else {leaf})", "search({vector}, {leaf})", "bump({vector}, {index})"),
        *(
            "sum(e for e in {any} if e > {leaf})",
            "int({leaf}) // ({small} + 1)",
            "(r[0] if len(r) else {leaf})",
        ),
        *("np.count_nonzero({mask})", "{ragged}.max(initial=0)", "{matrix}.sum()"),
    ],
    "test": [
        *("{leaf} > {leaf}", "{leaf} % 2", "{leaf} % 3 == 1", "{scalar} < {small}", "{vector}[{index}] > 3"),
        *("({test} and {test})", "({test} or {test})", "(not {test})", "{mask}.any()", "{mask}.all()"),
        *("len(r) > {small}", "0 < {leaf} <= {leaf}", "{whole} in (1, 2, 4)", "{whole} != {whole}"),
        *("{counter} == {small}", "{counter} < n - 2", "len(items) < 3", "any(e > 5 for e in {any})"),
    ],
    "mask": ["({vector} > {small})", "({vector} < {vector})", "({array} % 2 == 0)", "({vector} > {leaf})"],
    "array": [
        *("{vector}", "{vector}", "({vector} + {array})", "({vector} * {vector})", "({array} + {leaf})"),
        *("({array} - {vector})", "np.maximum({array}, {vector})", "np.where({mask}, {array}, {vector})"),
        *("({square} @ {vector})", "({vector} @ {square})", "{square}.max(0)", "{square}.sum(1, a.dtype)"),
        *("np.cumsum({vector}, dtype=a.dtype)", "np.roll({vector}, 1)", "{vector}[{picks}]"),
        *("({array} if {test} else {array})", "{vector}.copy()", "np.full_like(a, {small})"),
        *("np.concatenate([{vector}[1:], {vector}[:1]])", "(rows[-1] if rows else {vector})"),
        "np.sort({vector})",
    ],
    "picks": ["{vector}.astype(int) % n", "(np.arange(n) + {whole}) % n", "np.arange(n)[::-1]"],
    "matrix": [
        *("{square}", "({square} + {square})", "({square} @ {square})", "({square} + {array})"),
        *("np.outer({vector}, {vector})", "({square} * {vector}[:, None])"),
    ],
    "ragged": [
        *("r", "r", "{vector}[{cut}]", "{array}[{cut}]", "r[{cut}]", "r[1:]", "({ragged} + {leaf})"),
        *("np.concatenate([r[:9], {vector}[{cut}]])", "{vector}[{mask}]", "r[r > {leaf}]"),
        *("np.zeros({index} % n, a.dtype)", "{square}[{cut}].sum(1, a.dtype)", "{square}[{index}, {cut}]"),
        *("np.unique({vector})", "{vector}[np.nonzero({mask})[0]]", "np.append(r[:9], {vector}[{index}])"),
    ],
    "any": ["{vector}", "{array}", "{ragged}"],
    "count": ["n", "n", "{whole}", "{small}", "len(r)", "{index}", "n - 1", "40"],
    "range": [
        *("range({count})", "range({count})", "range({whole}, {count})", "reversed(range({count}))"),
        *("range({count}, {small}, -1)", "range(1, {count}, 2)", "range(0, {count}, {whole} % 3 + 1)"),
    ],
}

# A value that is kept is cut down to size. Lines that use `c` have set it.
STATEMENTS = [
    *["{number} = ({scalar}) % 7"] * 3,
    *("{number} += {leaf} % 2", "{number} = {leaf}", "s, t = t, s", "i, j = j, (i + j) % 5", "j += 1"),
    *("i = int({scalar}) % 7", "j = {index}", "i = {whole}", "t = 0.5", "s = {test}\ns = s + 0"),
    *["{name} = {array} % 7"] * 3,
    *["{name} = {vector}"] * 2,
    *("u, v = v, u", "u, v, a = v, a, u", "{name} = {vector}.copy()", "{name} = np.zeros_like(a)"),
    *("p = {matrix} % 7", "p = {square}", "m, p = p, m", "r = {ragged} % 7", "r = {vector}[{cut}]"),
    *("r = r[1:]", "r = {ragged}"),
    *["{vector}[{index}] = ({scalar}) % 7"] * 3,
    *["{vector}[:] = {array} % 7"] * 2,
    *("{vector}[:] = {vector}", "{vector}[1:] = {vector}[:-1]", "{vector}[:-1] = ({array} % 7)[1:]"),
    *("{vector}[{cut}] = ({scalar}) % 7", "{vector}[{cut}] += 1", "{vector}[{index}] += 1", "{name} += 1"),
    *("c = {index}\n{vector}[:c] = {array}[:c] % 7", "c = {index}\n{vector}[c:] -= {vector}[c:] % 2"),
    "c = {index} % n\n{vector}[n - c :] = {vector}[:c]",
    *("c = {vector}\nc += {vector}\nc[:] = c % 7", "c = {vector}\nc *= {vector}[{index}]\nc[:] = c % 7"),
    *("c = {vector}\nc[0], c[-1] = c[-1], c[0]", "np.maximum({vector}, {vector}, out={vector})"),
    *("{square}[{index}, {index}] = ({scalar}) % 7", "{square}[{cut}, {cut}] = {leaf} % 7"),
    *("{square}[:] = {matrix} % 7", "{square}[1:, :-1] = {square}[:-1, 1:]", "{square}[{cut}] = {vector}"),
    *("r[:] = r[::-1]", "r += 1", "r[:1] = {leaf} % 7", "{vector}.fill({small})", "bump({vector}, {index})"),
    *("items.append({vector}[{index}])", "items.append({vector}[{index}])", "rows.append({array} % 7)"),
    *("rows.append({vector})", "if items:\n    {number} = items.pop()", "items = []"),
    *("{vector}[{mask}] = {leaf} % 7", "{vector}[{mask}] += 1", "{vector}[{picks}] = {array} % 7"),
    *("c = {mask}\n{vector}[c] = {vector}[c]", "np.add.at({vector}, {picks}, 1)", "{vector}.sort()"),
    "{square}[{picks}, {picks}] = {vector}",
]
RISKS = [
    "{number} = {vector}[{whole}]",
    "{vector}[{whole}] = 1",
    "i = 6 // int({leaf})",
    "t = {ragged}.max()",
]

# Each has the header of a loop. `#` is its depth.
LOOPS = [
    *["for x# in {range}:"] * 5,
    *("for x#, {item} in enumerate({any}):", "for x#, ({item}, t) in enumerate(zip({vector}, {any})):"),
    *("for x#, {name} in enumerate({square}):", "for x#, {item} in enumerate(reversed({any})):"),
    *("x# = 0\nwhile x# < {count}:\n    x# += 1", "x# = 0\nwhile x# < 9 and {test}:\n    x# += 1"),
    "x# = {whole}\nwhile True:\n    x# += 2\n    if x# > n:\n        break",
    "x# = 0\nwhile len(r) > 1 and x# < 9:\n    x#, r = x# + 1, r[1:]",
]
VALUES["item"] = ["s", "t"]

# Some programs do little but pass arrays from name to name and write them, which is where joins can go wrong.
ALIASES = [
    *["{name} = {vector}"] * 3,
    *("u, v = v, u", "u, v, a = v, a, u", "u = v = {vector} + 1", "{name} = ({vector} + {vector}) % 7"),
    *("{name} = {vector}.copy()", "{vector}[{index}] += 1", "{name} += 1", "{vector}[:] = {vector}"),
    *("{vector}[{index}] = s", "s = {vector}[{index}]", "s = (s + {vector}.sum()) % 7", "bump({vector}, 0)"),
    *("rows.append({vector})", "{name} = rows[-1] if rows else {vector}", "rows = []", "p = {square}"),
    *(
        "r = {vector}[{cut}]",
        "r += 1",
        "r = r[1:]",
        "m, p = p, m",
        "p = {square} + 1",
        "box = Box({vector}, s)",
    ),
    *("{name} = pick({vector}, {vector})", "rows, old = old, rows", "old = rows", "box.h[:] = {vector}"),
]
PLAIN_VALUES = {
    "test": ["m[{index}, -1] % 2", "b[{index}] > 3", "{vector}[{index}] % 2", "{counter} == {small}"],
    "index": ["0", "-1", "{counter} % n"],
    "any": ["{vector}"],
    "range": ["range(int(b[0]))", "range(int(m[0, 0]))", "range(n)", "range(2)"],
}

STARTS = {
    "u": ["a + 1", "a", "a[::-1]", "np.zeros_like(a)", "m[0]", "b.copy()"],
    "v": ["b * 2", "b", "u", "np.ones_like(b)", "m[:, -1]", "u + 1"],
    "p": ["m + 1", "m", "np.zeros_like(m)", "m.T"],
    "r": ["a[1:]", "b + 1", "a[:k]", "a[:0]"],
    "s": ["0", "a[0]", "0.0", "b[-1]"],
    "t": ["1", "a[-1]", "b[0]", "k"],
    "i": ["0", "1", "int(a[0])", "k"],
    "j": ["0", "2", "b.argmin()", "n - 1"],
    "items": ["[]", "[a[0]]"],
    "rows": ["[]", "[a * 1]"],
    "old": ["[]", "[u]"],
    "box": ["Box(a * 1, 0)", "Box(b, a[0])"],
}
RESULTS = {
    **{name: f"{name} * 1" for name in "uvpra"},
    **{name: name for name in "stij"},
    "items": "items",
    "rows": "np.stack(rows) if rows else m[:0] * 1",
    "box": "box.h * 1, box.k",
}
HELPERS = """
class Box:
    def __init__(self, h, k):
        self.h, self.k = h, k


def rest(x, divisor):
    if isinstance(x, np.ndarray):
        return x - (x.astype(np.int32) // divisor * divisor).astype(x.dtype)
    return x - int(x) // divisor * divisor


def search(x, limit):
    for place, each in enumerate(x):
        if each > limit:
            return place
    return -1


def pick(x, y):
    if x[0] > y[0]:
        return x
    return y if x[0] % 2 else y + 1


def bump(x, place):
    old = x[place]
    if old > 4:
        x[place] = 0
        return x[0]
    x[place] += 1
    return old
"""
