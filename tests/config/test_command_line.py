import shlex

from ordray.config import load_config
from ordray.config.command_line import command, data_settings


def test_a_printed_command_reads_the_same_data():
    sources = {"bare": "a b.csv", "named": {"path": "c.csv", "header": True}}
    config = load_config({"data": {"sources": sources, "header": False, "separator": "tab"}})
    shown = command(["audit"], data_settings(config)).expandtabs()  # as a terminal shows it
    again = load_config(None, shlex.split(shown)[2:])
    assert [again.data.source_section(name) for name in sources] == list(map(config.data.source_section, sources))
