"""Our refusals. Their messages reach logs, peers and the status page, so they quote nothing from the object."""


class NotDicom(Exception):
    """The file is something else."""


class Damaged(Exception):
    """The object is cut short, malformed or past a limit."""


class PastLimit(Damaged):
    """However else it is read, the object is too large."""
