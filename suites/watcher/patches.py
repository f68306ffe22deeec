"""Attach a watcher to torch: its two modes, and the few functions that no hook is offered for."""

from __future__ import annotations

import contextlib
import functools
import sys
import threading
from typing import TYPE_CHECKING, Any, Callable, Iterator

import torch
from torch.optim import Optimizer
from torch.utils._python_dispatch import _pop_mode, _push_mode

from .messages import ask
from .sites import Site, is_under

if TYPE_CHECKING:
    from .watcher import Watcher

_C = torch._C


class Modes:
    """Puts the modes on a thread's stacks, beneath any that the program will want to leave."""

    def __init__(self, listener: Any, checker: Any) -> None:
        self.listener, self.checker = listener, checker

    def enter(self) -> None:
        self._set(is_on=True)

    def leave(self) -> None:
        self._set(is_on=False)

    def _set(self, is_on: bool) -> None:
        self._set_listener(is_on)
        if self.checker:
            theirs = [_pop_mode() for _ in _dispatch_modes()]
            theirs = [each for each in reversed(theirs) if each is not self.checker]
            for mode in [self.checker, *theirs] if is_on else theirs:
                _push_mode(mode)

    def _set_listener(self, is_on: bool) -> None:
        stack = [_C._pop_torch_function_stack() for _ in range(_C._len_torch_function_stack())]
        theirs = [each for each in reversed(stack) if each is not self.listener]
        for mode in [self.listener, *theirs] if is_on else theirs:
            _C._push_on_torch_function_stack(mode)

    @contextlib.contextmanager
    def away(self) -> Iterator[None]:
        self.leave()
        try:
            yield
        finally:
            self.enter()

    @property
    def is_listening(self) -> bool:
        modes = map(_C._get_function_stack_at, range(_C._len_torch_function_stack()))
        return any(each is self.listener for each in modes)

    @contextlib.contextmanager
    def listening(self, is_on: bool = True) -> Iterator[None]:
        was_on = self.is_listening
        self._set_listener(is_on)
        try:
            yield
        finally:
            self._set_listener(was_on)


def _dispatch_modes() -> list[Any]:
    """Return the stack of dispatch modes, without those that torch keeps in slots of their own."""
    modes = map(_C._get_dispatch_stack_at, range(_C._len_torch_dispatch_stack()))
    return [each for each in modes if getattr(each, "_mode_key", None) is None]


class Compiling:
    """Keeps torch.compile eager while a program is watched, and notices code that it was given."""

    def __init__(self) -> None:
        self.is_used = self.is_off = self.has_run = False
        self._lines: set[Any] = set()

    def turn_off(self) -> None:
        self.is_off = True
        if not self.is_used:
            return
        if hasattr(torch.compiler, "set_stance"):
            torch.compiler.set_stance("force_eager")
        else:
            sys.modules["torch._dynamo"].config.disable = True

    def note(self, site: Site | None) -> None:
        """Say so, once, if a line that is seen for the first time runs in a compiled region."""
        line = site and (site.own, site.library)
        if self.has_run or line in self._lines:
            return
        self._lines.add(line)
        if is_under("_dynamo/eval_frame.py", ("compile_wrapper", "_fn"), "callback"):
            self.has_run = True
            ask("compiled", None)


class _Engine:
    """Stands in for autograd's engine, through which every backward pass begins."""

    def __init__(self, engine: Any, watcher: Watcher) -> None:
        self._engine = engine
        self.run_backward = functools.partial(watcher.run_backward, engine)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._engine, name)


def _around(owner: Any, name: str) -> Callable[[Any], None]:
    """Replace a function by the decorated one, which is passed the original first."""

    def replace(wrapper: Any) -> None:
        original = getattr(owner, name)

        @functools.wraps(original)
        def replacement(*args: Any, **kwargs: Any) -> Any:
            return wrapper(original, *args, **kwargs)

        setattr(owner, name, replacement)

    return replace


def install(watcher: Watcher) -> None:
    variable = torch.autograd.Variable
    variable._execution_engine = _Engine(variable._execution_engine, watcher)
    _follow_steps(watcher)
    _follow_threads(watcher)
    _keep_fast_paths(watcher.modes)

    @_around(torch, "compile")
    def compile_eagerly(original: Any, *args: Any, **kwargs: Any) -> Any:
        compiled, compiling = original(*args, **kwargs), watcher.compiling
        if not compiling.is_used and "torch._dynamo" in sys.modules:
            compiling.is_used = True
            watcher.checker.on_site = compiling.note
            if compiling.is_off:
                compiling.turn_off()
        return compiled


def _follow_steps(watcher: Watcher) -> None:
    scaler = getattr(torch.amp, "GradScaler", None) or torch.cuda.amp.GradScaler

    @_around(Optimizer, "__init__")
    def initialise(original: Any, optimizer: Any, *args: Any, **kwargs: Any) -> None:
        original(optimizer, *args, **kwargs)
        watcher.steps.of(optimizer)

    add_hooks = Optimizer.profile_hook_step  # which torch applies to each class's step

    def watched(step: Any) -> Any:
        @functools.wraps(step)
        def update(*args: Any, **kwargs: Any) -> Any:
            return watcher.run_update(step, *args, **kwargs)

        return add_hooks(update)

    Optimizer.profile_hook_step = staticmethod(watched)

    @_around(scaler, "scale")
    def scale(original: Any, self: Any, *args: Any, **kwargs: Any) -> Any:
        watcher.add_scaler(self)
        return original(self, *args, **kwargs)

    @_around(scaler, "step")
    def step(original: Any, self: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        before = watcher.steps.of(optimizer)
        result = original(self, optimizer, *args, **kwargs)
        if watcher.steps.of(optimizer) == before:  # it was skipped, but the program's loop moves on
            watcher.end_step(optimizer)
        return result


def _follow_threads(watcher: Watcher) -> None:
    """Watch the threads that the program starts, but not the workers that only load its data."""

    @_around(threading.Thread, "_bootstrap_inner")
    def run(original: Any, thread: threading.Thread) -> None:
        target = getattr(getattr(thread, "_target", None), "__module__", None) or ""
        if watcher.is_on and not target.startswith("torch.utils.data"):
            watcher.modes.enter()
        try:
            original(thread)
        finally:
            watcher.modes.leave()

    @_around(torch.utils.data._utils.worker, "_worker_loop")
    def load(original: Any, *args: Any, **kwargs: Any) -> None:
        watcher.is_on = False
        watcher.modes.leave()
        original(*args, **kwargs)


def _keep_fast_paths(modes: Modes) -> None:
    """Hide the listener from nn.Transformer, which takes other kernels under a function mode."""

    @_around(torch.overrides, "has_torch_function")
    def has_torch_function(original: Any, arguments: Any) -> Any:
        with modes.listening(is_on=False):
            return original(arguments)

    builtin = "aten::has_torch_function"
    torch.jit._builtins._register_builtin(torch.overrides.has_torch_function, builtin)
