"""`farm run`."""

import itertools
import re
import secrets
from contextlib import chdir, closing
from dataclasses import asdict, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from farm.commands import options
from farm.errors import UsageError
from reports.errors import reading

if TYPE_CHECKING:
    from farm.plan import Plan
    from reports.model import Network
    from reports.store import CaseBatch

DEFAULT_CASES = 2000


@click.command()
@click.option("--suite", help="Such as conv, gemm or all; `farm ops` lists them.")
@click.option("--op", "ops", multiple=True, metavar="NAME", help="Only these operators.")
@click.option(
    "--cases", type=click.IntRange(1, 10**9), help=f"Cases for each device.  [default: {DEFAULT_CASES}]"
)
@click.option("--duration", type=options.Duration(), help="Draw cases for this long instead, such as 8h.")
@click.option(
    "--seed", type=click.IntRange(0), help="The same seed gives the same cases.  [default: a new one]"
)
@click.option(
    "--from", "case_file", type=options.PATH, help="Run these cases, one a line, instead of drawing."
)
@click.option("--model", type=options.PATH, help="Run the layers of this ONNX model instead of drawing.")
@click.option(
    "--dim", "dims", multiple=True, metavar="NAME=LENGTH", help="Set a symbolic length.  [default: 1]"
)
@options.device
@options.target
@click.option("--address", metavar="HOST:PORT", help="Run on the fleet of this head.")
@click.option("--no-ray", is_flag=True, help="Drive this machine's devices directly.")
@options.config
@options.timeout
@options.baseline
@click.option("--earlier", multiple=True, type=options.PATH, help="An earlier run, or a folder of them.")
@options.fail_on
@click.option(
    "--shrink-time", type=options.Duration(), default="5m", show_default=True, help="For all failures."
)
@click.option(
    "--patience", type=options.Duration(), default="2m", show_default=True, help="For a lost device."
)
@click.option("--out", type=options.PATH, help="The run directory.  [default: runs/DATE-TIME]")
@click.option("--resume", type=options.PATH, help="Continue the run in this directory.")
@click.pass_context
def run(context: click.Context, /, **given: Any) -> None:
    """Check operators on every device, and write a report."""
    for one, other in (
        ("cases", "duration"),
        ("address", "no_ray"),
        ("case_file", "cases"),
        ("case_file", "duration"),
        *(("model", other) for other in ("case_file", "cases", "duration")),
    ):
        if given[one] and given[other]:
            names = (param.opts[0] for param in context.command.params if param.name in (one, other))
            raise UsageError(f"{' and '.join(names)} exclude each other")
    if given["dims"] and not (given["model"] or given["resume"]):
        raise UsageError("--dim needs --model")
    typed = {name for name in given if context.get_parameter_source(name) is ParameterSource.COMMANDLINE}
    context.exit(_resume(given, typed) if given["resume"] else _start(given))


def _start(given: dict[str, Any]) -> int:
    from rich.console import Console

    from farm import run, trust
    from farm.config import load_config
    from farm.knowledge import load_baseline, starting_notes
    from reports.device_ids import matches

    plan, batches, model = _plan(given)
    config, console = load_config(given["config"]), Console(stderr=True)
    notes = starting_notes(plan.ops, load_baseline(given["baseline"]), given["earlier"])
    notes["expected"] = [p for p in config.expect if not plan.devices or matches(p, plan.devices)]
    notes |= {"model": asdict(model)} if model else {}
    folder = given["out"] or options.RUNS / f"{datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"
    run.refuse_if_used(folder)
    with (
        closing(run.open_transport(plan, config, console)) as transport,
        run.claim(folder, new=True) as store,
    ):
        trust.remember(plan)
        run.begin(store, plan, notes, batches)
        problems = run.carry_out(plan, store, transport, console)
        return run.conclude(store, problems, console)


