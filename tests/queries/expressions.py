"""Random expressions of a wanted type. What can fail is always guarded, so no expression should give an error."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from random import Random

from tables import TYPES, typed

DECIMAL = "decimal(6,2)"

# In a template, `{type}` is an expression of that type, `{T}` one of the wanted type, and `{U}` one of another type
# that is the same throughout. `{int!}` is the same column each time. `<<spark|duckdb>>` differs by engine.
ANY_TYPE = [
    "coalesce({T}, {T})",
    "nullif({T}, {T})",
    "case when {boolean} then {T} end",
    "case when {boolean} then {T} else {T} end",
    "case when {boolean} then {T} when {boolean} then {T} else {T} end",
    "case {U} when {U} then {T} when {U} then {T} end",
    "if({boolean}, {T}, {T})",
    "greatest({T}, {T})",
]
OF_TYPE = {
    "int": [
        "({int} + {int})",
        "({int} - {int})",
        "({int} * 2)",
        "abs({int})",
        "({int} & {int})",
        "<<({int!} ^ {int!!})|xor({int!}, {int!!})>>",
        "cast(length({string}) as int)",
        "cast(month({date}) as int)",
        "try_cast({string} as int)",
        "case when {int!} <> 0 then 7 % {int!} else {int} end",
        "case when {string!} in ('1', '2') then cast({string!} as int) end",
        "coalesce(nullif({int!}, 0), {int})",
        "<<size(filter(array({int!}, {int!!}), x -> x > 1))|len([x for x in [{int!}, {int!!}] if x > 1])::int>>",
    ],
    "bigint": ["({bigint} + {int})", "cast({int} as bigint)", "({bigint} * {bigint})"],
    "double": ["({double} + {int})", "({double} * 2)", "({int} / nullif({int}, 0))", "cast({decimal} as double)"],
    DECIMAL: ["cast({decimal} * 2 as decimal(6,2))", "cast(round({decimal}, 1) as decimal(6,2))", "(- {decimal})"],
    "string": [
        "({string} || {string})",
        "upper({string})",
        "substr({string}, 1, 1)",
        "cast({int} as string)",
        "concat_ws('-', {string}, {string})",
    ],
    "date": ["({date} + 1)", "last_day({date})"],
    "boolean": [
        *(f"({{U}} {operator} {{U}})" for operator in ["=", "=", "<>", "<", "<=", ">", ">="]),
        "({int} = {bigint})",
        "({int} < {double})",
        "({U} is not distinct from {U})",
        "({U} is null)",
        "({U} is not null)",
        "({U} between {U} and {U})",
        "({U} in ({U}, {U}))",
        "({U} not in ({U}, {U}))",
        "({U!} in ({=U}, {=U}, {=U}, {=U}))",
        "({U!} not in ({=U}, {=U}, {=U}, {=U}))",
        "({U!} in ({=U}, {U}) and {U!} in ({U}, {=U}))",
        "({U!} in ({=U}, {=U}) and {U!} not in ({=U}, {=U}))",
        "({U!} not in ({=U}, {=U}) or {U!} not in ({=U}, {=U}))",
        "({U!} > {=U} and {=U} <= {U!})",
        "({U!} = {=U} or {U!} = {=U})",
        *["({boolean} and {boolean})", "({boolean} or {boolean})", "(not {boolean})"] * 3,
        "(({boolean!} and {boolean}) or ({boolean!} and {boolean}))",
        "({boolean} is true)",
        "({boolean} is not false)",
        "({string} like 'a%')",
        "({int!} <> 0 and 10 / {int!} > {int})",
        "({int!} = 0 or 10 / {int!} between 2 and 7)",
        "(abs({int!}) > 0 and {boolean} and 7 % {int!} = 1)",
        "({string!} in ('1', '2') and cast({string!} as int) > 1)",
    ],
}


def for_engine(sql: str, engine: str) -> str:
    return re.sub(r"<<(.*?)\|(.*?)>>", r"\2" if engine == "duckdb" else r"\1", sql)


@dataclass(frozen=True)
class Expressions:
    """Makes expressions over some columns."""

    random: Random
    # Each column's SQL, and its type.
    columns: dict[str, str]
    # Makes a subquery of a type, where subqueries are allowed.
    subquery: Callable[["Expressions", str], str] | None = None

    def plain(self) -> "Expressions":
        return replace(self, subquery=None)

    def any_type(self) -> str:
        return self.random.choice(["int", "int", "int", "string", *TYPES])

    def constant(self, kind: str) -> str:
        value = "null" if self.random.random() < 0.12 else self.random.choice(TYPES[kind])
        is_bare = value != "null" and kind in ("int", "string", "boolean")
        return f"({value})" if is_bare else typed(value, kind)

    def column(self, kind: str) -> str:
        """Returns a column of the type, or a constant if there is none."""
        fitting = [name for name, own in self.columns.items() if own == kind]
        return self.random.choice(fitting) if fitting else self.constant(kind)

    def of(self, kind: str, depth: int) -> str:
        chance = self.random.random()
        if depth == 0 or chance < (0.05 if kind == "boolean" else 0.3):
            return self.column(kind) if self.random.random() < 0.75 else self.constant(kind)
        if self.subquery and chance > (0.85 if kind == "boolean" else 0.95):
            return self.subquery(self, kind)
        is_general = self.random.random() < (0.12 if kind == "boolean" else 0.4)
        template = self.random.choice(ANY_TYPE if is_general else OF_TYPE[kind])
        kinds = {"T": kind, "U": self.any_type(), "decimal": DECIMAL}
        repeated: dict[str, str] = {}

        def fill(slot: re.Match[str]) -> str:
            own = kinds.get(slot[2], slot[2])
            if slot[1]:
                return self.constant(own)
            if slot[3]:
                return repeated.setdefault(slot[0], self.column(own))
            return self.of(own, depth - 1)

        return re.sub(r"\{(=?)(\w+)(!*)\}", fill, template)
