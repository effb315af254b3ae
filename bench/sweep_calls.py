"""The sweep's columns, and a call of each function on them."""

from dataclasses import dataclass

# The table also has `id`, which is unique and scattered, and the key `many`.
COLUMNS = {
    "few": "pick(i, 'few', 16)",
    "n": "(1 + pick(i, 'n', 1000))::int",
    "k": "(1 + pick(i, 'k', 9))::int",
    "b": "pick(i, 'b', 1000000000)",
    "g": "gap(i, 'g', pick(i, 'gaps', 1000)::int)",
    "x": "(1 + pick(i, 'x', 999998)) / 1000000",
    "y": "1 + pick(i, 'y', 1000000) / 1024",
    "m": "(pick(i, 'm', 1000000) * 0.01)::decimal(12, 2)",
    "p": "pick(i, 'p', 2) = 1",
    "s": "' Item ' || b || ' of lot ' || n || ' '",
    "w": "['red', 'green', 'blue', 'amber'][1 + pick(i, 'w', 4)]",
    "digits": "b::varchar",
    "d": "date '2020-01-01' + pick(i, 'd', 2000)::int",
    "d2": "date '2020-01-01' + pick(i, 'd2', 2000)::int",
    "ts": "timestamp '2020-01-01' + to_seconds(pick(i, 'ts', 170000000))",
    "ts2": "timestamp '2020-01-01' + to_seconds(pick(i, 'ts2', 170000000))",
    "day_text": "d::varchar",
    "time_text": "ts::varchar",
    "url": "'https://example.org/item%20' || b || '?lot=' || n",
    "pairs": "'a:' || n || ',b:' || k",
    "bytes": "encode(s)",
    "hexed": "hex(digits)",
    "coded": "base64(bytes)",
    "j": "to_json({n: n, w: w, o: {b: b}})::varchar",
    "a": "list_transform(range(1 + pick(i, 'a', 6)), lambda e: pick(i * 8 + e, 'element', 20)::int)",
    "a2": "[k, n, g]",
    "ja": "to_json(a)::varchar",
    "words": "[w, digits]",
    "nested": "[a, a2]",
    "entries": "[{f: 1, h: n}, {f: 2, h: k}]",
    "mp": "map {'a': n, 'b': k}",
    "mp2": "map {'c': k}",
}

