"""CPython's instructions from 3.11 to 3.15, and all that differs between those versions.

A later version is taken as far as its instructions have known names and known effects on the stack.
"""

from __future__ import annotations

import dis
from types import CodeType

# Every known instruction, by how much the stack grows if its argument is 2. Some changed and kept their name.
_BY_GROWTH = {
    -4: "CALL_KW STORE_SLICE",
    -3: "BUILD_MAP CALL CALL_FUNCTION_EX STORE_SUBSCR",
    -2: "BINARY_SLICE BUILD_CONST_KEY_MAP CALL_FUNCTION_EX DELETE_SUBSCR END_ASYNC_FOR END_FOR END_SEND "
    "LOAD_SUPER_ATTR MAP_ADD MATCH_CLASS POP_ITER PRECALL RAISE_VARARGS STORE_ATTR "
    "STORE_FAST_STORE_FAST",
    -1: "BINARY_OP BINARY_SUBSCR BUILD_INTERPOLATION BUILD_LIST BUILD_SET BUILD_SLICE BUILD_STRING "
    "BUILD_TEMPLATE BUILD_TUPLE CALL CALL_INTRINSIC_2 CLEANUP_THROW COMPARE_OP CONTAINS_OP DELETE_ATTR "
    "DICT_MERGE DICT_UPDATE END_FOR END_SEND FORMAT_WITH_SPEC IMPORT_NAME IMPORT_STAR IS_OP LIST_APPEND "
    "LIST_EXTEND MAKE_FUNCTION POP_EXCEPT POP_ITER POP_JUMP_BACKWARD_IF_FALSE POP_JUMP_BACKWARD_IF_NONE "
    "POP_JUMP_BACKWARD_IF_NOT_NONE POP_JUMP_BACKWARD_IF_TRUE POP_JUMP_FORWARD_IF_FALSE "
    "POP_JUMP_FORWARD_IF_NONE POP_JUMP_FORWARD_IF_NOT_NONE POP_JUMP_FORWARD_IF_TRUE POP_JUMP_IF_FALSE "
    "POP_JUMP_IF_NONE POP_JUMP_IF_NOT_NONE POP_JUMP_IF_TRUE POP_TOP PREP_RERAISE_STAR PRINT_EXPR "
    "RERAISE RETURN_VALUE SET_ADD SET_FUNCTION_ATTRIBUTE SET_UPDATE STORE_DEREF STORE_FAST STORE_GLOBAL "
    "STORE_NAME",
    0: "ASYNC_GEN_WRAP CALL_INTRINSIC_1 CHECK_EG_MATCH CHECK_EXC_MATCH CONVERT_VALUE COPY_FREE_VARS "
    "DELETE_DEREF DELETE_FAST DELETE_GLOBAL DELETE_NAME FORMAT_SIMPLE FORMAT_VALUE GET_AITER "
    "GET_AWAITABLE GET_ITER GET_YIELD_FROM_ITER JUMP_BACKWARD JUMP_BACKWARD_NO_INTERRUPT JUMP_FORWARD "
    "JUMP_IF_FALSE_OR_POP JUMP_IF_TRUE_OR_POP KW_NAMES LIST_TO_TUPLE LOAD_ATTR LOAD_FROM_DICT_OR_DEREF "
    "LOAD_FROM_DICT_OR_GLOBALS MAKE_CELL MAKE_FUNCTION NOP NOT_TAKEN RESUME RETURN_CONST "
    "RETURN_GENERATOR RETURN_VALUE SEND SETUP_ANNOTATIONS STORE_FAST_LOAD_FAST SWAP TO_BOOL "
    "UNARY_INVERT UNARY_NEGATIVE UNARY_NOT UNARY_POSITIVE YIELD_VALUE",
    1: "BEFORE_ASYNC_WITH BEFORE_WITH COPY FOR_ITER GET_ANEXT GET_ITER GET_LEN IMPORT_FROM "
    "LOAD_ASSERTION_ERROR LOAD_BUILD_CLASS LOAD_CLASSDEREF LOAD_CLOSURE LOAD_COMMON_CONSTANT LOAD_CONST "
    "LOAD_DEREF LOAD_FAST LOAD_FAST_AND_CLEAR LOAD_FAST_BORROW LOAD_FAST_CHECK LOAD_GLOBAL LOAD_LOCALS "
    "LOAD_METHOD LOAD_NAME LOAD_SMALL_INT LOAD_SPECIAL MATCH_KEYS MATCH_MAPPING MATCH_SEQUENCE "
    "PUSH_EXC_INFO PUSH_NULL RETURN_GENERATOR UNPACK_SEQUENCE WITH_EXCEPT_START",
    2: "LOAD_FAST_BORROW_LOAD_FAST_BORROW LOAD_FAST_LOAD_FAST UNPACK_EX",
}
_GROWTHS = {(name, growth) for growth, names in _BY_GROWTH.items() for name in names.split()}

