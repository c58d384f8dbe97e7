"""Measure sections of docs/benchmarks.md, and rewrite those alone. sections.toml has their text and commands.

    python benchmarks/page.py corpus reports --corpus DIR --release DIR --core 0

Without a SECTION it lists them all. Two of these may run at once, each on a core of its own. A section stays
as it was if one of its commands fails. Linux only.
"""

import fcntl
import os
import platform
import re
import shlex
import subprocess
import sys
import time
import tomllib
from importlib.metadata import version
from pathlib import Path

import click

ROOT = Path(__file__).parents[1]
PLAN = tomllib.loads(Path(__file__).with_name("sections.toml").read_text())
SECTIONS = PLAN["sections"]
PLACES = {
    "CORPUS": "The folder of the corpus.",
    "EVERYDAY": "The folder of the everyday networks.",
    "UNSEEN": "A folder to train the unseen networks into.",
    "RELEASE": "A checkout of the earlier release.",
    "CROWN": "A Python that has α,β-CROWN, to run it live on the everyday networks.",
    "LIRPA": "A Python that has auto_LiRPA, to run it beside audits.",
}
PLACE = re.compile(rf"\b({'|'.join(PLACES)})\b")


def spelt(command: str, places: dict[str, str]) -> str:
    """A part in [brackets] stays only if the places that it names are given."""
    shown = re.sub(r" \[(.*?)\]", lambda m: f" {m[1]}" * (set(PLACE.findall(m[1])) <= set(places)), command)
    if missing := set(PLACE.findall(shown)) - set(places):
        raise click.UsageError(f"{shown} needs --{missing.pop().lower()}")
    return shown


def output_of(command: str, places: dict[str, str]) -> str:
    """What the script prints, as Markdown."""
    script, *words = (PLACE.sub(lambda m: places[m[1]], word) for word in shlex.split(command))
    threads = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "PYTHONUNBUFFERED": "1"}
    call, lines = [sys.executable, ROOT / "benchmarks" / script, *words], []
    with subprocess.Popen(call, env=os.environ | threads, stdout=subprocess.PIPE, text=True) as child:
        for line in child.stdout:
            click.echo(line, nl=False)
            lines.append(line)
    if child.returncode:
        raise subprocess.CalledProcessError(child.returncode, command)
    text = "".join(lines).strip()
    return text if re.search(r"^\| ?---", text, re.MULTILINE) else f"```text\n{text}\n```"


def hardware() -> str:
    found = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cores = len(os.sched_getaffinity(0))
    return (
        f"{found[1] if found else platform.machine()}, {'one core' if cores == 1 else f'{cores} cores'}; "
        f"Python {platform.python_version()}, torch {version('torch')}"
    )


def measured(section: dict, places: dict[str, str]) -> str:
    start, parts = time.monotonic(), [f"## {section['title']}"]
    for step in section["steps"]:
        command = spelt(step["command"], places)
        output = output_of(command, places)
        parts += [step.get("text", "").strip(), f"```console\npython benchmarks/{command}\n```"]
        parts += [] if step.get("quiet") else [output]
    parts.append(f"*{hardware()}. Measuring this section took {(time.monotonic() - start) / 60:.1f} min.*")
    return "\n\n".join(filter(None, parts))


def merged(page: str, fresh: dict[str, str]) -> str:
    """The page in the order of the plan, with the fresh sections (by title) in place of their old text."""
    old = {
        part.partition("\n")[0][3:]: part.strip() for part in re.split(r"^(?=## )", page, flags=re.MULTILINE)
    }
    texts = old | fresh
    kept = [texts[section["title"]] for section in SECTIONS.values() if section["title"] in texts]
    return "\n\n".join([PLAN["introduction"].strip(), *kept]) + "\n"


def rewrite(path: Path, fresh: dict[str, str]) -> None:
    with path.open("a+", encoding="utf-8") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.seek(0)
        page = merged(file.read(), fresh)
        file.truncate(0)
        file.write(page)


def place_options(command: click.Command) -> click.Command:
    command.params += [
        click.Option([f"--{name.lower()}"], metavar="PATH", help=text) for name, text in PLACES.items()
    ]
    return command


@place_options
@click.command(help=__doc__)
@click.argument("names", metavar="[SECTION]...", nargs=-1, type=click.Choice(list(SECTIONS)))
@click.option("--core", type=int, help="Pin the sections that need only one core to this one.")
@click.option("--page", type=click.Path(path_type=Path), default=ROOT / "docs/benchmarks.md")
def main(names: tuple[str, ...], core: int | None, page: Path, **given: str | None) -> None:
    places = {name.upper(): os.path.abspath(path) for name, path in given.items() if path}
    if not names:
        for name, section in SECTIONS.items():
            click.echo(f"{name:12} about {section['minutes']:g} min  {section['title']}")
    for step in (step for name in names for step in SECTIONS[name]["steps"]):
        spelt(step["command"], places)  # a missing folder is reported before anything is measured
    cores, failures = os.sched_getaffinity(0), []
    for name in names:
        section = SECTIONS[name]
        os.sched_setaffinity(0, cores if core is None or section.get("all_cores") else {core})
        try:
            rewrite(page, {section["title"]: measured(section, places)})
        except subprocess.CalledProcessError as error:
            failures.append(f"{name}: {error}")
    if failures:
        raise click.ClickException("\n".join(failures))


if __name__ == "__main__":
    main()
