"""Random calls of any function with extreme arguments. Most are errors, and none may be an internal one."""

from random import Random

# Each list has values of one kind.
ARGUMENTS = [
    ["0", "1", "-1", "2", "40", "2147483647", "-2147483648", "cast(null as int)"],
    ["0", "1", "-3", "9223372036854775807", "-9223372036854775808", "127y", "-128y", "null"],
    ["0d", "-0.5d", "0.5", "1e308", "double('nan')", "double('-inf')", "float(3e38)", "9" * 38, "-0." + "9" * 37],
    ["''", "'a'", "' é😀 b,c'", "'%'", "'\\\\'", "'$1'", "'(a)|'", "'1'", "'-'", "cast(null as string)", "x'ff00'"],
    ["'UTC'", "'+18:00'", "'Asia/Tokyo'", "'-18:00'", "'yyyy-MM-dd'", "'year'", "'week'", "'Mon'", "'99.9'", "'%1$s'"],
    ["'{\"a\":[1,null]}'", "'$.a[0]'", "'a array<int>'", "'utf-8'", "'http://a/b?c=d'", "'1 day'", "'2024-02-29'"],
    [
        *["date'0001-01-01'", "date'9999-12-31'", "date'+262142-12-31'", "date'-262143-01-01'", "date'2024-02-29'"],
        *["timestamp'+262142-12-31 23:59:59'", "timestamp'-262143-01-01'", "timestamp'2024-03-10 02:30:00Z'"],
        *["timestamp_micros(9223372036854775807)", "timestamp_micros(-9223372036854775808)"],
        "date_from_unix_date(2147483647)",
    ],
    ["interval 1 day", "interval -1 month", "interval 178956970 year", "interval 106751991 day", "true", "false"],
    ["array()", "array(1, null, 2)", "array('a', '')", "array(array(1), null)", "array(null)", "array(1e308, 0d)"],
    [
        "map()",
        "map('a', 1)",
        "map(1, null)",
        "named_struct('a', 1, 'b', null)",
        "array(named_struct('a', 1, 'b', 'x'))",
    ],
]


class Calls:
    """Makes calls of the functions, which come with their families. It favours the kinds of arguments that worked."""

    def __init__(self, seed: int, functions: list[tuple[str, str]]) -> None:
        self.random = Random(seed)
        self.functions = functions
        self.accepted: dict[str, list[list[list[str]]]] = {name: [] for name, _ in functions}

    def next(self) -> str:
        random = self.random
        name, family = random.choice(self.functions)
        if self.accepted[name] and random.random() < 0.7:
            kinds = random.choice(self.accepted[name])
        else:
            kinds = random.choices(ARGUMENTS, k=random.choice([1, 1, 2, 2, 2, 3, 3, 4]))
        self.last = name, kinds
        values = [random.choice(kind) for kind in kinds]
        # Constants are computed while planning, and columns while running.
        arguments = [random.choice([value, f"c{at}"]) for at, value in enumerate(values)]
        columns = ", ".join(f"if(id < 2, {value}, null) as c{at}" for at, value in enumerate(values))
        is_window = family == "Windows" or (family == "Aggregates" and random.random() < 0.3)
        over = " over (order by id)" if is_window else ""
        return f"select {name}({', '.join(arguments)}){over} from (select id, {columns} from range(3)) v"

    def accept_last(self) -> None:
        name, kinds = self.last
        if kinds not in self.accepted[name]:
            self.accepted[name].append(kinds)
