"""The `farm` command."""

import os
import sys
import traceback
from typing import Any

import click
from platformdirs import user_cache_path

from farm.cluster.commands import head, worker
from farm.commands.inspect import devices, ops, repro
from farm.commands.run import run
from farm.commands.stored import baseline, report
from farm.errors import UsageError
from reports.errors import StoreError


class Farm(click.Group):
    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except (UsageError, StoreError) as error:
            from reports.render.wording import printable_lines  # it may quote a file from anywhere

            click.echo(f"farm: {printable_lines(str(error))}", err=True)
            sys.exit(2)
        except KeyboardInterrupt:  # click would exit with 1, which here means new findings
            click.echo("farm: interrupted", err=True)
            sys.exit(3)
        except (click.ClickException, click.exceptions.Exit, click.Abort, BrokenPipeError):
            raise
        except Exception:  # and so would Python
            traceback.print_exc()
            sys.exit(3)


@click.group(cls=Farm, commands=[run, repro, report, baseline, devices, ops, head, worker])
@click.version_option(package_name="conformance-farm")
def main() -> None:
    """Check neural-network operators on every device of a fleet.

    Exit status: 0 nothing new; 1 new findings; 2 bad usage or input; 3 no new findings, but the run is
    incomplete or a device checked nothing.
    """
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]  # for terminals without "×"
    os.environ.setdefault("HYPOTHESIS_STORAGE_DIRECTORY", str(user_cache_path("farm") / "hypothesis"))
