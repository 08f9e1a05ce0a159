"""Make the man pages, the bash completion and the knob reference from the code, so that they cannot drift from it.

Usage: manual.py man FOLDER | manual.py completion | manual.py knobs
"""

from __future__ import annotations

import argparse
import re
import sys
from collections.abc import Iterator
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "pylib"))

from condor_tether import __version__
from condor_tether.cli.main import build_parser
from condor_tether.knobs import KNOBS, Knob

NAME = "condor-tether"
ABOUT_KNOBS = (
    "Knobs are set in HTCondor's configuration, in a file that is read before our include, and take effect on "
    "`condor_reconfig`. An empty value means the default. A number or a boolean may be an expression, such as "
    "`15 * $(MINUTE)`, and a boolean may be `yes` or `no`. A user may be written `alice@UID_DOMAIN`, and a group "
    "`@staff`. `condor-tether doctor` names the file and line of each setting that is wrong or has no effect."
)
# The others need root, and are in section 8.
FOR_USERS = ("status", "ps", "why", "explain", "audit", "usage")
FILES = {
    "/etc/condor/config.d/99-tether.conf": "The include that `setup` writes, with `TETHER_MODE` and `TETHER_LIBEXEC`.",
    "/etc/pam.d/sshd": "Has one line that loads our PAM module.",
    "/usr/libexec/condor/tether": "The daemon, the wrapper, the hooks and `tether.conf`.",
    next(knob.default for knob in KNOBS if knob.attribute == "journal"): "The journal of decisions.",
}
EXAMPLES = {
    "setup": {"--dry-run": "Show the edits.", "--mode enforce": "Make them, and end what jobs leave behind."},
    "doctor": {"n2": "Check this worker, and that it reaches the daemon on n2."},
    "status": {"--pool --check": "Fail unless every worker is healthy and enforces."},
    "ps": {"12": "Show the processes of cluster 12.", "--unowned": "Show what belongs to no job on this worker."},
    "why": {"812": "Say whose process 812 is, or why it was ended."},
    "explain": {"12.0": "Tell what job 12.0 started on each node, and what was ended."},
    "audit": {"--since 7d": "List what jobs left behind in the last week."},
    "usage": {"12.0": "Compare what job 12.0 requested and used.", "--by user --since 30d": "Sum up a month."},
    "end": {
        "812": "Show process 812 with all below it, and ask whether to end them.",
        "--job 12.0": "End the ranks that job 12.0 has on this worker. An MPI job then usually fails.",
    },
    "off": {"": "Stop ending, limiting and refusing anything on this worker."},
    "on": {"": "Resume, and end what finished jobs have left meanwhile."},
}
FAILURES = {
    "setup": "With `--check`, there is something to do.",
    "doctor": "There is a problem. Audit mode counts as one.",
    "end": "Nothing was ended.",
    "status": "The report is incomplete or, with `--check`, a worker is unhealthy or does not enforce.",
    **dict.fromkeys(("ps", "explain", "audit", "usage"), "The report is incomplete."),
}


def commands(parser: argparse.ArgumentParser) -> dict[str, argparse.ArgumentParser]:
    return next(action.choices for action in parser._actions if isinstance(action, argparse._SubParsersAction))


def default_of(knob: Knob) -> str:
    shown = ", ".join(knob.default) if isinstance(knob.default, tuple) else str(knob.default).lower()
    return f"`{shown}`" if shown else "unset"


def knobs_page() -> str:
    rows = [f"| `{knob.name}` | {default_of(knob)} | {knob.syntax.accepted} | {knob.meaning} |" for knob in KNOBS]
    lines = [
        "<!-- Made from pylib/condor_tether/knobs.py: python3 packaging/manual.py knobs >docs/knobs.md -->",
        "# Knobs",
        "",
        ABOUT_KNOBS,
        "",
        "| knob | default | accepted | meaning |",
        "|---|---|---|---|",
        *rows,
        "",
        "`TETHER_LIBEXEC` names the folder of programs, and is part of [the include](setup.md#htcondor).",
    ]
    return "\n".join(lines) + "\n"


def roff(text: str) -> str:
    """One paragraph, with `code` in bold."""
    text = " ".join(text.split()).replace("\\", r"\e").replace("-", r"\-")
    return re.sub(r"^([.'])", r"\\&\1", re.sub(r"`([^`]*)`", r"\\fB\1\\fR", text))