# Their argument chooses what they do, so each choice counts as an instruction.
_FAMILIES = ("BINARY_OP", "CALL_INTRINSIC_1", "CALL_INTRINSIC_2")
_OPERATORS = ("+", "-", "*", "/", "//", "%", "**", "@", "<<", ">>", "&", "|", "^")
_IDLE_INTRINSICS = (  # they need no hook
    "PRINT IMPORT_STAR STOPITERATION_ERROR ASYNC_GEN_WRAP LIST_TO_TUPLE TYPEVAR PARAMSPEC TYPEVARTUPLE "
    "SUBSCRIPT_GENERIC TYPEALIAS PREP_RERAISE_STAR TYPEVAR_WITH_BOUND TYPEVAR_WITH_CONSTRAINTS "
    "SET_FUNCTION_TYPE_PARAMS SET_TYPEPARAM_DEFAULT"
)

# The instructions that look into operands at the top of the stack: their hook, and how many they show it.
_BEFORE = {
    "LOAD_ATTR LOAD_METHOD": ("attribute", 1),
    "LOAD_SUPER_ATTR": ("super_attribute", 3),
    "STORE_ATTR DELETE_ATTR": ("set_attribute", 1),
    "STORE_GLOBAL DELETE_GLOBAL": ("set_global", 0),
    "LOAD_NAME LOAD_FROM_DICT_OR_GLOBALS": ("name", 0),
    "IMPORT_FROM": ("imported", 1),
    "BINARY_SUBSCR BINARY_OP([])": ("item", 2),
    "STORE_SUBSCR": ("set_item", 3),
    "DELETE_SUBSCR": ("delete_item", 2),
    "BINARY_SLICE": ("uses", 3),
    "STORE_SLICE": ("set_slice", 4),
    " ".join(f"BINARY_OP({each}) BINARY_OP({each}=)" for each in _OPERATORS): ("operator", 2),
    "COMPARE_OP": ("compared", 2),
    "CONTAINS_OP": ("contains", 2),
    "IS_OP": ("identity", 2),
    "MATCH_CLASS": ("match_class", 3),
    "GET_ITER": ("iterable", 1),
    "UNPACK_SEQUENCE": ("unpacked", 1),
    "MATCH_KEYS": ("uses", 2),
    "UNARY_POSITIVE UNARY_NEGATIVE UNARY_INVERT GET_LEN GET_YIELD_FROM_ITER "
    "UNPACK_EX LIST_EXTEND SET_UPDATE DICT_UPDATE DICT_MERGE BEFORE_WITH LOAD_SPECIAL BEFORE_ASYNC_WITH "
    "GET_AITER GET_AWAITABLE CALL_INTRINSIC_1(UNARY_POSITIVE)": ("uses", 1),
    "UNARY_NOT TO_BOOL JUMP_IF_TRUE_OR_POP JUMP_IF_FALSE_OR_POP POP_JUMP_IF_TRUE POP_JUMP_IF_FALSE "
    "POP_JUMP_FORWARD_IF_TRUE POP_JUMP_FORWARD_IF_FALSE POP_JUMP_BACKWARD_IF_TRUE "
    "POP_JUMP_BACKWARD_IF_FALSE": ("truth", 1),
}
BEFORE = {name: hook for names, hook in _BEFORE.items() for name in names.split()}
FORMATS = {"FORMAT_VALUE": 1, "FORMAT_SIMPLE": 1, "CONVERT_VALUE": 1, "FORMAT_WITH_SPEC": 2}  # operands
CELL_LOADS = ("LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF")

