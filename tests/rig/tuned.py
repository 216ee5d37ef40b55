"""A node with one of its built-in waits changed, for a test that would otherwise race it or sit it out."""

import sys

from rig.node import Node


class TunedNode(Node):
    def __init__(self, *arguments, constants, patch="", **settings):
        """`constants` maps names within `quietscan.daemon`, such as `deliver.stage.HANG_UP_AFTER_S`, to values.

        `patch` is code that runs in the node's process before it starts.
        """
        super().__init__(*arguments, **settings)
        self.constants, self.patch = constants, patch

    def command(self):
        lines = ["import sys", "from quietscan.cli.main import main"]
        for name, value in self.constants.items():
            module, _, constant = name.rpartition(".")
            lines += [f"import quietscan.daemon.{module} as module", f"assert module.{constant}"]
            lines += [f"module.{constant} = {value!r}"]
        return [sys.executable, "-c", "\n".join([*lines, self.patch, "sys.exit(main())"]), *super().command()[1:]]