def _page(name: str, section: int, summary: str, *body: str) -> tuple[str, str]:
    head = [f'.TH {name.upper()} {section} "" "{NAME} {__version__}"', ".SH NAME", roff(f"{name} - {summary}")]
    return f"{name}.{section}", "\n".join([*head, *body]) + "\n"


def _list(title: str, entries: dict[str, str]) -> Iterator[str]:
    yield f".SH {title}"
    for term, meaning in entries.items():
        yield from (".TP", roff(f"`{term}`"), roff(meaning))


def _term(action: argparse.Action) -> str:
    value = "|".join(action.choices) if action.choices else action.metavar or action.dest.upper()
    return " ".join(filter(None, [", ".join(action.option_strings), value if action.nargs != 0 else ""]))


def _section(name: str) -> int:
    return 1 if name in FOR_USERS else 8


def _results(failure: str, *names: str) -> Iterator[str]:
    failure = f"{failure} Or the command failed." if failure else "The command failed."
    yield from _list("EXIT STATUS", {"0": "Success.", "1": failure, "2": "The command line is wrong."})
    examples = {f"{NAME} {name} {typed}".strip(): does for name in names for typed, does in EXAMPLES[name].items()}
    yield from _list("EXAMPLES", examples)


def man_pages(parser: argparse.ArgumentParser) -> Iterator[tuple[str, str]]:
    summaries = {name: command.description for name, command in commands(parser).items()}
    others = [*(f"`{NAME}-{name}`({_section(name)})" for name in summaries), f"`{NAME}-knobs`(5)"]
    yield _page(
        NAME,
        1,
        parser.description.rstrip("."),
        *(".SH SYNOPSIS", roff(f"`{NAME}` [--version] COMMAND [ARGUMENT...]")),
        *_list("COMMANDS", summaries),
        *_results("A check found a problem, or a report is incomplete.", "ps", "usage", "explain"),
        *_list("FILES", FILES),
        *(".SH SEE ALSO", roff(f"{', '.join(others)}, and the manual in /usr/share/doc/{NAME}")),
    )
    back = (".SH SEE ALSO", roff(f"`{NAME}`(1)"))
    for name, command in commands(parser).items():
        arguments = {_term(action): (action.help or "") % vars(action) for action in command._actions}
        synopsis = (".SH SYNOPSIS", roff(command.format_usage().removeprefix("usage: ")))
        body = (*synopsis, *_list("ARGUMENTS", arguments), *_results(FAILURES.get(name, ""), name), *back)
        yield _page(f"{NAME}-{name}", _section(name), summaries[name].rstrip("."), *body)
    knobs = {k.name: f"{k.meaning} Accepted: {k.syntax.accepted}. Default: {default_of(k)}." for k in KNOBS}
    about = (".SH DESCRIPTION", roff(ABOUT_KNOBS))
    yield _page(f"{NAME}-knobs", 5, f"The settings of {NAME}", *about, *_list("KNOBS", knobs), *back)


def completion(parser: argparse.ArgumentParser) -> str:
    def options(parser: argparse.ArgumentParser) -> list[str]:
        return [option for action in parser._actions for option in action.option_strings if option.startswith("--")]

    cases = {"1:*": [*commands(parser), *options(parser)]}
    for name, command in commands(parser).items():
        for action in command._actions:
            if action.option_strings and action.nargs != 0:
                cases[f"*:{name}:{action.option_strings[-1]}"] = list(action.choices or ())
        cases[f"*:{name}:*"] = options(command)
    lines = [
        f"# bash completion for {NAME}",
        "_condor_tether() {",
        "    local words=",
        '    case "$COMP_CWORD:${COMP_WORDS[1]}:$3" in',
        *(f"        {pattern}) words='{' '.join(words)}' ;;" for pattern, words in cases.items()),
        "    esac",
        '    mapfile -t COMPREPLY < <(compgen -W "$words" -- "$2")',
        "}",
        f"complete -F _condor_tether {NAME}",
    ]
    return "\n".join(lines) + "\n"


def main(arguments: list[str]) -> None:
    if arguments == ["knobs"]:
        print(knobs_page(), end="")
    elif arguments == ["completion"]:
        print(completion(build_parser()), end="")
    elif len(arguments) == 2 and arguments[0] == "man":
        Path(arguments[1]).mkdir(parents=True, exist_ok=True)
        for name, text in man_pages(build_parser()):
            Path(arguments[1], name).write_text(text, encoding="utf-8")
    else:
        sys.exit(__doc__)


if __name__ == "__main__":
    main(sys.argv[1:])
