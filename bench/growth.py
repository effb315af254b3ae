"""Scripts and inputs whose time or memory could outgrow their size, each at one size and at ten times that."""

import json
from collections.abc import Callable

from measure import Failed, Run, Settings, median, peak, process
from queries import cause, parse, script_file
from report import megabytes, print_header, print_ratio, print_row, seconds

ADDRESS_SPACE = 8 << 30
MOST_GROWTH = 12
# A script, and the one number that it must give.
Case = tuple[str, int]


def statements(_: Settings, size: int) -> Case:
    lines = "".join(f"select id + {n} as n from t where id = 0 as t{n};\n" for n in range(1, size + 1))
    return f"select id from range(10) as t;\n{lines}select n from t{size};", size


def chain(_: Settings, size: int) -> Case:
    lines = "".join(f"select id, n + 1 as n from t{n} where n >= 0 as t{n + 1};\n" for n in range(size))
    return f"select id, id as n from range(10) as t0;\n{lines}select sum(n) as n from t{size};", 45 + 10 * size


def cases(_: Settings, size: int) -> Case:
    """Each update names the column three times, so the last filter triples with each that it is pushed through."""
    lines = "".join(f"select case when n = {n} then n + 1 else n end as n from t as t;\n" for n in range(size))
    script = f"select id as n from range(100) as t;\n{lines}select sum(n) as n from t where n > 0;"
    return script, sum(max(n, size) for n in range(100))


def union(_: Settings, size: int) -> Case:
    lines = "".join(f"select id + {n} as k, {n} as v from range(10) as t{n};\n" for n in range(size))
    whole = " union all ".join(f"select * from t{n}" for n in range(size))
    return f'{lines}{whole} as t;\n!distinct t "k";\nselect count(*) as n from t;', size + 9


def keys(settings: Settings, size: int) -> Case:
    """Each record has one of the optional keys, and each key is in ten records."""
    path = settings.store / f"optional-keys-{size}.jsonl"
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as file:
        for n in range(size * 10):
            print(json.dumps({"id": n, f"key_{n % size:04}": f"v{n % 1000}"}), file=file)
    copy = settings.store / "optional-keys.parquet"
    script = f"load json.`{path}` as t;\nsave overwrite t as parquet.`{copy}`;\nload parquet.`{copy}` as saved;\n"
    return f"{script}select count(id) + count(key_0000) as n from saved;", size * 10 + 10


def explode(_: Settings, size: int) -> Case:
    script = f"""select sequence(id, id + {size - 1}) as a from range(1) as t;
select explode(a) as x, size(a) as n from t as items;
select sum(x + n) as n from items;"""
    return script, size * (size - 1) // 2 + size * size


# Each case, and its larger size.
CASES: dict[str, tuple[Callable[[Settings, int], Case], int]] = {
    "statements": (statements, 2_000),
    "chain": (chain, 500),
    "cases": (cases, 12),
    "union": (union, 300),
    "keys": (keys, 4_900),
    "explode": (explode, 60_000),
}


def measure(settings: Settings, name: str, size: int) -> list[Run]:
    script, expected = CASES[name][0](settings, size)
    command = [settings.binary, "run", script_file(settings, f"{name}-{size}", f"{script}\n"), "--format", "jsonl"]
    runs = [process(*command, timeout=settings.timeout, most_bytes=ADDRESS_SPACE) for _ in range(settings.runs)]
    if parse(runs[0].stdout) != [[expected]]:
        raise Failed(f"the answer is {runs[0].stdout.strip()}, and not {expected}")
    return runs


def compare(settings: Settings) -> None:
    print_header(f"Ten times the size, within {ADDRESS_SPACE >> 30} GB of address space")
    measured = []
    for name in settings.chosen(CASES):
        size = max(round(CASES[name][1] * settings.scale), 1)
        tenth, small = max(size // 10, 1), None
        try:
            small = measure(settings, name, tenth)
            measured.append((f"{name}, {size:,}", f"{tenth:,}:", measure(settings, name, size), small))
        except Failed as error:
            beside = f"{tenth:,}: {seconds(small)}, {megabytes(peak(small))}" if small else ""
            print_row(f"{name}, {size if small else tenth:,}", cause(error), "", beside, "", "", "failed")
    for job, label, large, small in sorted(measured, key=lambda case: median(case[3]) / median(case[2])):
        time, memory = median(large) / median(small), peak(large) / peak(small)
        print_ratio(job, "time", seconds(large), f"{label} {seconds(small)}", time, most=MOST_GROWTH)
        beside = f"{label} {megabytes(peak(small))}"
        print_ratio(job, "peak memory", megabytes(peak(large)), beside, memory, most=MOST_GROWTH)
