"""A node with one of its built-in waits changed, for a test that would otherwise race it or sit it out."""

import sys

from rig.node import Node


class TunedNode(Node):
    def __init__(self, *arguments, constants, **settings):
        """`constants` maps names within `quietscan.daemon`, such as `deliver.stage.HANG_UP_AFTER_S`, to values."""
        super().__init__(*arguments, **settings)
        self.constants = constants

    def command(self):
        lines = ["import sys", "from quietscan.cli.main import main"]
        for name, value in self.constants.items():
            module, _, constant = name.rpartition(".")
            lines += [f"import quietscan.daemon.{module} as module", f"assert module.{constant}"]
            lines += [f"module.{constant} = {value!r}"]
        return [sys.executable, "-c", "\n".join([*lines, "sys.exit(main())"]), *super().command()[1:]]
