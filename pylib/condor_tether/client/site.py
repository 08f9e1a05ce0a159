"""Find the site's own wrapper or hook, which must run whether or not the daemon answers."""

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


def _from_config(role: str) -> str:
    import subprocess

    # Nothing of the job's environment: its _CONDOR_* variables would override the site's config.
    environment = {"PATH": "/usr/bin:/usr/local/bin:/usr/sbin"}
    try:
        found = subprocess.run(
            ["condor_config_val", "-expand", SITE_PROGRAMS[role]],
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=20,
            cwd="/",
        )
    except (OSError, subprocess.TimeoutExpired):
        return ""
    path = found.stdout.decode(errors="surrogateescape").strip()
    return path if found.returncode == 0 and posix.access(path, posix.F_OK) else ""
