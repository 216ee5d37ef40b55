"""A node with one of its built-in waits changed, for a test that would otherwise race it or sit it out."""

from rig.node import Node

# Every module is loaded by then, so a constant is changed in those that have imported it too.
_TUNE = """
import sys
for name, value in {!r}.items():
    home, _, constant = name.rpartition(".")
    old = getattr(sys.modules["quietscan.daemon." + home], constant)
    for module in [module for key, module in sys.modules.items() if key.startswith("quietscan.daemon.")]:
        if vars(module).get(constant) is old:
            setattr(module, constant, value)
"""


class TunedNode(Node):
    def __init__(self, *arguments, constants, patch="", **settings):
        """`constants` maps names within `quietscan.daemon`, such as `deliver.delivery.HANG_UP_AFTER_S`, to values.

        `patch` is code that runs in the node's process before it starts.
        """
        super().__init__(*arguments, **settings)
        self.prelude = _TUNE.format(constants) + patch
