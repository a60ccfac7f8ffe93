"""Changing a program that has steps. A serial is a position in it, so the new take over the old ones'."""

from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from typing import TypeVar

from lanewise.ir.expr import Expr, Load, Tensor
from lanewise.ir.node import Numbered, by_age
from lanewise.ir.program import Program
from lanewise.ir.steps import Step
from lanewise.ir.walk import all_tensors, loads, rewrite, tensors

N = TypeVar("N", bound=Numbered)


def in_place_of(old: Numbered, new: N) -> N:
    """A tensor that has a step's serial comes before it."""
    new.serial = old.serial
    return new


def with_bodies(program: Program, bodies: Mapping[Tensor, Expr]) -> Program:
    if not bodies:
        return program
    renewed: dict[Tensor, Tensor] = {}

    def repoint(expr: Expr) -> Expr | None:
        return renewed.get(expr.tensor, expr.tensor).at(expr.place) if isinstance(expr, Load) else None

    behind = tensors(load.tensor for load in loads(*bodies.values()))
    for tensor in sorted({*all_tensors(program), *behind}, key=by_age):
        body = bodies.get(tensor, tensor.body)
        if tensor in bodies or any(load.tensor in renewed for load in loads(body)):
            renewed[tensor] = in_place_of(tensor, replace(tensor, body=rewrite(body, after=repoint)))

    def redirected(step: Step) -> Step:
        if renewed.keys().isdisjoint(step.tensors):
            return step
        new = copy(step)
        for name, field in vars(step).items():
            if isinstance(field, Tensor):
                vars(new)[name] = renewed.get(field, field)
            elif field is step.tensors:
                vars(new)[name] = tuple(renewed.get(each, each) for each in field)
        return new

    results = tuple(renewed.get(result, result) for result in program.results)
    return replace(program, results=results, steps=tuple(map(redirected, program.steps)))
