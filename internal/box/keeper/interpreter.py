"""Runs the cells of `lockrun box code`, inside the box. It needs Python 3.8, and uses IPython if that is there.

A request comes on stdin: the line "ID SIZE MAX_TEXT CAPTURE MERGE", and then SIZE bytes of source.
Each report is a line on descriptor 3 that starts with the request's ID:

    ID result JSON      a map from MIME type to data
    ID exception JSON   its name, value and traceback
    ID cut              a text was shortened to MAX_TEXT bytes
    ID done STATUS

Without CAPTURE, results and exceptions are printed instead. Once it is ready, it reports "start done 0".
"""

from __future__ import annotations

import ast
import base64
import builtins
import contextlib
import importlib
import io
import json
import linecache
import os
import signal
import sys
import threading
import traceback
import types
import warnings
from collections.abc import Callable, Coroutine, Iterator
from typing import Any

OWN_FILE = "<lockrun>"
CHART_BACKEND = "lockrun_charts"
REPR_METHODS = {
    "text/html": "_repr_html_",
    "text/markdown": "_repr_markdown_",
    "text/latex": "_repr_latex_",
    "image/svg+xml": "_repr_svg_",
    "image/png": "_repr_png_",
    "image/jpeg": "_repr_jpeg_",
    "application/pdf": "_repr_pdf_",
    "application/json": "_repr_json_",
}


