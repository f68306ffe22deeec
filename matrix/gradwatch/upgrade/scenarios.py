"""Decide whether a changed case of an optimizer, a module or a random stream applies to a use.

As in relevance.py, the case applies when in doubt, and a reason can follow "left out, since".
"""

import ast
import re

from gradwatch.upgrade.uses import Usage, Use
from gradwatch_suites.core.case import DRAWS, ENGINE, Case

_MAKES_A_MODULE = re.compile(r"torch\.nn\.[A-Z]")
# On CUDA foreach is the default, so code can meet its changes without spelling it.
_ON_BY_DEFAULT = ("lr", "foreach")
# By operator, the argument whose default its cases are about, and that argument's position.
_DEFAULTS = {"load": ("weights_only", 3), "zero_grad": ("set_to_none", 0)}
# By what a case's code has: a pattern for what any code that meets it has too, and its name.
_FEATURES = {
    "to_sparse(": ("[Ss]parse", "sparse gradients"),
    ").next()": (r"\.next\b", "the method next"),
    "prefetch_factor=": ("prefetch_factor", "prefetch_factor"),
    "sparse=True": ("[Ss]parse", "sparse gradients"),
    "sparse_grad=True": ("[Ss]parse", "sparse gradients"),
    "backward(inputs=": (r"\binputs\s*=", "the argument inputs"),
    "create_graph=True": ("create_graph|hessian|hvp|vhp", "second derivatives"),
    "threading.Thread": ("[Tt]hread|DataParallel", "threads"),
    "setup_context(": ("setup_context", "setup_context"),
    "mark_dirty(": ("mark_dirty", "mark_dirty"),
    "counted_by_hand(": (r"""["']step["']|\bstep=""", "a count of steps of its own"),
}
_RECURRENT = ("rnn_tanh", "gru", "lstm")


def is_a_scenario(case: Case) -> bool:
    is_a_program = case.is_a_value_case or case.description.topic == ENGINE
    return is_a_program or _MAKES_A_MODULE.search(case.expr) is not None


class ScenarioRules:
    """Decides for one body of code which of these cases plainly can't reach a use."""

    def __init__(self, usage: Usage) -> None:
        self._usage, self._spelt = usage, dict[str, bool]()

    def why_unlike(self, case: Case, use: Use) -> str | None:
        """Name something that a case needs and a use lacks, or return None."""
        is_a_class = use.written.rpartition(".")[2][:1].isupper()
        if _MAKES_A_MODULE.search(case.expr) and not is_a_class:
            return "the change is in the module, and this is the function"
        if case.mode == DRAWS and case.op.endswith("_distribution") and not self._spells("sample"):
            return "the code draws no sample"
        for in_case, (in_code, feature) in _FEATURES.items():
            if in_case in case.setup + case.expr and not self._spells(in_code):
                return f"the code doesn't use {feature}"
        if case.op == "Subset" and use.call:
            return "the change needs a subclass"
        call = use.call
        if call is None or any(isinstance(each, ast.Starred) for each in call.args):
            return None
        keywords = {each.arg: each.value for each in call.keywords}
        argument, position = _DEFAULTS.get(case.op, ("", 0))
        if argument and (argument in keywords or len(call.args) > position):
            return f"the call sets {argument} itself"
        step_size = keywords.get("step_size", [*call.args, None, None][1])
        is_whole = isinstance(step_size, ast.Constant) and type(step_size.value) is int
        if "StepLR(o, 3.0" in case.expr and is_whole:
            return "the change needs a float as step_size"
        if None in keywords or len(call.args) > 2:
            return None
        lacking = (option for option in _options_of(case) if option not in keywords)
        unspelt = (each for each in lacking if each == "dropout" or not self._spells(each))
        return next((f"the change needs the argument {each}" for each in unspelt), None)

    def _spells(self, word: str) -> bool:
        """Say whether a pattern is anywhere in the code, even in a string such as a group's key."""
        if word not in self._spelt:
            lines = (line for source in self._usage.sources.read for line in source.lines.values())
            self._spelt[word] = any(re.search(word, line) for line in lines)
        return self._spelt[word]


def _options_of(case: Case) -> list[str]:
    """Return the options that a case sets, and that are off unless a call sets them."""
    if case.op in _RECURRENT:
        return ["dropout"] * ("dropout=" in case.expr)
    if f"optim.{case.op}(" in case.expr:
        made = (node for node in ast.walk(ast.parse(case.expr)) if isinstance(node, ast.Call))
        call = next(node for node in made if ast.unparse(node.func).endswith(f"optim.{case.op}"))
        return [str(each.arg) for each in call.keywords if each.arg not in _ON_BY_DEFAULT]
    return ["last_epoch"] * ("last_epoch=" in case.setup)
