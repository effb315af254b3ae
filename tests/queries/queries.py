"""Random queries that have one right answer: joins, subqueries, groupings, windows and set operations."""

from dataclasses import dataclass
from itertools import count
from random import Random

from expressions import DECIMAL, Expressions
from tables import COLUMNS, ROWS

JOINS = ["join", "join", "left join", "left join", "right join", "full join", "semi join", "anti join"]
FRAMES = [
    "",
    "range between unbounded preceding and current row",
    "range between current row and unbounded following",
    "rows between unbounded preceding and unbounded following",
]


@dataclass
class Relation:
    sql: str
    # Each column's SQL, and its type.
    columns: dict[str, str]


class Queries:
    """Makes the query that belongs to a seed."""

    def __init__(self, seed: str) -> None:
        self.random = Random(seed)
        self.numbers = count()

    def sometimes(self, share: float) -> bool:
        return self.random.random() < share

    def name(self, start: str) -> str:
        return f"{start}{next(self.numbers)}"

    def depth(self) -> int:
        return self.random.choice([0, 1, 1, 2, 2, 3])

    def table(self, depth: int) -> Relation:
        alias = self.name("r")
        if depth > 0 and self.sometimes(0.45):
            inner = self.query(depth - 1)
            sql, columns = f"({inner.sql})", inner.columns
        else:
            sql, columns = self.random.choices(list(ROWS), list(ROWS.values()))[0], COLUMNS
        return Relation(f"{sql} {alias}", {f"{alias}.{name}": kind for name, kind in columns.items()})

    def link(self, left: dict[str, str], right: dict[str, str]) -> str:
        """Returns a condition between two sets of columns, most often an equality."""
        kind = self.random.choice(list(right.values()))
        sides = [Expressions(self.random, columns) for columns in (left, right)]
        a, b = (side.of(kind, 1) if self.sometimes(0.15) else side.column(kind) for side in sides)
        condition = f"{a} {self.random.choice(['='] * 6 + ['<', '<>', 'is not distinct from'])} {b}"
        if self.sometimes(0.35):
            more = Expressions(self.random, left | right).of("boolean", self.depth())
            return f"({condition}) {self.random.choice(['and', 'and', 'and', 'or'])} {more}"
        return condition

    def joined(self, depth: int) -> Relation:
        left = self.table(depth)
        for _ in range(self.random.choice([0, 0, 1, 1, 2])):
            right, join = self.table(depth), self.random.choice(JOINS)
            sql = f"{left.sql} {join} {right.sql} on {self.link(left.columns, right.columns)}"
            left = Relation(sql, left.columns if join in ("semi join", "anti join") else left.columns | right.columns)
        return left

    def subquery(self, outer: Expressions, kind: str) -> str:
        table = self.table(1 if self.sometimes(0.2) else 0)
        inner = Expressions(self.random, table.columns)
        conditions = [self.link(outer.columns, table.columns)] if self.sometimes(0.55) else []
        if self.sometimes(0.4):
            conditions.append(inner.of("boolean", 1))
        source = table.sql + (f" where ({') and ('.join(conditions)})" if conditions else "")
        negation = self.random.choice(["", "not "])
        if kind != "boolean":
            return f"(select {self.aggregate(inner, kind)} from {source})"
        if self.sometimes(0.4):
            return f"({negation}exists (select 1 from {source}))"
        own = outer.any_type()
        return f"({outer.plain().of(own, 1)} {negation}in (select {inner.of(own, 1)} from {source}))"

    def aggregate(self, rows: Expressions, kind: str, over: str = "") -> str:
        any_value = rows.column(self.random.choice(list(rows.columns.values())))
        # A constant would make an aggregate in a subquery belong to the outer query in some engines.
        value = f"if({any_value} is null, {rows.of(kind, 1)}, {rows.column(kind)})" if self.sometimes(0.3) else None
        value = value or rows.column(kind)
        calls = [f"min({value})", f"max({value})"]
        if kind in ("int", "bigint"):
            calls += ["count(*)", f"count({any_value})", f"sum({value})", f"sum({value})"]
            calls += [] if over else [f"count(distinct {any_value})", f"sum(distinct {value})"]
        elif kind == DECIMAL:
            calls.append(f"sum({value})")
        elif kind == "double":
            calls.append(f"avg({rows.column('int')})")
        elif kind == "boolean":
            calls += [f"bool_and({value})", f"bool_or({value})"]
        call = self.random.choice(calls)
        if not over and self.sometimes(0.15):
            call += f" filter (where {rows.of('boolean', 1)})"
        elif not over and kind == "int" and self.sometimes(0.1):
            divisor = rows.column("int")
            call = f"sum(7 % {divisor}) filter (where {divisor} <> 0)"
        return f"cast({call} {over} as {kind})"

    def order(self, keys: list[str]) -> str:
        ways = [f"{way} nulls {nulls}" for way in ("asc", "desc") for nulls in ("first", "last")]
        return "order by " + ", ".join(f"{key} {self.random.choice(ways)}" for key in keys)

    def window(self, rows: Expressions, kind: str) -> str:
        """Returns a call whose result does not depend on the order of rows that tie."""
        names = list(rows.columns)
        partition = f"partition by {self.random.choice(names)}" if self.sometimes(0.7) else ""
        order = self.order(self.random.choices(names, k=self.random.choice([1, 2])))
        if kind == "int" and self.sometimes(0.5):
            return f"cast({self.random.choice(['rank', 'dense_rank'])}() over ({partition} {order}) as int)"
        frame = f"{order} {self.random.choice(FRAMES)}" if self.sometimes(0.7) else ""
        return self.aggregate(rows, kind, f"over ({partition} {frame})")

    def grouping(self, rows: Expressions, kinds: list[str]) -> tuple[list[str], str]:
        """Returns a select list of these types, and the clauses that group for it."""
        keys = self.random.sample(list(rows.columns), min(len(rows.columns), self.random.choice([0, 1, 1, 2])))
        grouped = Expressions(self.random, {key: rows.columns[key] for key in keys})
        items = [grouped.of(kind, 1) if self.sometimes(0.45) else self.aggregate(rows, kind) for kind in kinds]
        items[0] = items[0] if keys else self.aggregate(rows, kinds[0])
        listed = ", ".join(keys)
        clauses = f" group by {listed}" if keys else ""
        if keys and self.sometimes(0.15):
            # Spark gives no total for no rows.
            return items, f" group by {self.random.choice(['rollup', 'cube'])}({listed}) having count(*) > 0"
        if self.sometimes(0.3):
            results = {self.aggregate(rows, kind): kind for kind in ("int", "int")}
            clauses += f" having {Expressions(self.random, grouped.columns | results).of('boolean', 2)}"
        return items, clauses

    def select(self, depth: int, kinds: list[str]) -> Relation:
        source = self.joined(depth)
        rows = Expressions(self.random, source.columns, self.subquery)
        conditions = [rows.of("boolean", self.depth()) for _ in range(self.random.choice([0, 0, 0, 1, 1, 1, 1, 2]))]
        clauses = f" where {' and '.join(conditions)}" if conditions else ""
        if self.sometimes(0.3):
            items, grouping = self.grouping(rows.plain(), kinds)
            clauses += grouping
        else:
            items = [self.window(rows.plain(), k) if self.sometimes(0.12) else rows.of(k, self.depth()) for k in kinds]
        names = [self.name("c") for _ in kinds]
        listed = ", ".join(f"{item} as {name}" for item, name in zip(items, names, strict=True))
        distinct = "distinct " if self.sometimes(0.15) else ""
        return Relation(f"select {distinct}{listed} from {source.sql}{clauses}", dict(zip(names, kinds, strict=True)))

    def query(self, depth: int) -> Relation:
        kinds = [Expressions(self.random, {}).any_type() for _ in range(self.random.randint(1, 3))]
        query = self.select(depth, kinds)
        if self.sometimes(0.15):
            operator = self.random.choice(["union", "intersect", "except"]) + self.random.choice(["", " all"])
            query.sql = f"({query.sql}) {operator} ({self.select(depth, kinds).sql})"
        if self.sometimes(0.15):
            query.sql += f" {self.order(list(query.columns))} limit {self.random.choice([0, 1, 2, 3, 5, 8])}"
            query.sql += " offset 1" if self.sometimes(0.3) else ""
        return query


def query(seed: str) -> str:
    queries = Queries(seed)
    return queries.query(queries.random.choice([0, 1, 1, 2])).sql
