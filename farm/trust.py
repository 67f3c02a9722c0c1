"""A stored plan can name code to load and a head to obey. Only the user's own plans may do so unasked."""

import hashlib
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from platformdirs import user_state_path

from farm.errors import UsageError
from farm.plan import Plan

OPTIONS = {"targets": "--target", "config": "--config", "address": "--address"}  # by field of `Plan`


def remember(plan: Plan) -> None:
    if any(getattr(plan, field) for field in OPTIONS):
        with suppress(OSError):  # then `--resume` asks for the options again
            _mark(plan).parent.mkdir(parents=True, exist_ok=True)
            _mark(plan).touch()


def trusted(plan: Plan, typed: set[str]) -> Plan:
    """`typed` names the fields that the command line replaces."""
    if _mark(plan).exists():
        return plan
    if asked := [
        f"{o} {getattr(plan, f)}" for f, o in OPTIONS.items() if getattr(plan, f) and f not in typed
    ]:
        raise UsageError(
            f"--resume: that run was not started by this user here, and would run code through"
            f" {' and '.join(asked)}; give that again if you trust it"
        )
    return replace(plan, cwd=str(Path.cwd()))


def _mark(plan: Plan) -> Path:
    facts = repr([getattr(plan, field) for field in (*OPTIONS, "cwd")])
    return user_state_path("farm") / "plans" / hashlib.sha256(facts.encode()).hexdigest()[:32]
