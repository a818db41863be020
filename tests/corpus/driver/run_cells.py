"""Runs a file's `# %%` cells one by one in IPython, as a notebook does."""

import sys
from pathlib import Path

from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

cells = Path(sys.argv[1]).read_text().split("# %%\n")
sys.path[0] = ""
shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
for cell in cells:
    shell.run_cell(cell, store_history=True).raise_error()
