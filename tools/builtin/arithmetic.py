"""Arithmetic for the calculator: no `eval`, decimal as on paper, and bounded in cost."""

import ast
import decimal
import math
import operator
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from backtrail.tools.errors import ToolError

MAX_LENGTH = 2_000
# Every operation rounds to `prec` digits, which bounds its cost. No whole number in range has more.
_CONTEXT = decimal.Context(prec=320, Emax=300, Emin=-300, rounding=decimal.ROUND_HALF_UP)
_EXACT_DIGITS = 100
_MAX_FACTORIAL = 170  # larger ones overflow anyway
_FRACTION_CONTEXT = decimal.Context(prec=15)


def _floor_divide(left: Decimal, right: Decimal) -> Decimal:
    return Decimal(math.floor(left / right))


def _factorial(number: Decimal) -> int:
    if number != int(number) or number < 0:
        raise ValueError("factorial takes a whole number from 0 up")
    return math.factorial(min(int(number), _MAX_FACTORIAL))


def _log(number: Decimal, base: Decimal | None = None) -> Decimal:
    return number.ln() if base is None else number.ln() / base.ln()


_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: _floor_divide,
    ast.Mod: lambda left, right: left - right * _floor_divide(left, right),
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "abs": abs,
    "round": lambda number, places=0: number.quantize(Decimal(1).scaleb(-int(places))),
    "min": lambda *numbers: min(numbers),
    "max": lambda *numbers: max(numbers),
    "sum": lambda *numbers: sum(numbers),
    "pow": operator.pow,
    "sqrt": Decimal.sqrt,
    "exp": Decimal.exp,
    "ln": Decimal.ln,
    "log": _log,
    "log10": Decimal.log10,
    "log2": lambda number: _log(number, Decimal(2)),
    "factorial": _factorial,
    **{
        name: getattr(math, name)
        for name in ("floor", "ceil", "sin", "cos", "tan", "asin", "acos", "atan", "radians")
    },
}
_CONSTANTS = {"pi": math.pi, "e": math.e}
_SIGNS = str.maketrans({"^": "**", "×": "*", "÷": "/", "−": "-"})
_ALLOWED = f"numbers, + - * / // % **, brackets, pi, e and {', '.join(_FUNCTIONS)}"


def evaluate(expression: str) -> int | float:
    """Return the value of an arithmetic expression, or raise a ToolError that says why not."""
    if len(expression) > MAX_LENGTH:
        raise ToolError(f"The expression is over {MAX_LENGTH} characters.", "invalid_input")
    source = " ".join(expression.translate(_SIGNS).split())
    try:
        with decimal.localcontext(_CONTEXT):
            result = _value(ast.parse(source, mode="eval").body, source.encode())
    except SyntaxError:
        problem = f"This is not arithmetic. Use {_ALLOWED}."
    except (RecursionError, MemoryError):
        problem = "The expression is nested too deeply."
    except ZeroDivisionError:
        problem = "Division by zero."
    except (decimal.Overflow, OverflowError):
        problem = f"A number is over 1e{_CONTEXT.Emax}."
    except (ArithmeticError, ValueError, TypeError):
        problem = "The result is undefined. Check the arguments of each function."
    else:
        return _plain(result)
    raise ToolError(problem, "invalid_input")


def _value(node: ast.expr, source: bytes) -> Decimal:
    def of(child: ast.expr) -> Decimal:
        return _value(child, source)

    match node:
        case ast.Constant(value=float()):  # from its digits, which a float would have rounded
            result: Any = Decimal(source[node.col_offset : node.end_col_offset].decode())
        case ast.Constant(value=int()) if not isinstance(node.value, bool):
            result = node.value
        case ast.Name(id=name) if name in _CONSTANTS:
            result = _CONSTANTS[name]
        case ast.UnaryOp(op=op, operand=operand) if type(op) in _OPERATORS:
            result = _OPERATORS[type(op)](of(operand))
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
            result = _OPERATORS[type(op)](of(left), of(right))
        case ast.Call(func=ast.Name(id=name), args=args, keywords=[]) if name in _FUNCTIONS:
            if len(args) == 1 and isinstance(args[0], ast.List):
                args = args[0].elts
            result = _FUNCTIONS[name](*map(of, args))
        case _:
            raise SyntaxError
    number = +Decimal(str(result))
    if not number.is_finite():
        raise ValueError
    return number


def _plain(number: Decimal) -> int | float:
    """Return an int, exact up to 100 digits, or else a number rounded to 15 digits."""
    if number.adjusted() < _EXACT_DIGITS and number == int(number):
        return int(number)
    rounded = float(_FRACTION_CONTEXT.plus(number))
    return int(rounded) if rounded.is_integer() and abs(rounded) < 1e15 else rounded
