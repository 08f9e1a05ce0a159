"""Find the site's own hook, which must run whether or not the daemon answers."""

import posix

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Optional

# Our config overrides these for the starter alone, so any other reader still sees the site's values.
_KEYWORD = "$(TETHER_HOOK_KEYWORD)"
SITE_PROGRAMS = {
    "wrapper": "$(TETHER_SITE_WRAPPER)",
    "prepare": f"$({_KEYWORD}_HOOK_PREPARE_JOB)",
    "update": f"$({_KEYWORD}_HOOK_UPDATE_JOB_INFO)",
    "exit": f"$({_KEYWORD}_HOOK_JOB_EXIT)",
}


def site_program(role: str, reply: "Optional[dict[str, Any]]") -> str:
    """The program to chain to, or "" if the site has none."""
    path = str(reply["chain"]) if reply and "chain" in reply else _from_config(role)
    ours = __file__.rpartition("/lib/")[0] + "/" + role
    return "" if path == ours else path


def unusable(programs: "dict[str, str]") -> str:
    """A starter checks these before it starts a job, but sees only ours in their place."""
    for role, path in programs.items():
        if not posix.access(path, posix.X_OK):
            return f"the site's {role} program {path} cannot be executed on this node"
        folder = path.rpartition("/")[0] or "/"
        if role != "wrapper" and (posix.stat(path).st_mode | posix.stat(folder).st_mode) & 0o002:
            return f"the site's {role} program {path} or its folder is writable by everyone"
    return ""


def _from_config(role: str) -> str:
    """A starter outlives our config when that is taken out under it. The defaults here still find the site's."""
    # HTCondor misreads a default inside a default.
    keywords = _expand(f"{_KEYWORD} $(STARTER_JOB_HOOK_KEYWORD) $(STARTER_DEFAULT_JOB_HOOK_KEYWORD)")
    keyword = keywords.partition(" ")[0]
    path = _expand(SITE_PROGRAMS[role].replace(_KEYWORD, keyword))  # -macro does not expand a computed name
    return path if posix.access(path, posix.F_OK) else ""


def _expand(macro: str) -> str:
    import subprocess

    # Nothing of the job's environment: its _CONDOR_* variables would override the site's config.
    environment = {"PATH": "/usr/bin:/usr/local/bin:/usr/sbin"}
    try:
        found = subprocess.run(
            ["condor_config_val", "-macro", macro],
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=20,
            cwd="/",
        )
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return found.stdout.decode(errors="surrogateescape").strip() if found.returncode == 0 else ""
