import subprocess
import sys

from webapp.cli import COMMANDS, main


def test_every_listed_command_exists_under_its_name():
    assert [main.get_command(None, name).name for name in COMMANDS] == list(COMMANDS)


def test_the_list_of_commands_loads_none_of_them():
    script = """
import sys
from webapp.cli import main
main(["--help"], standalone_mode=False)
assert not {"sqlalchemy", "pydantic"} & set(sys.modules)
"""
    shown = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stdout
    assert all(f"\n  {name} " in shown for name in COMMANDS)