def encode(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


def write_all(fd: int, data: bytes) -> None:
    left = memoryview(data)
    while left:
        left = left[os.write(fd, left) :]


def flush_streams() -> None:
    """A cell may have replaced them with streams that buffer, or closed them."""
    for name in ("stdout", "stderr"):
        with contextlib.suppress(Exception):
            getattr(sys, name).flush()


def reopen_closed_streams(copies: list[int]) -> None:
    """exit() closes stdin, and a cell may close or delete any stream. copies has the descriptors as they began."""
    for fd, name in enumerate(["stdin", "stdout", "stderr"]):
        try:
            os.fstat(fd)
        except OSError:
            os.dup2(copies[fd], fd)
        if not hasattr(sys, name) or getattr(getattr(sys, name), "closed", False):
            raw = io.FileIO(fd, "w" if fd else "r", closefd=False)
            setattr(sys, name, io.TextIOWrapper(raw, "utf-8", "backslashreplace", write_through=True))


def describe(error: BaseException) -> dict[str, str]:
    """Leaves the frames of this file and of IPython out of the traceback."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals is not vars(main_module):
        frames = frames.tb_next
    described = traceback.TracebackException(type(error), error, frames)
    described.stack[:] = [frame for frame in described.stack if frame.filename != OWN_FILE]
    return {"name": type(error).__name__, "value": str(described), "traceback": "".join(described.format())}


class Reporter:
    """Sends what the current cell shows to the keeper, or prints it."""

    def __init__(self) -> None:
        self.fd = os.dup(3)  # which subprocesses do not inherit
        os.close(3)
        self.lock = threading.RLock()
        self.cell_id, self.max_text, self.captures = "start", 0, False

    def send(self, kind: str, value: object = None) -> None:
        # The first newline ends any report that an interrupt has cut short.
        line = f"\n{self.cell_id} {kind} {json.dumps(value, ensure_ascii=False)}\n"
        with self.lock:
            write_all(self.fd, line.encode(errors="replace"))

    def show(self, bundle: dict[str, Any]) -> None:
        flush_streams()
        if self.captures and bundle:
            self.send("result", {mime: self.as_text(mime, data) for mime, data in bundle.items()})
        elif "text/plain" in bundle:
            write_all(1, encode(f"{bundle['text/plain']}\n"))

    def fail(self, error: BaseException) -> None:
        described = describe(error)
        if self.captures:
            self.send("exception", {key: self.shorten(text) for key, text in described.items()})
        else:
            write_all(2, encode(described["traceback"]))

    def as_text(self, mime: str, data: object) -> str:
        if isinstance(data, (bytes, bytearray)):
            return base64.b64encode(data).decode()
        if not isinstance(data, str):
            return json.dumps(data, default=str)
        return self.shorten(data) if mime == "text/plain" else data

    def shorten(self, text: str) -> str:
        data, half = encode(text), self.max_text // 2
        if len(data) <= self.max_text:
            return text
        self.send("cut")
        return data[:half].decode(errors="ignore") + data[len(data) - half :].decode(errors="ignore")


class Charts:
    """Shows matplotlib's figures at plt.show() and at the end of a cell. It never imports matplotlib first."""

    def __init__(self, display: Callable[[object], None]) -> None:
        self.display = display
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        """Chooses the backend as pyplot is imported. MPLBACKEND would reach subprocesses, which cannot load it."""
        if name == "matplotlib.pyplot":
            canvas = importlib.import_module("matplotlib.backends.backend_agg").FigureCanvasAgg
            backend = sys.modules[CHART_BACKEND] = types.ModuleType(CHART_BACKEND)
            vars(backend).update(FigureCanvas=canvas, show=lambda *_, **__: self.show_all())
            sys.modules["matplotlib"].rcParams["backend"] = f"module://{CHART_BACKEND}"

    def open_figures(self) -> list[Any]:
        helpers = sys.modules.get("matplotlib._pylab_helpers")
        managers = helpers.Gcf.get_all_fig_managers() if helpers else []
        return [manager.canvas.figure for manager in sorted(managers, key=lambda manager: int(manager.num))]

    def show_all(self) -> None:
        try:
            for figure in self.open_figures():
                is_shown = getattr(figure, "_lockrun_shown", False) and not figure.stale
                if not is_shown and (figure.axes or figure.images or figure.texts or figure.artists):
                    self.display(figure)
        finally:
            self.close_all()

    def close_all(self) -> None:
        if self.open_figures():
            sys.modules["matplotlib._pylab_helpers"].Gcf.destroy_all()

    @staticmethod
    def is_figure(value: object) -> bool:
        return isinstance(value, getattr(sys.modules.get("matplotlib.figure"), "Figure", ()))

    @staticmethod
    def render(figure: Any) -> bytes:
        png = io.BytesIO()
        figure.savefig(png, format="png", bbox_inches="tight")
        figure._lockrun_shown, figure.stale = True, False
        return png.getvalue()


class EventLoop:
    """Runs the cells that await. They share one loop, so what one connects the next can use."""

    loop: Any = None

    def __call__(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        if self.loop is None or self.loop.is_closed():
            self.loop = importlib.import_module("asyncio").new_event_loop()  # a slow import
        task = self.loop.create_task(coroutine)
        try:
            return self.loop.run_until_complete(task)
        finally:
            if task.cancel():  # it was interrupted, and must not go on during a later cell
                with contextlib.suppress(BaseException):
                    self.loop.run_until_complete(task)


class PlainPython:
    """Runs cells with the standard library alone."""

    def __init__(self) -> None:
        self.count = 0
        self.event_loop = EventLoop()
        vars(builtins)["display"] = self.display

    def run(self, source: str) -> None:
        self.count += 1
        name = f"<cell {self.count}>"
        linecache.cache[name] = (len(source), None, [line + "\n" for line in source.split("\n")], name)
        tree = ast.parse(source, name)
        last = tree.body[-1] if tree.body else None
        parts: list[tuple[ast.Module | ast.Expression, str]] = [(tree, "exec")]
        if isinstance(last, ast.Expr) and not source.rstrip().endswith(";"):
            tree.body.pop()
            parts.append((ast.Expression(last.value), "eval"))
        flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        for code in [compile(part, name, mode, flags, dont_inherit=True) for part, mode in parts]:
            value = eval(code, vars(main_module))
            if code.co_flags & 0x80:  # inspect.CO_COROUTINE, without that slow import
                value = self.event_loop(value)
        if value is not None:
            vars(builtins)["_"] = value
            self.display(value)

    def display(self, *values: object, raw: bool = False, **_: object) -> None:
        for value in values:
            reporter.show(value if raw and isinstance(value, dict) else self.format(value))

    def format(self, value: object) -> dict[str, Any]:
        bundle: dict[str, Any] = {"text/plain": repr(value)}
        if Charts.is_figure(value):
            return {**bundle, "image/png": Charts.render(value)}
        for mime, method in REPR_METHODS.items():
            if (data := self.call_repr(value, method)) is not None:
                bundle[mime] = data
        extra = self.call_repr(value, "_repr_mimebundle_", include=None, exclude=None)
        return {**bundle, **extra} if isinstance(extra, dict) else bundle

    @staticmethod
    def call_repr(value: object, method: str, **options: None) -> object:
        if not callable(getattr(type(value), method, None)):  # an instance may claim to have every attribute
            return None
        try:
            data = getattr(value, method)(**options)
        except NotImplementedError:
            return None
        except Exception as error:
            write_all(2, encode(describe(error)["traceback"]))
            return None
        return data[0] if isinstance(data, tuple) and data else data  # the second is metadata


class WithIPython:
    """Runs cells in IPython, which adds magics, `!command` and its own formatters."""

    def __init__(self) -> None:
        shell_class = importlib.import_module("IPython.core.interactiveshell").InteractiveShell
        config = importlib.import_module("traitlets.config").Config()
        config.HistoryManager.enabled = False
        config.InteractiveShell.update(colors="nocolor", display_page=True)
        shell = self.shell = shell_class.instance(config=config, user_module=main_module)
        self.display = importlib.import_module("IPython.display").display
        self.errors: list[BaseException | None] = []

        shell.loop_runner = EventLoop()
        shell.system = shell.system_raw  # the default uses a terminal, which merges the streams and adds "\r"
        shell.showtraceback = shell.showsyntaxerror = lambda *_, **__: self.errors.append(sys.exc_info()[1])
        shell.showindentationerror = shell.showtraceback
        shell.enable_gui = lambda *_, **__: None
        shell.enable_matplotlib = lambda *_, **__: ("inline", "inline")
        shell.display_pub.publish = lambda data, *_, **__: reporter.show(data)
        shell.display_pub.clear_output = shell.displayhook.write_output_prompt = lambda *_, **__: None
        shell.displayhook.write_format_data = shell.display_pub.publish
        shell.display_formatter.formatters["image/png"].for_type_by_name("matplotlib.figure", "Figure", Charts.render)
        shell.user_ns.update(exit=sys.exit, quit=sys.exit)
        warnings.filterwarnings("ignore", "To exit: use")

    def run(self, source: str) -> None:
        self.errors.clear()
        outcome = self.shell.run_cell(source, store_history=True)
        failure = outcome.error_in_exec if outcome.error_before_exec is None else outcome.error_before_exec
        for error in [] if isinstance(failure, KeyboardInterrupt) else self.errors:
            if error is not None and error is not failure:  # a formatter's, which does not end the cell
                write_all(2, encode(describe(error)["traceback"]))
        outcome.raise_error()


class Interrupts:
    """Lets SIGINT raise KeyboardInterrupt only where it cannot end the interpreter."""

    def __init__(self) -> None:
        self.are_allowed = False
        signal.signal(signal.SIGINT, self.handle)

    def handle(self, *_: object) -> None:
        if self.are_allowed:
            raise KeyboardInterrupt

    def attempt(self, work: Callable[..., object], *args: object) -> BaseException | None:
        """Returns what work raises."""
        signal.signal(signal.SIGINT, self.handle)  # a cell may have set its own
        try:
            try:
                self.are_allowed = True
                work(*args)
            finally:
                self.are_allowed = False
        except BaseException as error:
            return error
        finally:
            signal.signal(signal.SIGINT, self.handle)
        return None


def exit_status(error: BaseException | None) -> int:
    if isinstance(error, SystemExit) and isinstance(error.code, (int, type(None))):
        return (error.code or 0) & 0xFF
    return 0 if error is None else 1


@contextlib.contextmanager
def stderr_to_stdout() -> Iterator[None]:
    stderr = os.dup(2)
    os.dup2(1, 2)
    try:
        yield
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)


class Interpreter:
    def __init__(self) -> None:
        self.pid = os.getpid()
        self.requests = open(os.dup(0), "rb")
        with open(os.devnull) as nothing:
            os.dup2(nothing.fileno(), 0)
        self.streams = [os.dup(fd) for fd in range(3)]
        self.interrupts = Interrupts()
        self.python: WithIPython | PlainPython
        try:
            self.python = WithIPython()
        except Exception:  # it is missing or broken, or has nowhere to write its profile
            self.python = PlainPython()
        self.charts = Charts(self.python.display)
        sys.path.insert(0, "")
        sys.argv = [""]

    def serve(self) -> None:
        reporter.send("done", 0)
        while header := self.requests.readline().decode():
            cell_id, size, max_text, captures, merges = header.split()
            reporter.cell_id, reporter.max_text, reporter.captures = cell_id, int(max_text), captures == "true"
            source = self.requests.read(int(size))
            with stderr_to_stdout() if merges == "true" else contextlib.nullcontext():
                status = self.run_cell(source)
            reporter.send("done", status)

    def run_cell(self, source: bytes) -> int:
        attempt = self.interrupts.attempt
        error = attempt(self.run_source, source)
        if os.getpid() != self.pid:  # the cell has forked, and only one process may answer
            os._exit(exit_status(error))
        attempt(reopen_closed_streams, self.streams)
        was_interrupted = isinstance(error, KeyboardInterrupt)
        chart_error = attempt(self.charts.close_all if was_interrupted else self.charts.show_all)
        if exit_status(error) == 0:
            error = chart_error
        attempt(flush_streams)
        if error is not None:
            attempt(reporter.fail, error)
        return exit_status(error)

    def run_source(self, source: bytes) -> None:
        importlib.invalidate_caches()  # modules may have been written or installed since the last cell
        self.python.run(source.decode("utf-8-sig"))


# The cells get a __main__ of their own, where pickle and multiprocessing look for what they define.
own_module, main_module = sys.modules["__main__"], types.ModuleType("__main__")
sys.modules["__main__"] = main_module
reporter = Reporter()
Interpreter().serve()
