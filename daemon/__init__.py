"""The node: a module for each stage, from receive to deliver."""

from quietscan import __version__

MAKER = "quietscan"
VERSION = __version__
IMPLEMENTATION_UID = "2.25.196339716243781592063818437905124871301"
IMPLEMENTATION_NAME = f"QUIETSCAN_{VERSION}"[:16]
MB = 1 << 20