# From 3.14, a call of one of these on a generator is a loop, if the name `is` the built-in.
INLINED = ("tuple", "list", "set", repr(all), repr(any))


_STARRED_CALL = [each.opname for each in dis.get_instructions(compile("f(*a)", "", "eval"))]
# From 3.13, the slot for `self` or NULL lies above a callee, and not below it.
NULL_FOLLOWS = _STARRED_CALL.index("PUSH_NULL") > _STARRED_CALL.index("LOAD_NAME")
# From 3.14, `f(*a)` has NULL in the place of `**keywords`.
KEYWORDS_HAVE_SLOT = _STARRED_CALL.count("PUSH_NULL") == 2
# From 3.13, LOAD_CLOSURE exists only inside the compiler.
LOAD_CELL = "LOAD_CLOSURE" if dis.opmap.get("LOAD_CLOSURE", 256) < 256 else "LOAD_FAST"


def full_name(instruction: dis.Instruction) -> str:
    name = instruction.opname
    return f"{name}({instruction.argrepr.removeprefix('INTRINSIC_')})" if name in _FAMILIES else name


def is_known(instruction: dis.Instruction) -> bool:
    growth = dis.stack_effect(instruction.opcode, None if instruction.arg is None else 2)
    if (instruction.opname, growth) not in _GROWTHS:
        return False
    is_idle = instruction.argrepr.removeprefix("INTRINSIC_") in _IDLE_INTRINSICS.split()
    return instruction.opname not in _FAMILIES or is_idle or full_name(instruction) in BEFORE


# What comes next is never reached from these.
ENDS = {"RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE"}
ENDS |= {"JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT"}
# The jumps that test for truth, and the answer that takes each.
TESTS = {name: "TRUE" in name for name, hook in BEFORE.items() if hook[0] == "truth" and "JUMP" in name}
# From 3.13, a jump tests only a bool, and this bit makes COMPARE_OP give one.
COMPARISON_TO_BOOL = 16 if "TO_BOOL" in dis.opmap else 0
# From 3.15, an index or NULL lies above a loop's iterator.
ITERATOR_DEPTH = 1 + dis.stack_effect(
    dis.opmap["GET_ITER"], 0 if dis.opmap["GET_ITER"] in getattr(dis, "hasarg", ()) else None
)
# Loads a slot that may be empty, as a comprehension's cell may be from 3.12.
TAKE_CELL = "LOAD_FAST_AND_CLEAR" if "LOAD_FAST_AND_CLEAR" in dis.opmap else "LOAD_CLOSURE"
NAMES_SLOT = {dis.opname[code] for code in (*dis.haslocal, *dis.hasfree)}


def has_two_slots(name: str) -> bool:
    return name.count("FAST") == 2


def accesses(name: str, argument: int) -> tuple[int, int]:
    """The slots that an instruction reads, and those that it sets, as bits. A cell's is its contents."""
    if name not in NAMES_SLOT or name == "MAKE_CELL":
        return 0, 0
    slots = divmod(argument, 16) if has_two_slots(name) else (argument,)
    verbs = [word for word in name.split("_") if word in ("LOAD", "STORE", "DELETE")]
    read = written = 0
    for verb, slot in zip(verbs, slots, strict=True):
        if verb == "STORE":
            written |= 1 << slot
        else:
            read |= 1 << slot & ~written
    return read, written


def names_in(code: CodeType) -> set[str]:
    return {dis.opname[each] for each in set(code.co_code[::2])}
