"""Makes nodes and peers in one folder, and ends them all afterwards."""

from rig.node import Node
from rig.peers import Orthanc, Storescp
from rig.scripted import Pacs


class Stand:
    def __init__(self, folder):
        self.folder, self.members = folder, []

    def keep(self, member):
        self.members.append(member)
        return member

    def add(self, kind, *arguments, **options):
        return self.keep(kind(self.folder / f"{kind.__name__.lower()}{len(self.members)}", *arguments, **options))

    def node(self, pacs=None, **settings):
        return self.add(Node, pacs, **settings)

    def storescp(self, *options):
        return self.add(Storescp, *options)

    def orthanc(self, **settings):
        return self.add(Orthanc, **settings)

    def pacs(self, *arguments, **options):
        return self.keep(Pacs(*arguments, **options))

    def close(self):
        for member in reversed(self.members):
            member.kill()
