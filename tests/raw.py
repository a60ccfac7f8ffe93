"""Small modules written directly in LLVM IR."""

from lanewise import Target
from lanewise.ir.expr import Buffer
from lanewise.ir.loops import Function, Module
from lanewise.runtime.code import Code

SERVICES = """
  %context.allocate = getelementptr ptr, ptr %context, i64 1
  %context.release = getelementptr ptr, ptr %context, i64 2
  %parallel_for = load ptr, ptr %context
  %allocate = load ptr, ptr %context.allocate
  %release = load ptr, ptr %context.release
"""


def raw_code(body, inputs, outputs, target="native", *, sizes=(), failures=(), others=""):
    """`body` sees each buffer and each size by its name, and the context's services. It ends with `ret`."""
    module = Module(
        inputs=tuple(map(Buffer, inputs)),
        outputs=tuple(map(Buffer, outputs)),
        packed=(),
        sizes=tuple(sizes),
        failures=tuple(failures),
        prepare=None,
        run=Function("run", [], ()),
    )
    lines = [SERVICES]
    for table, kind, items in [("buffers", "ptr", module.buffers), ("sizes", "i64", module.sizes)]:
        for place, item in enumerate(items):
            lines.append(f"%{item.name}.place = getelementptr i64, ptr %{table}, i64 {place}")
            lines.append(f"%{item.name} = load {kind}, ptr %{item.name}.place")
    header = 'define i32 @run(ptr %buffers, ptr %sizes, ptr %context) nounwind "no-builtins" {'
    return Code(module, "\n".join([others, header, *lines, body, "}"]), Target(target))
