"""What leaves this machine says nothing about whose it is."""

import getpass
import platform
import re
from pathlib import Path

from matrix.builds.index import without_credentials


def anonymous(text: str) -> str:
    """Without folders, credentials, and the names of this user and this host."""
    text = re.sub(
        r"(?:(?<![\w:/.)\]])|(?<=file://))/(?:[^\s/'\":]+/)+", "…/", without_credentials(text)
    )
    text = text.replace(str(Path.home()), "~") if Path.home().name else text
    for name in {getpass.getuser(), Path.home().name, platform.node()} - {""}:
        text = re.sub(rf"(?<![\w.]){re.escape(name)}(?![\w.])", "…", text)
    return text
