"""The cases that every client runs, and the check that this one offers all of lockrun. See clients/cases."""

import dataclasses
import inspect
import json
from collections.abc import Callable
from typing import Any

import pytest
from support import REPOSITORY, cli

import lockrun
from lockrun import Box, aio

CASES = json.loads((REPOSITORY / "clients/cases/cases.json").read_text())
EXEMPT = json.loads((REPOSITORY / "clients/cases/exempt.json").read_text())


def keyword(flag: str) -> str:
    return flag.replace("-", "_") + ("_" if flag in ("from", "except") else "")


def keywords(step: dict[str, Any]) -> dict[str, Any]:
    return {keyword(flag): value for flag, value in step.get("options", {}).items()}


def cancel(piece: bytes) -> None:
    raise KeyboardInterrupt


def make_call(step: dict[str, Any]) -> Any:
    name, args, options = step["call"], step.get("args", []), keywords(step)
    if name in ("run", "exec", "spawn"):
        args = [args]
    if "input" in step:
        options["data" if name in ("write", "send") else "input"] = step["input"] * step.get("repeat", 1)
    if step.get("cancel"):
        options["on_stdout"] = cancel
    owner = lockrun if name == "run" else Box(step.get("box", "case"))
    return getattr(owner, "read_log" if name == "logs" else name)(*args, **options)


def matches(got: Any, want: Any) -> bool:
    if isinstance(got, bytes):
        got = got.decode()
    if isinstance(got, str) and isinstance(want, dict):
        return bool(want["contains"] in got if "contains" in want else want["length"] == len(got))
    if dataclasses.is_dataclass(got) and isinstance(want, dict):
        got = {key: getattr(got, "returncode" if key == "exit_code" else key) for key in want}
    if isinstance(got, dict) and isinstance(want, dict):
        return all(key in got and matches(got[key], item) for key, item in want.items())
    if isinstance(got, list) and isinstance(want, list):
        return len(got) == len(want) and all(map(matches, got, want))
    return bool(got == want)


@pytest.mark.parametrize("case", CASES, ids=[case["name"] for case in CASES])
def test_case(case: dict[str, Any]) -> None:
    Box.create("case", **keywords(case))
    for step in case["steps"]:
        if step.get("cancel"):
            with pytest.raises(KeyboardInterrupt):
                make_call(step)
        elif "error" in step:
            with pytest.raises(lockrun.SetupError) as raised:
                make_call(step)
            assert raised.value.code == step["error"], step
            assert (type(raised.value) is lockrun.SetupError) == (step["error"] == "failed"), step
            assert "want" not in step or matches(str(raised.value), step["want"]), step
        else:
            got = make_call(step)
            assert "want" not in step or matches(got, step["want"]), step


OTHER_NAMES = {"cp": "copy_to", "export": "export_tar", "import": "import_tar"}
OWN_FUNCTIONS = {"explain": "explain", "detach": "spawn", "patch": "patch", "close": "close_port"}


def parameters_of(function: Callable[..., Any]) -> set[str]:
    names = set()
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            typed_dict = parameter.annotation.removeprefix("Unpack[").removesuffix("]")
            names |= set(getattr(lockrun, typed_dict).__annotations__)
        else:
            names.add(name)
    return names


@pytest.mark.parametrize("api", [lockrun, aio])
def test_every_command_has_a_function_and_every_option_a_keyword(api: Any) -> None:
    groups = {"": api, "box": api.Box, "image": api.images, "changes": api.changes}
    groups |= {"preset": api.presets, "home": api.homes}
    commands = json.loads(cli("serve", "--commands"))
    assert len(commands) > 40
    missing = []
    for command, description in commands.items():
        group, _, verb = command.rpartition(" ")
        offered = parameters_of(getattr(groups[group], OTHER_NAMES.get(verb, verb)))
        for option in set(description["options"]) - {*EXEMPT["*"], *EXEMPT.get(command, {})}:
            if keyword(option) not in offered and not hasattr(groups[group], OWN_FUNCTIONS.get(option, "")):
                missing.append(f"{command} --{option}")
    assert missing == []