# A line is `NAMES | TAILRACE'S CALL | DUCKDB'S CALL`. In a call, `$` is the name, and `ours=theirs` renames it for
# DuckDB. DuckDB's call is `=` if it is the same, and is left out if there is none. After `~`, its values may rightly
# differ, so only the rows are counted. A call may be a whole query of a column `v`, with `KEY` for the grouping key.
TABLE = """
upper ucase lower lcase length len char_length character_length octet_length=strlen bit_length | $(s) | =
trim ltrim rtrim btrim=trim reverse md5 sha1 sha=sha1 hex | $(s) | =
initcap quote mask soundex crc32 | $(s)
url_encode hash xxhash64=hash | $(s) | ~=
ascii | $(digits) | =
concat | $(s, w) | =
concat_ws | $('-', s, w) | =
substring substr | $(s, k, 8) | =
left right | $(s, k) | =
substring_index | $(s, ' ', 3)
split_part | $(s, ' ', 3) | =
instr contains startswith=starts_with endswith=ends_with | $(s, '12') | =
locate position | $('12', s) | instr(s, '12')
find_in_set | $(w, 'red,green,blue') | coalesce(list_position(['red', 'green', 'blue'], w), 0)
lpad rpad | $(s, 32, '*') | =
repeat | $(w, k) | =
space | $(k) | repeat(' ', k)
replace translate | $(s, 'lot', 'box') | =
overlay | $(s placing 'xy' from 3) | s[:2] || 'xy' || s[5:]
char=chr chr | $(64 + k) | =
levenshtein jaro_winkler_similarity | $(s, w) | =
luhn_check | $(digits)
format_string=printf printf | $('%s-%d', w, n) | =
uuid | $() | ~$()::varchar
format_number | $(m, 2) | format('{:,.2f}', m::double)
to_char to_varchar | $(m, '99999.99')
to_number try_to_number | $(digits, '9999999999') | digits::decimal(10, 0)
url_decode try_url_decode=url_decode | $(url) | =
parse_url try_parse_url | $(url, 'HOST')
unhex | $(hexed) | =
base64 | $(bytes) | =
unbase64=from_base64 | $(coded) | =
encode | $(s, 'utf-8') | $(s)
is_valid_utf8 make_valid_utf8 try_validate_utf8 | $(bytes)
validate_utf8=decode | $(bytes) | =
to_binary try_to_binary | $(hexed, 'hex') | unhex(hexed)
sha2 | $(s, 256) | sha256(s)
like ilike | $(s, '%12%lot%') | s $ '%12%lot%'
rlike regexp regexp_like | $(s, '1[0-9]+5 ') | regexp_matches(s, '1[0-9]+5 ')
regexp_count | $(s, '[0-9]+') | len(regexp_extract_all(s, '[0-9]+'))
regexp_substr=regexp_extract | $(s, '[0-9]+') | =
regexp_instr | $(s, '[0-9]+')
regexp_extract regexp_extract_all | $(s, '([0-9]+) ', 1) | =
regexp_replace | $(s, '[0-9]+', '#') | $(s, '[0-9]+', '#', 'g')
split=string_split | $(s, ' ') | =

now current_timestamp=now localtimestamp=current_localtimestamp current_date curdate=today | $() | ~=
current_timezone | $()
year quarter month day dayofmonth dayofyear weekofyear last_day | $(d) | =
dayofweek | $(d) | $(d) + 1
weekday | $(d) | isodow(d) - 1
dayname | $(d) | strftime(d, '%a')
monthname | $(d) | strftime(d, '%b')
hour minute second | $(ts) | =
extract | $(year from ts) | =
date_part datepart date_trunc | $('month', ts) | =
date_add dateadd | $(d, n) | d + n
date_sub | $(d, n) | d - n
datediff date_diff | $(d, d2) | d - d2
add_months | $(d, k) | (d + to_months(k))::date
next_day | $(d, 'Mon') | d + (8 - isodow(d))::int
months_between | $(d, d2)
trunc | $(d, 'month') | date_trunc('month', d)::date
timestampadd | $(hour, n, ts) | ts + to_hours(n)
timestampdiff | $(hour, ts, ts2) | date_sub('hour', ts, ts2)
make_date | $(2000 + k, k, k) | =
make_timestamp make_timestamp_ntz try_make_timestamp | $(2020, k, k, k, k, k) | make_timestamp(2020, k, k, k, k, k)
try_make_timestamp_ntz | $(2020, k, k, k, k, k) | try(make_timestamp(2020, k, k, k, k, k))
make_timestamp_ltz try_make_timestamp_ltz | $(2020, k, k, k, k, k) | make_timestamptz(2020, k, k, k, k, k)
date_format | $(ts, 'dd/MM/yyyy HH:mm') | strftime(ts, '%d/%m/%Y %H:%M')
to_date try_to_date | $(day_text, 'yyyy-MM-dd') | strptime(day_text, '%Y-%m-%d')::date
date | $(day_text) | day_text::date
to_timestamp to_timestamp_ntz try_to_timestamp timestamp | $(time_text) | time_text::timestamp
to_timestamp_ltz | $(time_text) | time_text::timestamptz
unix_timestamp to_unix_timestamp | $(time_text) | epoch(time_text::timestamp)
from_unixtime | $(b) | strftime(make_timestamp(b * 1000000), '%Y-%m-%d %H:%M:%S')
unix_seconds=epoch unix_millis=epoch_ms unix_micros=epoch_us | $(ts) | =
unix_date | $(d) | d - date '1970-01-01'
date_from_unix_date | $(n) | date '1970-01-01' + n
timestamp_seconds=to_timestamp timestamp_millis=make_timestamp_ms timestamp_micros=make_timestamp | $(b) | =
from_utc_timestamp | $(ts, 'Asia/Tokyo') | timezone('Asia/Tokyo', timezone('UTC', ts))
to_utc_timestamp | $(ts, 'Asia/Tokyo') | timezone('UTC', timezone('Asia/Tokyo', ts))
convert_timezone | $('UTC', 'Asia/Tokyo', ts) | timezone('Asia/Tokyo', timezone('UTC', ts))
window | select window.start as v from t group by $(ts, '1 hour') | select distinct time_bucket('1 hour', ts) v from t
window_time | select $(window) as v from (select window from t group by window(ts, '1 hour'))
make_ym_interval make_interval | $(k, n) | to_years(k) + to_months(n)
make_dt_interval | $(k, n) | to_days(k) + to_hours(n)

abs sign signum=sign ceil ceiling floor sqrt cbrt ln log10 log2 acosh asinh degrees radians | $(y) | =
exp sin cos tan cot asin acos atan sinh cosh tanh atanh | $(x) | =
negative | $(y) | -y
positive | $(y) | +y
expm1 | $(x) | exp(x) - 1
log1p | $(x) | ln(1 + x)
sec | $(x) | 1 / cos(x)
csc | $(x) | 1 / sin(x)
mod pmod try_mod | $(b, n) | b % n
try_divide | $(b, n) | b / n
try_add | $(b, n) | try(b + n)
try_subtract | $(b, n) | try(b - n)
try_multiply | $(b, n) | try(b * n)
round bround=round_even | $(y, 2) | =
rint | $(y) | round_even(y, 0)
pow power atan2 | $(y, x) | =
log | $(2, y) | =
hypot | $(x, y) | sqrt(x * x + y * y)
pi | $() | =
e | $() | exp(1)
rand=random random | $() | ~=
randn | $()
factorial | $(k) | =
width_bucket | $(y, 0, 1000, 10) | floor(y / 100) + 1
bin bit_count | $(b) | =
conv | $(digits, 10, 16) | hex(digits::bigint)
shiftleft | $(b, k) | b << k
shiftright shiftrightunsigned | $(b, k) | b >> k
bit_get getbit | $(b, k) | (b >> k) & 1

cast try_cast | $(digits as bigint) | =
string | $(b) | b::varchar
boolean tinyint smallint | $(k) | k::$
int bigint float double | $(digits) | digits::$
decimal | $(digits) | digits::decimal(10, 0)
binary | $(s) | encode(s)
typeof | $(n) | ~=
if | $(p, s, w) | =
coalesce nvl=ifnull ifnull nullif greatest least | $(g, n) | =
nvl2 | $(g, n, k) | if(g is null, k, n)
nullifzero | $(g) | nullif(g, 0)
zeroifnull | $(g) | ifnull(g, 0)
isnull | $(g) | g is null
isnotnull | $(g) | g is not null
equal_null | $(g, n) | g is not distinct from n
isnan | $(x) | =
nanvl | $(x, y) | if(isnan(x), y, x)
decode | $(k, 1, 'one', 2, 'two', w) | case k when 1 then 'one' when 2 then 'two' else w end
elt | $(k % 2 + 1, s, w) | if(k % 2 = 0, s, w)
raise_error=error | if(n % 2000 = 0, $(s), w) | =
assert_true | $(n % 2000 > 0) | if(n % 2000 > 0, null, error('no'))

array=list_value | $(n, k, g) | =
size=len cardinality=len array_size=len array_min=list_min array_max=list_max | $(a) | =
sort_array=list_sort array_sort=list_sort | $(a) | =
array_distinct=list_distinct | $(a) | ~=
shuffle | $(a)
get | $(a, k) | a[k + 1]
element_at try_element_at | $(a, 1) | a[1]
array_contains array_append | $(a, k) | =
array_position | $(a, k) | coalesce(list_position(a, k), 0)
array_remove | $(a, k) | list_filter(a, lambda e: e <> k)
array_prepend | $(a, k) | $(k, a)
array_insert | $(a, 2, k) | a[:1] || [k] || a[2:]
array_repeat | $(n, k) | repeat([n], k)
array_union | $(a, a2) | ~list_distinct(a || a2)
array_intersect arrays_overlap=list_has_any arrays_zip=list_zip | $(a, a2) | ~=
array_except | $(a, a2)
array_compact | $(a2) | list_filter(a2, lambda e: e is not null)
slice | $(a, 1, 3) | a[1:3]
flatten | $(nested) | =
array_join=array_to_string | $(words, ',') | =
sequence=generate_series | $(1, k) | =
map | $('a', n, 'b', k) | map {'a': n, 'b': k}
map_from_arrays=map | $(words, words) | =
map_from_entries | $(entries) | =
map_keys map_values map_entries | $(mp) | =
map_contains_key=map_contains | $(mp, 'b') | =
map_concat | $(mp, mp2) | =
str_to_map | $(pairs)
named_struct | $('n', n, 'w', w) | {n: n, w: w}
struct | $(n, w) | {n: n, w: w}
from_json | $(j, 'n int, w string').n | $(j, '{"n": "int", "w": "varchar"}').n
to_json | $(mp) | =
get_json_object=json_extract_string | $(j, '$.o.b') | =
json_array_length | $(ja) | =
json_object_keys=json_keys | $(j) | =
schema_of_json | $('{"n": 1}')

count sum try_sum=sum avg mean try_avg=avg min max bit_and bit_or bit_xor | $(g) | =
count_if bool_and every=bool_and bool_or any=bool_or some=bool_or | $(p) | =
min_by max_by | $(n, id) | =
first first_value=first any_value last last_value=last collect_list=list array_agg | $(n) | ~=
mode approx_count_distinct | $(n) | ~=
collect_set | $(n) | ~list(distinct n)
listagg string_agg | $(w, ',') | ~=
stddev std=stddev stddev_samp stddev_pop variance var_samp var_pop median | $(y) | =
skewness kurtosis=kurtosis_pop | $(y) | ~=
covar_samp covar_pop regr_avgx regr_avgy regr_sxx regr_sxy regr_syy regr_count | $(y, x) | =
regr_slope regr_intercept regr_r2 corr | $(y, id) | ~=
grouping grouping_id | select $(KEY) as v from t group by rollup (KEY) | =
percentile=quantile_cont percentile_approx=quantile_disc approx_percentile=quantile_disc | $(y, 0.75) | =
percentile_cont percentile_disc | $(0.75) within group (order by y) | =

row_number rank dense_rank percent_rank cume_dist | $() | =
ntile | $(4) | =
nth_value lag lead | $(n, 2) | =
monotonically_increasing_id | select $() + n as v from t | select row_number() over () - 1 + n as v from t

explode=unnest explode_outer=unnest | $(a) | =
posexplode posexplode_outer | select f + h as v from t lateral view $(a) z as f, h | \
    select generate_subscripts(a, 1) - 1 + unnest(a) as v from t
inline inline_outer | select f + h as v from t lateral view $(entries) z as f, h | \
    select f + h as v from (select unnest(entries, recursive := true) from t)
stack | $(2, n, k) | unnest([n, k])
json_tuple | select concat(f, h) as v from t lateral view $(j, 'n', 'w') z as f, h | \
    select concat(f[1], f[2]) as v from (select json_extract_string(j, ['n', 'w']) as f from t)

transform | $(a, e -> e + k) | list_transform(a, lambda e: e + k)
filter | $(a, e -> e > k) | list_filter(a, lambda e: e > k)
exists | $(a, e -> e > k) | len(list_filter(a, lambda e: e > k)) > 0
forall | $(a, e -> e > k) | len(list_filter(a, lambda e: e <= k)) = 0
aggregate reduce | $(a, 0, (f, e) -> f + e) | list_reduce(a, lambda f, e: f + e, 0)
zip_with | $(a, a2, (f, e) -> f + e) | list_transform(list_zip(a, a2), lambda e: e[1] + e[2])
transform_keys | $(mp, (f, e) -> upper(f)) | map(list_transform(map_keys(mp), lambda f: upper(f)), map_values(mp))
transform_values | $(mp, (f, e) -> e + 1) | map(map_keys(mp), list_transform(map_values(mp), lambda e: e + 1))
map_filter | $(mp, (f, e) -> e > 5) | map_from_entries(list_filter(map_entries(mp), lambda e: e.value > 5))
map_zip_with | $(mp, mp2, (f, e, h) -> coalesce(e, h))
"""


@dataclass(frozen=True)
class Call:
    ours: str
    theirs: str | None
    is_exact: bool = True


def named(call: str, name: str) -> str:
    """A `$` before a dot starts a JSON path, and stays."""
    return "$.".join(part.replace("$", name) for part in call.split("$."))


def calls() -> dict[str, Call]:
    found = {}
    for line in filter(None, TABLE.splitlines()):
        names, ours, theirs = [part.strip() for part in [*line.split(" | "), ""][:3]]
        is_exact, theirs = not theirs.startswith("~"), theirs.removeprefix("~")
        for entry in names.split():
            name, _, other = entry.partition("=")
            peer = named(ours if theirs == "=" else theirs, other or name)
            found[name] = Call(named(ours, name), peer or None, is_exact)
    return found


CALLS = calls()