def _resume(given: dict[str, Any], typed: set[str]) -> int:
    """Where and how patiently to run may change. What to run may not."""
    from rich.console import Console

    from farm import run, trust
    from farm.config import load_config
    from farm.knowledge import load_baseline
    from farm.plan import Plan
    from reports.render.wording import printable
    from reports.store import Store

    folder, console = given["resume"], Console(stderr=True)
    with reading(folder), Store(folder) as store:
        if (stored := store.note("plan")) is None:
            raise UsageError(f"--resume {folder}: that run was stopped before it began; start it anew")
        dims = store.note("model", {}).get("dims", {})
        plan = Plan(**stored)
    if (given["model"] and given["model"].name != plan.title) or _dims(given).items() - dims.items():
        settings = "".join(f" with {name}={length}" for name, length in dims.items())
        raise UsageError(printable(f"--model or --dim: the run to resume checks {plan.title}{settings}"))
    asked = {"seed": plan.seed, "cases": plan.cases, "duration": plan.duration, "out": folder}
    for name, value in asked.items():
        if name in typed and given[name] != value:
            raise UsageError(f"--{name} {given[name]}: the run to resume has {value}")
    if typed & {"suite", "ops"} and plan.drawn and _chosen_ops(given) != plan.ops:
        raise UsageError(f"--suite or --op: the run to resume checks {plan.title}")
    changes = {field: value for name, (field, value) in _settings(given).items() if name in typed}
    if typed & {"address", "no_ray"}:
        changes |= {"address": given["address"], "no_ray": given["no_ray"]}
    plan = trust.trusted(plan, set(changes))
    plan = replace(plan, **changes, cwd=str(Path.cwd()) if "targets" in typed else plan.cwd)
    baseline = load_baseline(given["baseline"])
    with chdir(plan.cwd if Path(plan.cwd).is_dir() else "."):
        transport = run.open_transport(plan, load_config(Path(plan.config) if plan.config else None), console)
    with closing(transport), run.claim(folder, new=False) as store:
        trust.remember(plan)
        plan.save(store)
        if baseline:
            store.set_note("baseline", baseline.to_data())
        return run.conclude(store, run.carry_out(plan, store, transport, console), console)


def _settings(given: dict[str, Any]) -> dict[str, tuple[str, Any]]:
    """For each option that says where and how to run, its field of `Plan` and its value."""
    return {
        "patterns": ("devices", list(given["patterns"])),
        "targets": ("targets", list(given["targets"])),
        "config": ("config", given["config"] and str(given["config"].resolve())),
        "fail_on": ("fail_on_drift", bool(given["fail_on"])),
        "shrink_time": ("shrink_seconds", given["shrink_time"]),
    } | {name: (name, given[name]) for name in ("address", "no_ray", "timeout", "patience")}


def _plan(given: dict[str, Any]) -> "tuple[Plan, list[CaseBatch], Network | None]":
    from farm.feed import cuts_of
    from farm.files import read_cases
    from farm.plan import Plan
    from reports.store import BATCH, CaseBatch

    if not (given["suite"] or given["ops"] or given["case_file"] or given["model"]):
        raise UsageError("say what to run: --suite conv, --op NAME, --from FILE or --model FILE")
    ops, model, listed = _chosen_ops(given), None, list[Any]()
    seed = secrets.randbelow(10**9) if given["seed"] is None else given["seed"]
    title = ", ".join(ops) if given["ops"] else given["suite"]
    cases = None if given["duration"] else given["cases"] or DEFAULT_CASES
    batches, cuts = list[CaseBatch](), list[int]()
    if path := given["case_file"] or given["model"]:
        if given["model"]:
            from farm.models.layers import read_layers

            model, listed = read_layers(path, _dims(given), ops, seed)
        wanted = (case for case in listed or read_cases(path) if case.op in ops)
        while chunk := list(itertools.islice(wanted, BATCH)):
            cuts += [len(batches) * BATCH + cut for cut in cuts_of(chunk)]
            batches.append(CaseBatch.of(chunk))
        if not batches:
            raise UsageError(f"{path}: holds no case of {title}")
        present = {stratum.split()[0] for batch in batches for _, stratum, _ in batch.rows}
        title, ops, cases = path.name, sorted(present), sum(len(batch.rows) for batch in batches)
    plan = Plan(
        title=title,
        ops=ops,
        seed=seed,
        started=datetime.now(UTC).isoformat(timespec="seconds"),
        cases=cases,
        duration=given["duration"],
        drawn=not batches,
        cuts=cuts,
        cwd=str(Path.cwd()),
        **dict(_settings(given).values()),
    )
    return plan, batches, model


def _dims(given: dict[str, Any]) -> dict[str, int]:
    dims = {}
    for setting in given["dims"]:
        if not (match := re.fullmatch(r"(.+)=\s*([1-9][0-9]{0,8})", setting.strip())):
            raise UsageError(f"--dim {setting}: write a name and a positive length, such as N=4")
        dims[match[1].strip()] = int(match[2])
    return dims


def _chosen_ops(given: dict[str, Any]) -> list[str]:
    from property_tests.case import CaseError
    from property_tests.operators import SUITES
    from property_tests.schema import one_of

    try:
        ops = SUITES[one_of("--suite", given["suite"] or "all", SUITES)]
        named = {one_of("--op", name, ops) for name in given["ops"]}
    except CaseError as error:
        raise UsageError(str(error)) from None
    return [op for op in ops if op in named or not named]
