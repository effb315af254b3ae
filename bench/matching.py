"""`!match`, from Parquet to Snappy Parquet, beside Splink on DuckDB, and at ten times the size."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from growth import MOST_GROWTH
from inputs import Input, prepare
from measure import TAILRACE, Failed, Run, Settings, alternate, median, peer, tailrace, vacant
from operators import checked_outputs, output, run_script
from queries import parse
from report import BEST, attempt, print_header, print_ratio, print_rows, seconds

SPLINK = "splink"


@dataclass(frozen=True)
class Rule:
    """Columns that must be equal, and perhaps one whose values must be alike."""

    equal: tuple[str, ...]
    alike: str | None = None

    def condition(self, a: str, b: str) -> str:
        # No two of the generated names are so near this bound that rounding could part the engines.
        return f"jaro_winkler_similarity({a}.{self.alike}, {b}.{self.alike}) > 0.9001"

    @property
    def ours(self) -> str:
        return ", ".join(self.equal) + (f" where {self.condition('a', 'b')}" if self.alike else "")

    @property
    def theirs(self) -> str:
        equal = [f"l.{column} = r.{column}" for column in self.equal]
        return " and ".join([*equal, self.condition("l", "r")] if self.alike else equal)


def people(rows: int) -> Input:
    """Two records of a person on average, with gaps and slips. About eight records share a surname and a birthday."""
    letters = ", ".join(f"chr(97 + pick(person, 'letter{n}', 26)::int)" for n in range(8))
    query = f"""
        select scatter(i, {rows}) as id,
            gap(i, 'email', 'person' || person || '@example.com') as email,
            gap(i, 'phone', '+44 ' || (7000000000 + person)) as phone,
            case when pick(i, 'slip', 4) = 0 then name[:4] || name[6:] else name end as given,
            'Surname' || family // 100 as surname,
            date '1950-01-01' + (family % 100 * 181)::int as born
        from (
            select *, concat({letters}) as name, pick(person, 'family', {max(rows // 8, 1)}) as family
            from (select i, pick(i, 'person', {max(rows // 2, 1)}) as person from range({rows}) t(i))
        )"""
    return Input("people", "parquet", query)


def chain(rows: int) -> Input:
    """One entity, in scattered order: each record shares its email with one neighbour and its phone with the other."""
    query = f"""
        select i as id, 'person' || link // 2 || '@example.com' as email, '+44 ' || (link + 1) // 2 as phone
        from (select i, scatter(i, {rows}) as link from range({rows}) t(i))"""
    return Input("chain", "parquet", query)


@dataclass(frozen=True)
class Job:
    """`share` is its part of the section's records, and `least` its target beside Splink."""

    records: Callable[[int], Input]
    rules: list[Rule]
    least: float
    share: float = 1


EXACT = [Rule(("email",)), Rule(("phone",))]
JOBS = {
    "exact": Job(people, EXACT, 3),
    "fuzzy": Job(people, [*EXACT, Rule(("surname", "born"), "given")], 2),
    "chain": Job(chain, EXACT, 3, share=0.4),
}


def run(settings: Settings, source: Path, rules: list[Rule], engine: str) -> Run:
    result = output(settings, engine)
    if engine == TAILRACE:
        text = "; ".join(rule.ours for rule in rules)
        return run_script(settings, f'load parquet.`{source}` as t; !match t "{text}" -idCol id;', result)
    return peer("splink_peer.py", source, vacant(result), *(rule.theirs for rule in rules))


def race(settings: Settings, job: Job, rows: int, peers: list[str]) -> dict[str, list[Run]]:
    source = prepare(settings, job.records(rows))
    return alternate(settings, [TAILRACE, *peers], partial(run, settings, source, job.rules))


def check_one_entity(settings: Settings, rows: int) -> None:
    script = f"load parquet.`{output(settings, TAILRACE)}` as t; select count(*) as n from t where entity = 0;"
    [[count]] = parse(tailrace(settings, script, "--format", "jsonl").stdout)
    if count != rows:
        raise Failed(f"the first entity has {count} records, and not {rows}")


def compare(settings: Settings) -> None:
    print_header("Match, beside Splink, and alone on ten times the records")
    for name in settings.chosen(JOBS):
        with attempt(name):
            job = JOBS[name]
            rows = max(round(settings.rows * job.share), 1)
            runs = race(settings, job, rows, [SPLINK] if settings.peer else [])
            print_rows(f"{name}, {rows:,}", runs, checked_outputs(settings, runs, "id, entity"), {BEST: job.least})
            small, large = runs[TAILRACE], race(settings, job, rows * 10, [])[TAILRACE]
            if job.records is chain:
                check_one_entity(settings, rows * 10)
            beside, growth = f"{rows:,}: {seconds(small)}", median(large) / median(small)
            print_ratio(f"{name}, {rows * 10:,}", "time", seconds(large), beside, growth, most=MOST_GROWTH)
