"""Applying rewrite rules until none fits."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from lanewise.combine.ranges import value_range
from lanewise.ir.expr import Expr, Load, Tensor
from lanewise.ir.program import Program
from lanewise.ir.steps import Check
from lanewise.ir.types import is_float
from lanewise.ir.walk import rewrite, tensors

Node = TypeVar("Node", bound=Expr)
Rule = Callable[[Node], Expr | None]


class Rules:
    """Rules by the kind of node that they rewrite. The first that gives something wins."""

    def __init__(self, *others: Rules) -> None:
        self._rules: defaultdict[type, list[Rule[Any]]] = defaultdict(list)
        for other in others:
            for kind, rules in other._rules.items():
                self._rules[kind] += rules

    def __call__(self, kind: type[Node]) -> Callable[[Rule[Node]], Rule[Node]]:
        def register(rule: Rule[Node]) -> Rule[Node]:
            self._rules[kind].append(rule)
            return rule

        return register

    def apply(self, root: Expr) -> Expr:
        settled: dict[Expr, Expr] = {}

        def settle(expr: Expr) -> Expr:
            return rewrite(expr, before=settled.get, after=first_match)

        def first_match(expr: Expr) -> Expr:
            if expr not in settled:
                results = (rule(expr) for rule in self._rules.get(type(expr), ()))
                result = next((each for each in results if each is not None), None)
                settled[expr] = expr if result is None else settle(result)
            return settled[expr]

        return settle(root)


def roots(program: Program) -> list[Tensor]:
    return [*program.results, *(check.failed for check in program.checks)]


def map_tensors(program: Program, body_of: Callable[[Tensor, Callable[[Expr], Expr]], Expr]) -> Program:
    """Give each tensor a new body. `body_of` gets a function that points loads at the new tensors."""
    renewed: dict[Tensor, Tensor] = {}

    def repoint(expr: Expr) -> Expr | None:
        return renewed[expr.tensor].at(expr.place) if isinstance(expr, Load) else None

    for tensor in tensors(roots(program)):
        body = body_of(tensor, lambda expr: rewrite(expr, after=repoint))
        renewed[tensor] = replace(tensor, body=body)
        if not is_float(body.dtype):
            value_range(body)  # remembered now, so that a long chain of tensors never recurses
    return with_tensors(program, renewed)


def map_bodies(program: Program, change: Callable[[Expr], Expr]) -> Program:
    return map_tensors(program, lambda tensor, repoint: change(repoint(tensor.body)))


def with_tensors(program: Program, renewed: dict[Tensor, Tensor]) -> Program:
    return replace(
        program,
        results=tuple(renewed[result] for result in program.results),
        steps=tuple(Check(renewed[check.failed], check.message) for check in program.checks),
    )
