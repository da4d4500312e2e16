"""The part of `unfrag doctor` that says whether the frameworks here would use unfrag."""

import argparse
import dataclasses
import importlib.util
import json
import subprocess
from pathlib import Path

from unfrag import _compiler, _settings, _trial
from unfrag._errors import Error

_FAILED, _BAD_INPUT = 1, 2


@dataclasses.dataclass
class _Verdict(_trial.Outcome):
    installed: bool = False
    uses_unfrag: bool = False
    reason: str | None = None  # Why not.


def run(tool: Path, arguments: list[str]) -> int:
    """Runs the compiled tool's checks of the driver, adds to its report, and returns the status."""
    parser = argparse.ArgumentParser(prog="unfrag doctor", add_help=False)
    parser.add_argument("-h", "--help", action="store_true")
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--device", default="0")
    flags, _ = parser.parse_known_args(arguments)
    as_json = flags.json and not flags.help

    done = subprocess.run([tool, "doctor", *arguments], stdout=subprocess.PIPE if as_json else None)
    if flags.help:
        print("It then says whether PyTorch and CuPy in this environment would use unfrag.")
        return done.returncode
    if done.returncode not in (0, _FAILED) or done.stdout == b"":
        print((done.stdout or b"").decode(errors="replace"), end="")
        return _BAD_INPUT if done.returncode == _BAD_INPUT else _FAILED

    verdicts = {framework: _judge(framework, flags.device) for framework in _settings.FRAMEWORKS}
    if as_json:
        frameworks = {name: dataclasses.asdict(verdict) for name, verdict in verdicts.items()}
        print(json.dumps(json.loads(done.stdout) | {"frameworks": frameworks}, indent=2))
    else:
        print("", *(_describe(*item) for item in verdicts.items()), sep="\n")
    return _FAILED if _disappoints(verdicts) else done.returncode


def _judge(framework: str, device: str) -> _Verdict:
    if importlib.util.find_spec(framework) is None:
        return _Verdict(reason="it is not installed")
    verdict = _Verdict(**dataclasses.asdict(_trial.run(framework, device)), installed=True)
    try:
        _settings.check()
        verdict.reason = verdict.problem or _switch_that_is_off(framework)
    except Error as mistake:
        verdict.reason = str(mistake)
    verdict.uses_unfrag = verdict.reason is None
    return verdict


def _switch_that_is_off(framework: str) -> str | None:
    if _settings.switched_off():
        return "UNFRAG switches it off"
    if framework in _settings.enabled_frameworks():
        return None
    return (
        "it could, but UNFRAG_ENABLE does not ask for it. Set UNFRAG_ENABLE=1, start the program "
        f"with `python -m unfrag`, or call unfrag.{framework}.install()"
    )


def _disappoints(verdicts: dict[str, _Verdict]) -> bool:
    """Whether the environment has a mistake, or asks for unfrag where it would not be used."""
    try:
        _settings.check()
    except Error:
        return True
    asked = [verdicts[framework] for framework in _settings.enabled_frameworks()]
    return any(verdict.installed and not verdict.uses_unfrag for verdict in asked)


def _describe(framework: str, verdict: _Verdict) -> str:
    name = " ".join(filter(None, [_settings.FRAMEWORKS[framework], verdict.version]))
    if not verdict.installed:
        return f"{name} is not installed."
    if not verdict.uses_unfrag:
        lines = [f"{name} would not use unfrag: {verdict.reason}"]
    elif verdict.ran_on is None:
        lines = [f"{name} would use unfrag. With no GPU, only switching it on was tried."]
    else:
        lines = [f"{name} would use unfrag. A self-check passed on {verdict.ran_on}."]
    if verdict.adapter and _compiler.is_untested(str(verdict.version)):
        lines.append("  This version is newer than any that unfrag was tested with.")
    if verdict.adapter and Path(verdict.adapter).parent != _compiler.PACKAGED_ADAPTERS:
        lines.append("  Its adapter is in this user's cache. `unfrag compile` makes one for all.")
    return "\n".join(lines)
