"""From a study's run records to its table of results."""

from collections import Counter
from pathlib import Path
from statistics import mean, median
from typing import Any

from mpipca.clock import PHASES
from mpipca.scaling import checks
from mpipca.scaling.study import Point, Study, read_json, run_path

Row = dict[str, Any]

_BUSY_CORES = 0.25  # that other programs kept working just before a run
_SHORT_SECONDS = 0.5  # below this, the timer's noise and fixed costs decide
_FAR_APART = 0.2  # the range of the repeats, as a share of their median

COLUMNS = (
    *("nodes", "ranks", "threads", "rows", "features", "mode"),
    *("seconds", "seconds_min", "seconds_max", "launch_seconds", *PHASES[:-1]),
    *("speedup", "efficiency", "oversubscribed", "serial_fraction", "gflops", "gb_per_second", "imbalance"),
    *("passes", "n_iter", "seconds_per_iteration", "per_pass", "page_cache"),
    *("repeats", "check", "status", "doubts", "other", "serial_share"),
)


def results(study: Study, folder: Path) -> list[Row]:
    """A row for every point. What a failed or missing point lacks is None."""
    repeats = range(study.repeats)
    paths = {point: [run_path(folder, point, repeat) for repeat in repeats] for point in study.points}
    records = {point: [read_json(path) for path in own if path.exists()] for point, own in paths.items()}
    good = {point: [record for record in own if "failure" not in record] for point, own in records.items()}
    rows = []
    for point in study.points:
        failures = [record["failure"] for record in records[point] if "failure" in record]
        row = dict.fromkeys(COLUMNS) | vars(point) | {"mode": study.mode, "repeats": len(good[point])}
        row |= {"cores": point.cores, "failure": failures[0] if failures else None}
        row |= {"command_line": records[point][0]["command_line"] if records[point] else None}
        row["status"] = "ok" if good[point] else "failed" if failures else "missing"
        if good[point]:
            row |= _measures(good[point]) | _check(folder, point, good)
        rows.append(row)
    for features in study.features:
        _compare(study, [row for row in rows if row["features"] == features and row["status"] == "ok"])
    return rows


def amdahl_fraction(rows: list[Row]) -> float | None:
    """The serial fraction s that best fits time = s + (1 - s)/p, on points with cores of their own."""
    usable = [row for row in rows if row["serial_fraction"] is not None and not row["oversubscribed"]]
    weights = [(1 - row["efficiency"] / row["speedup"]) ** 2 for row in usable]
    total = sum(weight * row["serial_fraction"] for weight, row in zip(weights, usable, strict=True))
    return min(1, max(0, total / sum(weights))) if usable else None


def doubts(rows: list[Row]) -> list[str]:
    """Why the times cannot be trusted, as sentences."""
    counts = Counter(doubt for row in rows for doubt in (row["doubts"] or "").split("; ") if doubt)
    cures = {
        "busy machine": "other programs were using the cores. Run the study on an idle machine",
        "very short": f"a run took under {_SHORT_SECONDS} s. Give more rows",
        "repeats far apart": f"the repeats lie more than {_FAR_APART:.0%} apart. "
        "Give more --repeats, or a quieter machine",
    }
    return [f"At {count} of {len(rows)} points, {cures[doubt]}." for doubt, count in counts.items()]


def _measures(records: list[dict[str, Any]]) -> Row:
    totals = [record["seconds"]["total"] for record in records]
    seconds = median(totals)
    first = records[0]
    disk_share = median(record["disk_bytes"] / record["bytes_per_pass"] for record in records)
    doubted = {
        "busy machine": median(record.get("busy_cores", 0) for record in records) > _BUSY_CORES,
        "very short": seconds < _SHORT_SECONDS,
        "repeats far apart": max(totals) - min(totals) > _FAR_APART * seconds,
    }
    return {
        "doubts": "; ".join(doubt for doubt, applies in doubted.items() if applies),
        "nodes": first["nodes"],
        "seconds": seconds,
        "seconds_min": min(totals),
        "seconds_max": max(totals),
        "launch_seconds": median(record["wall_seconds"] - record["seconds"]["total"] for record in records),
        **_phases(records),
        "oversubscribed": any(record["oversubscribed"] for record in records),
        "gflops": first["flops"] / seconds / 1e9,
        "gb_per_second": first["bytes_per_pass"] * first["passes"] / seconds / 1e9,
        "imbalance": median(record["imbalance"] for record in records),
        "passes": first["passes"],
        "n_iter": first["n_iter"],
        "seconds_per_iteration": seconds / max(1, first["n_iter"]),
        "page_cache": disk_share < 0.1,
    }


def _phases(records: list[dict[str, Any]]) -> Row:
    """The phases of the middle run, or the mean of the middle two. They add up to the median total."""
    ordered = sorted(records, key=lambda record: record["seconds"]["total"])
    middle = [ordered[(len(ordered) - 1) // 2], ordered[len(ordered) // 2]]
    named = {phase: mean(record["seconds"][phase] for record in middle) for phase in PHASES[:-1]}
    rest = mean(record["seconds"]["total"] for record in middle) - sum(named.values())
    shares = [record["serial_share"] for record in middle if "serial_share" in record]  # older ones lack it
    return named | {"other": max(0, rest), "serial_share": mean(shares) if shares else None}


def _check(folder: Path, point: Point, good: dict[Point, list[dict[str, Any]]]) -> Row:
    verdicts = {}
    if good[point][0]["known_answer"] is not None:
        verdicts["known answer"] = all(record["known_answer"] for record in good[point])
    size = point.rows, point.features
    baseline = next(other for other, own in good.items() if own and (other.rows, other.features) == size)
    path = run_path(folder, point, "reference")
    reference = good[baseline][0] if baseline != point else read_json(path) if path.exists() else None
    if reference and "failure" not in reference:
        verdicts["same as on fewer cores"] = all(checks.agree(record, reference) for record in good[point])
    if wrong := [name for name, is_right in verdicts.items() if not is_right]:
        return {"check": f"FAILED: {', '.join(wrong)}", "status": "wrong"}
    return {"check": ", ".join(verdicts) or "is the reference"}


def _compare(study: Study, rows: list[Row]) -> None:
    """Add each row's speed-up over the point with the fewest cores; per pass, if their work differed."""
    per_pass = len({row["passes"] for row in rows}) > 1
    for row in rows:
        base = rows[0]
        cores = row["cores"] / base["cores"]
        ratio = base["seconds"] / row["seconds"] * (row["passes"] / base["passes"] if per_pass else 1)
        speedup = ratio * cores if study.kind == "weak" else ratio
        row |= {"speedup": speedup, "efficiency": speedup / cores, "per_pass": per_pass}
        if cores > 1 and study.kind != "weak":
            fraction = (1 / speedup - 1 / cores) / (1 - 1 / cores)  # Karp and Flatt's
            # No share explains a slowdown, or a gain past p.
            row["serial_fraction"] = min(1, max(0, fraction))
